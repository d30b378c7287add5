// Prints every size, offset and constant that the limiter relies on, from whichever headers are included ahead of it.
#include <stddef.h>
#include <stdio.h>

#define SHOW(expression) printf("%s %zu\n", #expression, (size_t)(expression))

#ifdef CUDA_VERSION
#include <nvml.h>
#else
#include "../../../native/limiter/driver_types.h"
#endif

int main(void) {
    SHOW(CUDA_SUCCESS);
    SHOW(CUDA_ERROR_OUT_OF_MEMORY);
    SHOW(CUDA_ERROR_NO_DEVICE);
    SHOW(CUDA_ERROR_NOT_PERMITTED);
    SHOW(CU_GET_PROC_ADDRESS_SUCCESS);
    SHOW(NVML_SUCCESS);
    SHOW(NVML_ERROR_NO_PERMISSION);
    SHOW(NVML_ERROR_LIBRARY_NOT_FOUND);
    SHOW(NVML_DEVICE_UUID_V2_BUFFER_SIZE);
    SHOW(sizeof(CUresult));
    SHOW(sizeof(CUdriverProcAddressQueryResult));
    SHOW(sizeof(CUdevice));
    SHOW(sizeof(CUdeviceptr));
    SHOW(sizeof(CUcontext));
    SHOW(sizeof(CUuuid));
    SHOW(sizeof(nvmlReturn_t));
    SHOW(sizeof(nvmlDevice_t));
    SHOW(sizeof(nvmlMemory_t));
    SHOW(offsetof(nvmlMemory_t, total));
    SHOW(offsetof(nvmlMemory_t, free));
    SHOW(offsetof(nvmlMemory_t, used));
    SHOW(sizeof(nvmlMemory_v2_t));
    SHOW(offsetof(nvmlMemory_v2_t, version));
    SHOW(offsetof(nvmlMemory_v2_t, total));
    SHOW(offsetof(nvmlMemory_v2_t, reserved));
    SHOW(offsetof(nvmlMemory_v2_t, free));
    SHOW(offsetof(nvmlMemory_v2_t, used));
    return 0;
}
