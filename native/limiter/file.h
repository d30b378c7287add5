#ifndef GPUSLICE_FILE_H
#define GPUSLICE_FILE_H

#include <stdbool.h>
#include <stddef.h>

// Maps one of the two shared files for good, after checking its header and size. NULL, with a line logged, if unusable.
void *file_map(const char *path, const char *magic, size_t bytes, bool writable);

// Logs why a file cannot be used.
void file_reject(const char *path, const char *reason);

#endif
