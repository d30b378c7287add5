// Adds libraries to a container's /etc/ld.so.cache. We write the file ourselves, since neither the host nor the image
// need have an ldconfig.
#include "hook.h"

#include <ctype.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#define CACHE "/etc/ld.so.cache"
#define MAGIC "glibc-ld.so.cache1.1"
#define OLD_MAGIC "ld.so-1.7.0"

// A 64-bit glibc library for this machine.
#ifdef __aarch64__
enum { NATIVE_LIBRARY = 0x0a03 };
#else
enum { NATIVE_LIBRARY = 0x0303 };
#endif

// Marks a copy of a library tuned for newer processors. Such entries refer to a table that we do not carry over.
#define TUNED_COPY (1ULL << 62U)

struct header {
    char magic[sizeof MAGIC - 1];
    uint32_t count;
    uint32_t string_bytes;
    uint32_t optional[5];
};

// Strings are given by their distance from the header.
struct entry {
    int32_t kind;
    uint32_t soname;
    uint32_t path;
    uint32_t kernel_version;
    uint64_t capabilities;
};

// The loader's order, in which a run of digits counts as a number and comes after any other character.
static int compare_names(const char *one, const char *other) {
    while (*one || *other) {
        bool digit = isdigit((unsigned char)*one), other_digit = isdigit((unsigned char)*other);
        if (digit != other_digit)
            return digit ? 1 : -1;
        if (digit) {
            unsigned long number = strtoul(one, (char **)&one, 10), other_number = strtoul(other, (char **)&other, 10);
            if (number != other_number)
                return number > other_number ? 1 : -1;
        } else if (*one++ != *other++) {
            return one[-1] - other[-1];
        }
    }
    return 0;
}

// The image's cache from its header on, or nothing if the loader could not use it either.
static struct bytes read_cache(void) {
    struct bytes file = read_host_file(rootfs_host_path(CACHE, false));
    size_t start = 0;
    // Before glibc 2.32 a table in an older format came first: a header of 16 bytes, and entries of 12.
    if (file.size >= 16 && memcmp(file.data, OLD_MAGIC, strlen(OLD_MAGIC)) == 0)
        start = (16 + 12 * (size_t)((const uint32_t *)file.data)[3] + 7) / 8 * 8;
    if (file.size < start + sizeof(struct header))
        return (struct bytes){NULL, 0};
    struct bytes cache = {file.data + start, file.size - start};
    const struct header *header = (const struct header *)cache.data;
    bool whole = header->count <= (cache.size - sizeof *header) / sizeof(struct entry);
    return whole && memcmp(header->magic, MAGIC, sizeof header->magic) == 0 ? cache : (struct bytes){NULL, 0};
}

struct row {
    struct entry entry;
    struct library library;
};

static void write_cache(struct row *rows, size_t count) {
    size_t strings_at = sizeof(struct header) + count * sizeof(struct entry), size = strings_at;
    for (struct row *row = rows; row < rows + count; row++) {
        row->entry.soname = size;
        size += strlen(row->library.soname) + 1;
        row->entry.path = size;
        size += strlen(row->library.path) + 1;
    }
    char *cache = allocate(size);
    struct header *header = (struct header *)cache;
    memcpy(header->magic, MAGIC, sizeof header->magic);
    header->count = count;
    header->string_bytes = size - strings_at;
    struct entry *entries = (struct entry *)(header + 1);
    for (size_t i = 0; i < count; i++) {
        entries[i] = rows[i].entry;
        stpcpy(cache + entries[i].soname, rows[i].library.soname);
        stpcpy(cache + entries[i].path, rows[i].library.path);
    }
    rootfs_write(CACHE, cache, size);
}

void ldcache_add(struct library library) {
    struct bytes cache = read_cache();
    const struct header *header = (const struct header *)cache.data;
    size_t old_count = header ? header->count : 0, count = 0, place = 0;
    struct row *rows = allocate((old_count + 1) * sizeof *rows);
    for (size_t i = 0; i < old_count; i++) {
        struct entry entry = ((const struct entry *)(header + 1))[i];
        if (entry.soname >= cache.size || entry.path >= cache.size || entry.capabilities & TUNED_COPY)
            continue;
        struct library known = {cache.data + entry.soname, cache.data + entry.path};
        int order = compare_names(known.soname, library.soname);
        if (order == 0 && entry.kind == NATIVE_LIBRARY)
            continue;
        rows[count++] = (struct row){entry, known};
        if (order > 0) // The table is in descending order.
            place = count;
    }
    memmove(rows + place + 1, rows + place, (count - place) * sizeof *rows);
    rows[place] = (struct row){{.kind = NATIVE_LIBRARY}, library};
    write_cache(rows, count + 1);
}
