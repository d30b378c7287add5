// Somebody else's preloaded library, which wraps one call of libc's and one of the driver's.
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

pid_t getppid(void) {
    pid_t (*next)(void) = dlsym(RTLD_NEXT, "getppid");
    return next == getppid ? 0 : -next();
}

int cuMemAlloc_v2(unsigned long long *address, size_t bytes) {
    int (*next)(unsigned long long *, size_t) = dlsym(RTLD_NEXT, "cuMemAlloc_v2");
    puts("wrapped");
    return next(address, bytes);
}
