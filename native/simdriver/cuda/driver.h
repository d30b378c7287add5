// What the parts of libcuda share. One mutex guards it all, so everything here is for use inside DRIVER_CALL.
#ifndef NVSIM_CUDA_DRIVER_H
#define NVSIM_CUDA_DRIVER_H

#include "../state/state.h"
#include "types.h"

#define ENTRY(name, version, suffix, parameters, arguments)                                                            \
    __attribute__((visibility("default"))) CUresult name##suffix parameters;
#include "entries.def"
#undef ENTRY

// Returns from the calling function unless the call succeeds.
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        CUresult failure = (call);                                                                                     \
        if (failure != CUDA_SUCCESS)                                                                                   \
            return failure;                                                                                            \
    } while (0)

// Opens every entry point that needs cuInit, and holds the mutex until that function returns.
#define DRIVER_CALL                                                                                                    \
    __attribute__((cleanup(driver_leave))) const CUresult entered = driver_enter();                                    \
    TRY(entered)

struct driver {
    struct state *state;
    struct slot *slot;
    int descriptor; // Holds the slot.
    int device_count;
    int cards[MAX_CARDS]; // For each CUDA ordinal, its index in the state.
};

struct CUctx_st {
    CUdevice device;
    unsigned flags;
    bool active;
    bool primary;
};

// init.c
extern struct driver driver;
CUresult driver_enter(void);
void driver_leave(const CUresult *entered);

// visible.c
CUresult choose_devices(const char *folder);

// device.c
CUresult device_card(CUdevice device, const struct card **card);

// account.c: this process's entries in the shared state.
CUresult account_charge(CUdevice device, uint64_t bytes);
void account_credit(CUdevice device, uint64_t bytes);
CUresult account_free_bytes(CUdevice device, size_t *bytes);
void account_contexts(CUdevice device, int change);

// context.c
CUcontext context_primary(CUdevice device);
void context_activate(CUcontext context);
void context_deactivate(CUcontext context);
CUresult context_current(CUcontext *context);

// heap.c
CUresult heap_allocate(CUcontext context, uint64_t bytes, CUdeviceptr *address);
CUresult heap_free(CUdeviceptr address);
void heap_free_context(CUcontext context);

#endif
