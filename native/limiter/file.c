#include "file.h"

#include "formats.h"
#include "log.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>

void file_reject(const char *path, const char *reason) {
    LOG_ONCE("refusing to use the GPU, because of %s: %s; recreate the pod", path, reason);
}

static const char *fault(int descriptor, const char *magic, size_t bytes) {
    struct file_header header;
    char last;
    if (pread(descriptor, &header, sizeof header, 0) != sizeof header ||
        memcmp(header.magic, magic, sizeof header.magic) != 0 || header.version == 0)
        return "its header is damaged";
    if (header.version > FORMAT_VERSION)
        return "its format is newer than this libgpuslice.so";
    if (pread(descriptor, &last, 1, (off_t)bytes - 1) != 1)
        return "it is truncated";
    return NULL;
}

void *file_map(const char *path, const char *magic, size_t bytes, bool writable) {
    int descriptor = open(path, writable ? O_RDWR | O_CLOEXEC : O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        file_reject(path, strerror(errno));
        return NULL;
    }
    void *mapping = MAP_FAILED;
    const char *reason = fault(descriptor, magic, bytes);
    if (!reason)
        mapping = mmap(NULL, bytes, writable ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, descriptor, 0);
    if (mapping == MAP_FAILED)
        file_reject(path, reason ? reason : strerror(errno));
    close(descriptor);
    return mapping == MAP_FAILED ? NULL : mapping;
}
