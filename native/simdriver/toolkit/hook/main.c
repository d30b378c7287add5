// Stands in for nvidia-cdi-hook, which the container runtime calls after it has made the mounts.
#include "hook.h"

#include <dirent.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void create_symlinks(const struct flag *links) {
    for (int i = 0; i < links->count; i++) {
        const char *link = links->values[i], *divider = strstr(link, "::");
        if (!divider || strstr(divider + 2, "::"))
            fail("--link must be target::link, not %s", link);
        rootfs_link(text("%.*s", (int)(divider - link), link), divider + 2);
    }
}

// The name of the regular file that has the library's highest version, or NULL.
static const char *newest_file(const char *folder, const char *library) {
    const char *host_folder = rootfs_host_path(folder, false), *prefix = text("%s.so.", library);
    struct dirent **files;
    for (int i = scandir(host_folder, &files, NULL, versionsort); i-- > 0;) {
        const char *name = files[i]->d_name;
        struct stat file;
        if (strncmp(name, prefix, strlen(prefix)) == 0 && lstat(text("%s/%s", host_folder, name), &file) == 0 &&
            S_ISREG(file.st_mode))
            return name;
    }
    return NULL;
}

static void register_library(const char *folder, const char *library) {
    const char *file = newest_file(folder, library), *soname = text("%s.so.1", library);
    if (!file)
        return;
    if (!same(file, soname))
        rootfs_link(file, text("%s/%s", folder, soname));
    const char *names[] = {soname, text("%s.so", library)};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const char *path = text("%s/%s", folder, names[i]);
        if (access(rootfs_host_path(path, false), F_OK) == 0)
            ldcache_add((struct library){names[i], path});
    }
}

static void update_ldcache(const struct flag *folders) {
    const char *listing = "";
    // Last to first, since a later addition replaces an earlier one and the first folder must win.
    for (int i = folders->count; i-- > 0;) {
        register_library(folders->values[i], "libcuda");
        register_library(folders->values[i], "libnvidia-ml");
        listing = text("%s\n%s", folders->values[i], listing);
    }
    // With these two files the folders stay in the cache when the container runs ldconfig itself.
    rootfs_write("/etc/ld.so.conf.d/00-nvcr-simulated.conf", listing, strlen(listing));
    static const char include[] = "include /etc/ld.so.conf.d/*.conf\n";
    if (access(rootfs_host_path("/etc/ld.so.conf", false), F_OK) != 0)
        rootfs_write("/etc/ld.so.conf", include, strlen(include));
}

int main(int count, char **arguments) {
    bool links = count > 1 && same(arguments[1], "create-symlinks");
    if (!links && !(count > 1 && same(arguments[1], "update-ldcache")))
        fail("the commands are create-symlinks and update-ldcache");
    struct flag flag = {.name = links ? "--link" : "--folder"};
    parse_flags(arguments + 2, (struct flag *[]){&flag, NULL});
    umask(022); // Containers that run as other users must be able to read what we make.
    rootfs_find();
    (links ? create_symlinks : update_ldcache)(&flag);
    return 0;
}
