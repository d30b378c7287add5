// Hooks cuGetProcAddress, through which the CUDA runtime and most bindings find the driver's functions.
#include "driver.h"
#include "log.h"
#include "slice.h"

#include <string.h>

static enum entry by_address(void *address) {
    enum entry entry = 0;
    while (entry < ENTRY_COUNT &&
           !(entries[entry].base && (address == driver_export(entry) || address == entries[entry].hook)))
        entry++;
    return entry;
}

// The flags play no part, because no hooked function has a per-thread-stream variant.
static enum entry by_version(const char *name, int version) {
    enum entry best = ENTRY_COUNT;
    for (enum entry entry = 0; entry < ENTRY_COUNT; entry++) {
        const struct entry_info *info = &entries[entry];
        if (info->base && info->since <= version && strcmp(info->base, name) == 0 &&
            (best == ENTRY_COUNT || info->since > entries[best].since))
            best = entry;
    }
    return best;
}

static void *substitute(const char *name, void *address, int version) {
    // An address that the driver also exports settles the signature, whatever version was asked for.
    enum entry entry = by_address(address);
    if (entry != ENTRY_COUNT)
        return entries[entry].hook;
    entry = by_version(name, version);
    if (entry == ENTRY_COUNT)
        return address;
    if (version > KNOWN_CUDA_VERSION) {
        // Its signature may have changed, and a hook with the old one would corrupt the arguments.
        if (slice_mode() != SLICE_NONE)
            LOG_ONCE("%s of CUDA version %d is unknown to this limiter and is not limited; upgrade gpuslice", name,
                     version);
        return address;
    }
    driver_set_target(entry, address);
    return entries[entry].hook;
}

CUresult cuGetProcAddress(const char *name, void **address, int version, uint64_t flags) {
    CUresult result = CUDA(cuGetProcAddress, name, address, version, flags);
    if (result == CUDA_SUCCESS && name && address && *address)
        *address = substitute(name, *address, version);
    return result;
}

CUresult cuGetProcAddress_v2(const char *name, void **address, int version, uint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    CUresult result = CUDA(cuGetProcAddress_v2, name, address, version, flags, status);
    if (result == CUDA_SUCCESS && name && address && *address)
        *address = substitute(name, *address, version);
    return result;
}
