#include "command.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s (simulated): ", program_invocation_short_name);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}

char *text(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *result;
    int length = vasprintf(&result, format, arguments);
    va_end(arguments);
    if (length < 0)
        fail("out of memory");
    return result;
}

void *allocate(size_t bytes) {
    void *memory = calloc(1, bytes);
    if (!memory)
        fail("out of memory");
    return memory;
}

bool same(const char *one, const char *other) {
    return strcmp(one, other) == 0;
}

static struct flag *find_flag(const char *argument, size_t length, struct flag **flags) {
    for (; *flags; flags++)
        if (strlen((*flags)->name) == length && strncmp((*flags)->name, argument, length) == 0)
            return *flags;
    fail("flag provided but not defined: %.*s", (int)length, argument);
}

void parse_flags(char **arguments, struct flag **flags) {
    while (*arguments) {
        const char *argument = *arguments++;
        size_t length = strcspn(argument, "=");
        struct flag *flag = find_flag(argument, length, flags);
        const char *value = argument[length] ? argument + length + 1 : *arguments++;
        if (!value)
            fail("%s needs a value", flag->name);
        if (flag->count == MAX_VALUES)
            fail("%s may be given at most %d times", flag->name, MAX_VALUES);
        flag->values[flag->count++] = value;
    }
}

const char *flag_value(const struct flag *flag, const char *fallback) {
    return flag->count && *flag->values[flag->count - 1] ? flag->values[flag->count - 1] : fallback;
}
