// Hooks the calls that can end a context, which frees its blocks without a cuMemFree.
#include "blocks.h"
#include "driver.h"
#include "slice.h"

static CUresult destroy(enum entry entry, CUcontext context) {
    CUresult (*call)(CUcontext) = driver_target(entry);
    if (!call)
        return CUDA_ERROR_NO_DEVICE;
    uint64_t mark = blocks_mark();
    CUresult result = call(context);
    if (result == CUDA_SUCCESS && slice_mode() == SLICE_LIMITED)
        blocks_drop_context(context, mark);
    return result;
}

CUresult cuCtxDestroy(CUcontext context) {
    return destroy(ENTRY_cuCtxDestroy, context);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    return destroy(ENTRY_cuCtxDestroy_v2, context);
}

CUresult cuCtxDetach(CUcontext context) {
    uint64_t mark = blocks_mark();
    CUresult result = CUDA(cuCtxDetach, context);
    // The context had to be current, and stops being so only if that was its last user.
    CUcontext current;
    if (result == CUDA_SUCCESS && slice_mode() == SLICE_LIMITED && CUDA(cuCtxGetCurrent, &current) == CUDA_SUCCESS &&
        current != context)
        blocks_drop_context(context, mark);
    return result;
}

static bool primary_is(CUdevice device, bool active) {
    unsigned flags;
    int state;
    return CUDA(cuDevicePrimaryCtxGetState, device, &flags, &state) == CUDA_SUCCESS && (state != 0) == active;
}

// Asked of the driver, since the runtime can retain it through private tables that we never see.
static CUcontext active_primary(CUdevice device) {
    CUcontext context;
    if (!primary_is(device, true) || CUDA(cuDevicePrimaryCtxRetain, &context, device) != CUDA_SUCCESS)
        return NULL;
    CUDA(cuDevicePrimaryCtxRelease_v2, device);
    return context;
}

static CUresult end_primary(enum entry entry, CUdevice device, bool always_ends) {
    CUresult (*call)(CUdevice) = driver_target(entry);
    if (!call)
        return CUDA_ERROR_NO_DEVICE;
    CUcontext context = slice_mode() == SLICE_LIMITED ? active_primary(device) : NULL;
    uint64_t mark = blocks_mark();
    CUresult result = call(device);
    if (result == CUDA_SUCCESS && context && (always_ends || primary_is(device, false)))
        blocks_drop_context(context, mark);
    return result;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return end_primary(ENTRY_cuDevicePrimaryCtxRelease, device, false);
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    return end_primary(ENTRY_cuDevicePrimaryCtxRelease_v2, device, false);
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    return end_primary(ENTRY_cuDevicePrimaryCtxReset, device, true);
}

CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    return end_primary(ENTRY_cuDevicePrimaryCtxReset_v2, device, true);
}
