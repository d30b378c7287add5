// Enough of a JSON reader to pick strings out of what a container runtime wrote.
#include "hook.h"

#include <stdlib.h>
#include <string.h>

static const char *skip_space(const char *at) {
    return at + strspn(at, " \t\r\n");
}

static const char *skip_string(const char *at) {
    for (at++; *at && *at != '"'; at++)
        at += at[0] == '\\' && at[1];
    return *at ? at + 1 : at;
}

// Stops at the comma or bracket that follows the value.
static const char *skip_value(const char *at) {
    for (int depth = 0; *at && (depth || !strchr(",]}", *at));) {
        depth += (*at == '{' || *at == '[') - (*at == '}' || *at == ']');
        at = *at == '"' ? skip_string(at) : at + 1;
    }
    return at;
}

const char *json_member(const char *object, const char *key) {
    if (!object)
        return NULL;
    const char *at = skip_space(object);
    for (char separator = '{'; *at == separator; separator = ',') {
        const char *name = json_string(at + 1);
        if (!name)
            return NULL;
        at = skip_space(skip_string(skip_space(at + 1)));
        if (*at++ != ':')
            return NULL;
        if (same(name, key))
            return at;
        at = skip_value(at);
    }
    return NULL;
}

// Runtimes write UTF-8 as it is, and escape only the odd character of the basic plane, such as `&`.
static char *put_utf8(char *out, unsigned long code) {
    if (code >= 0x800) {
        *out++ = (char)(0xe0 + code / 4096);
        *out++ = (char)(0x80 + code / 64 % 64);
    } else if (code >= 0x80) {
        *out++ = (char)(0xc0 + code / 64);
    }
    *out++ = (char)(code < 0x80 ? code : 0x80 + code % 64);
    return out;
}

char *json_string(const char *value) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (!value || *skip_space(value) != '"')
        return NULL;
    const char *at = skip_space(value);
    char *result = allocate(skip_string(at) - at), *out = result;
    for (at++; *at && *at != '"'; at++) {
        if (*at != '\\') {
            *out++ = *at;
        } else if (at[1] && strchr(letters, at[1])) {
            *out++ = meanings[strchr(letters, *++at) - letters];
        } else if (at[1] == 'u' && strspn(at + 2, "0123456789abcdefABCDEF") >= 4) {
            out = put_utf8(out, strtoul(text("%.4s", at + 2), NULL, 16));
            at += 5;
        } else {
            return NULL;
        }
    }
    return *at ? result : NULL;
}
