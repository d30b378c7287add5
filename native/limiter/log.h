#ifndef GPUSLICE_LOG_H
#define GPUSLICE_LOG_H

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

// One line on standard error, the first time that a process gets here. It bypasses the program's stdio buffers.
#define LOG_ONCE(format, ...)                                                                                          \
    do {                                                                                                               \
        static atomic_flag said = ATOMIC_FLAG_INIT;                                                                    \
        if (!atomic_flag_test_and_set(&said))                                                                          \
            dprintf(STDERR_FILENO, "gpuslice: " format "\n", ##__VA_ARGS__);                                           \
    } while (0)

#endif
