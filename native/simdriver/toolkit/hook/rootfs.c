// Reads and changes a container's root filesystem from outside it.
//
// The hook runs as the host's root, and an image chooses its own links. So we resolve every link ourselves, as the
// container would see it. The image's programs have not started, and cannot change a path that we have checked.
#include "hook.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_LINKS = 40 };

static char rootfs[PATH_MAX];

struct bytes read_stream(FILE *stream) {
    struct bytes whole = {NULL, 0};
    FILE *copy = open_memstream(&whole.data, &whole.size);
    if (!copy)
        fail("out of memory");
    char chunk[BUFSIZ];
    while (!feof(stream) && !ferror(stream))
        fwrite(chunk, 1, fread(chunk, 1, sizeof chunk, stream), copy);
    if (ferror(stream) || fclose(copy) != 0)
        fail("cannot read: %s", strerror(errno));
    return whole;
}

struct bytes read_host_file(const char *host_path) {
    struct stat file;
    if (stat(host_path, &file) != 0 || !S_ISREG(file.st_mode))
        return (struct bytes){NULL, 0};
    FILE *stream = fopen(host_path, "r");
    if (!stream)
        fail("cannot open %s: %s", host_path, strerror(errno));
    struct bytes whole = read_stream(stream);
    fclose(stream);
    return whole;
}

void rootfs_find(void) {
    const char *bundle = json_string(json_member(read_stream(stdin).data, "bundle"));
    if (!bundle)
        fail("standard input must be a container's OCI state, which names its bundle");
    const char *config = read_host_file(text("%s/config.json", bundle)).data;
    const char *root = json_string(json_member(json_member(config, "root"), "path"));
    if (!root || !*root)
        fail("%s/config.json is missing or has no root.path", bundle);
    if (!realpath(*root == '/' ? root : text("%s/%s", bundle, root), rootfs))
        fail("cannot find the container's root %s: %s", root, strerror(errno));
    if (same(rootfs, "/"))
        fail("the container's root is the host's own");
}

char *rootfs_host_path(const char *path, bool make_folders) {
    char *resolved = text("%s", rootfs);
    const char *rest = path;
    for (int links = 0; *(rest += strspn(rest, "/"));) {
        const char *name = text("%.*s", (int)strcspn(rest, "/"), rest);
        rest += strlen(name);
        if (same(name, "..") && !same(resolved, rootfs))
            *strrchr(resolved, '/') = '\0';
        if (same(name, "..") || same(name, "."))
            continue;
        char *next = text("%s/%s", resolved, name);
        char target[PATH_MAX];
        ssize_t length = readlink(next, target, sizeof target);
        if (length > 0) {
            if (++links > MAX_LINKS)
                fail("%s has a loop of links", path);
            rest = text("%.*s/%s", (int)length, target, rest);
            resolved = *target == '/' ? text("%s", rootfs) : resolved;
            continue;
        }
        if (errno != EINVAL && errno != ENOENT && errno != ENOTDIR)
            fail("cannot look at %s: %s", next, strerror(errno));
        if (make_folders && mkdir(next, 0755) != 0 && errno != EEXIST)
            fail("cannot make %s: %s", next, strerror(errno));
        resolved = next;
    }
    return resolved;
}

// Makes room for a new file. A link that has its name is removed, not followed.
static const char *vacate(const char *path) {
    const char *slash = strrchr(path, '/');
    const char *folder = slash ? text("%.*s", (int)(slash - path), path) : "";
    const char *name = slash ? slash + 1 : path;
    if (!*name || same(name, ".") || same(name, ".."))
        fail("%s does not name a file", path);
    const char *host_path = text("%s/%s", rootfs_host_path(folder, true), name);
    if (unlink(host_path) != 0 && errno != ENOENT)
        fail("cannot replace %s: %s", path, strerror(errno));
    return host_path;
}

void rootfs_link(const char *target, const char *path) {
    if (symlink(target, vacate(path)) != 0)
        fail("cannot link %s: %s", path, strerror(errno));
}

void rootfs_write(const char *path, const void *data, size_t size) {
    int descriptor = open(vacate(path), O_WRONLY | O_CREAT | O_EXCL, 0644);
    if (descriptor < 0 || write(descriptor, data, size) != (ssize_t)size || close(descriptor) != 0)
        fail("cannot write %s: %s", path, strerror(errno));
}
