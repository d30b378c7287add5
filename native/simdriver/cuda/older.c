// The older variant of each call. Every one is a function of its own, as callers tell variants apart by address.
#include "driver.h"

#include <limits.h>

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
    return cuDeviceGetUuid_v2(uuid, device);
}

CUresult cuDeviceTotalMem(unsigned *bytes, CUdevice device) {
    size_t total;
    TRY(cuDeviceTotalMem_v2(&total, device));
    if (!bytes)
        return CUDA_ERROR_INVALID_VALUE;
    *bytes = total < UINT_MAX ? total : UINT_MAX;
    return CUDA_SUCCESS;
}

CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device) {
    return cuCtxCreate_v4(context, NULL, flags, device);
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    return cuCtxCreate_v4(context, NULL, flags, device);
}

CUresult cuCtxCreate_v3(CUcontext *context, CUexecAffinityParam *affinities, int count, unsigned flags,
                        CUdevice device) {
    return cuCtxCreate_v4(context, &(CUctxCreateParams){affinities, count, NULL}, flags, device);
}

CUresult cuCtxDestroy(CUcontext context) {
    return cuCtxDestroy_v2(context);
}

CUresult cuCtxPushCurrent(CUcontext context) {
    return cuCtxPushCurrent_v2(context);
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    return cuCtxPopCurrent_v2(context);
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return cuCtxGetDevice_v2(device, NULL);
}

CUresult cuCtxSynchronize(void) {
    return cuCtxSynchronize_v2(NULL);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return cuDevicePrimaryCtxRelease_v2(device);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    return cuDevicePrimaryCtxReset_v2(device);
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
    return cuDevicePrimaryCtxSetFlags_v2(device, flags);
}

// The 32-bit memory calls need a context with 32-bit addresses, and no context here has them.
static CUresult refuse_32_bits(void) {
    DRIVER_CALL;
    return CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuMemAlloc(CUdeviceptr_v1 *address, unsigned bytes) {
    (void)address, (void)bytes;
    return refuse_32_bits();
}

CUresult cuMemAllocPitch(CUdeviceptr_v1 *address, unsigned *pitch, unsigned width, unsigned height, unsigned element) {
    (void)address, (void)pitch, (void)width, (void)height, (void)element;
    return refuse_32_bits();
}

CUresult cuMemFree(CUdeviceptr_v1 address) {
    (void)address;
    return refuse_32_bits();
}

CUresult cuMemGetInfo(unsigned *free_bytes, unsigned *total_bytes) {
    (void)free_bytes, (void)total_bytes;
    return refuse_32_bits();
}
