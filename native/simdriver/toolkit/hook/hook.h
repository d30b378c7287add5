// What the parts of nvidia-cdi-hook share. Paths are the container's unless they are called host paths.
#ifndef NVSIM_TOOLKIT_HOOK_H
#define NVSIM_TOOLKIT_HOOK_H

#include "../command.h"

#include <stdio.h>

// Followed by a zero byte, so that text can be used as a string.
struct bytes {
    char *data;
    size_t size;
};

struct library {
    const char *soname;
    const char *path;
};

// json.c: both take the text of a value, and give NULL for NULL or if it has no such part.
const char *json_member(const char *object, const char *key);
char *json_string(const char *value);

// rootfs.c
struct bytes read_stream(FILE *stream);
struct bytes read_host_file(const char *host_path); // No data unless it is a regular file.
void rootfs_find(void);
char *rootfs_host_path(const char *path, bool make_folders);
void rootfs_link(const char *target, const char *path);
void rootfs_write(const char *path, const void *data, size_t size);

// ldcache.c
void ldcache_add(struct library library);

#endif
