// What both programs need. They are short-lived, so they stop at the first failure and free nothing.
#ifndef NVSIM_TOOLKIT_COMMAND_H
#define NVSIM_TOOLKIT_COMMAND_H

#include <stdbool.h>
#include <stddef.h>

enum { MAX_VALUES = 64 };

struct flag {
    const char *name;
    int count;
    const char *values[MAX_VALUES];
};

// Reads `--name=value` and `--name value` into the flags. Both lists end with NULL. Anything else is fatal.
void parse_flags(char **arguments, struct flag **flags);

// The last value given, or the fallback if that is missing or empty.
const char *flag_value(const struct flag *flag, const char *fallback);

__attribute__((noreturn, format(printf, 1, 2))) void fail(const char *format, ...);
__attribute__((returns_nonnull, format(printf, 1, 2))) char *text(const char *format, ...);
__attribute__((returns_nonnull)) void *allocate(size_t bytes);

bool same(const char *one, const char *other);

#endif
