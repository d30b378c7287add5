// Hooks the allocations that cuMemFree releases. Each one reserves, calls the driver, then settles or rolls back.
#include "blocks.h"
#include "driver.h"
#include "gpus.h"
#include "ledger.h"
#include "log.h"
#include "slice.h"

#include <time.h>

// What current GPUs pad a row to. It only sizes the reservation; the charge follows the pitch that the driver chose.
enum { LIKELY_PITCH_ALIGNMENT = 512 };

// Both saturate, so that an absurd size is refused instead of wrapping round to a small one.
static uint64_t round_up(uint64_t bytes, uint64_t unit) {
    return bytes > UINT64_MAX - unit ? UINT64_MAX : (bytes + unit - 1) / unit * unit;
}

static uint64_t times(uint64_t a, uint64_t b) {
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

static CUresult reserve(struct reservation *reservation, uint64_t bytes) {
    if (slice_mode() == SLICE_BROKEN)
        return CUDA_ERROR_NOT_PERMITTED;
    CUresult result = CUDA(cuCtxGetCurrent, &reservation->context);
    if (result == CUDA_SUCCESS)
        result = gpu_of_current_context(&reservation->gpu);
    if (result != CUDA_SUCCESS)
        return result;
    reservation->bytes = round_up(bytes, PAGE_BYTES);
    if (ledger_reserve(reservation->gpu, reservation->bytes))
        return CUDA_SUCCESS;
    // A small block may fit in a page that is already paid for, and only the driver knows.
    reservation->bytes = 0;
    return bytes < PAGE_BYTES && reservation->gpu != GPU_UNLISTED ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

// A dead process's slot can come free before the driver has taken its memory back.
static bool worth_retrying(CUresult result) {
    if (result != CUDA_ERROR_OUT_OF_MEMORY || !ledger_reaped_lately())
        return false;
    nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    return true;
}

static CUresult settle(const struct reservation *reservation, CUresult result, CUdeviceptr *address, uint64_t bytes) {
    if (result != CUDA_SUCCESS || bytes == 0) {
        ledger_release(reservation->gpu, reservation->bytes);
        return result;
    }
    if (blocks_add(reservation, *address, bytes))
        return CUDA_SUCCESS;
    CUDA(cuMemFree_v2, *address);
    *address = 0;
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t bytes) {
    if (slice_mode() == SLICE_NONE)
        return CUDA(cuMemAlloc_v2, address, bytes);
    struct reservation reservation;
    CUresult result = reserve(&reservation, bytes);
    if (result != CUDA_SUCCESS)
        return result;
    do
        result = CUDA(cuMemAlloc_v2, address, bytes);
    while (worth_retrying(result));
    return settle(&reservation, result, address, bytes);
}

// Charged in full to the current device, because its pages migrate there unseen.
CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned flags) {
    if (slice_mode() == SLICE_NONE)
        return CUDA(cuMemAllocManaged, address, bytes, flags);
    struct reservation reservation;
    CUresult result = reserve(&reservation, bytes);
    if (result != CUDA_SUCCESS)
        return result;
    do
        result = CUDA(cuMemAllocManaged, address, bytes, flags);
    while (worth_retrying(result));
    return settle(&reservation, result, address, bytes);
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element) {
    if (slice_mode() == SLICE_NONE)
        return CUDA(cuMemAllocPitch_v2, address, pitch, width, height, element);
    struct reservation reservation;
    CUresult result = reserve(&reservation, times(round_up(width, LIKELY_PITCH_ALIGNMENT), height));
    if (result != CUDA_SUCCESS)
        return result;
    do
        result = CUDA(cuMemAllocPitch_v2, address, pitch, width, height, element);
    while (worth_retrying(result));
    return settle(&reservation, result, address, result == CUDA_SUCCESS ? times(*pitch, height) : 0);
}

CUresult cuMemFree_v2(CUdeviceptr address) {
    struct block *block = slice_mode() == SLICE_LIMITED ? blocks_take(address) : NULL;
    CUresult result = CUDA(cuMemFree_v2, address);
    if (block && result == CUDA_SUCCESS)
        blocks_drop(block);
    else if (block)
        blocks_put_back(block);
    return result;
}

static CUresult refuse_32_bit(const char *symbol) {
    LOG_ONCE("%s is the 32-bit call of CUDA 3.1 and is refused under a limit; call %s_v2", symbol, symbol);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAlloc(unsigned *address, unsigned bytes) {
    return slice_mode() == SLICE_NONE ? CUDA(cuMemAlloc, address, bytes) : refuse_32_bit("cuMemAlloc");
}

CUresult cuMemAllocPitch(unsigned *address, unsigned *pitch, unsigned width, unsigned height, unsigned element) {
    return slice_mode() == SLICE_NONE ? CUDA(cuMemAllocPitch, address, pitch, width, height, element)
                                      : refuse_32_bit("cuMemAllocPitch");
}
