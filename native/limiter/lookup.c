// Answers dlsym for the names that we hook.
#include "driver.h"
#include "log.h"
#include "slice.h"

#include <dlfcn.h>
#include <string.h>

static enum entry hooked_entry(const char *name) {
    // Sanitizers and allocators call dlsym before their own strcmp works, so their names must not get that far.
    if (!name || !((name[0] == 'c' && name[1] == 'u') || (name[0] == 'n' && name[1] == 'v')))
        return ENTRY_COUNT;
    enum entry entry = 0;
    while (entry < ENTRY_COUNT && !(entries[entry].hook && strcmp(entries[entry].symbol, name) == 0))
        entry++;
    return entry;
}

static CUresult refuse_second_driver(void) {
    LOG_ONCE("this process loaded two copies of libcuda.so.1, and only the first can be used under a limit");
    return CUDA_ERROR_NOT_PERMITTED;
}

static void *find_hooked(void *handle, const char *name) {
    enum entry entry = hooked_entry(name);
    void *hook = entries[entry].hook;
    // RTLD_NEXT cannot lead back to its caller through our hook, since the hook reaches the driver by handle.
    void *found = handle == RTLD_NEXT ? hook : libc_dlsym()(handle, name);
    if (found == hook) {
        // Programs probe for the driver by name. Without one, they get what they would have got without us.
        return driver_export(entry) ? hook : libc_dlsym()(RTLD_NEXT, name);
    }
    // Someone else's wrapper is left alone: it comes to us when it looks for the driver.
    if (!found || !driver_recognise(entries[entry].library, found))
        return found;
    if (found == driver_export(entry))
        return hook;
    if (entries[entry].library == LIBRARY_CUDA && slice_mode() != SLICE_NONE)
        return refuse_second_driver;
    return found;
}

// Called from dlsym.S.
dlsym_function *choose_dlsym(const char *name) {
    return hooked_entry(name) == ENTRY_COUNT ? libc_dlsym() : find_hooked;
}
