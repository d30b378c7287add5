// Calls the driver through linked symbols. Allocates each argument's MiB in turn, and prints each status.
#include <stdio.h>
#include <stdlib.h>

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(unsigned long long *address, size_t bytes);

int main(int count, char **arguments) {
    void *context;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context)) {
        fputs("CUDA did not start\n", stderr);
        return 1;
    }
    for (int i = 1; i < count; i++) {
        unsigned long long address;
        printf("%d\n", cuMemAlloc_v2(&address, strtoull(arguments[i], NULL, 10) * 1024 * 1024));
    }
    return 0;
}
