// cuGetProcAddress: finds the newest variant of a name that the caller's CUDA version knows.
#include "driver.h"

#include <pthread.h>
#include <string.h>

// A second address for each entry point, since nothing promises that a real resolver answers with the export's.
#define ENTRY(name, version, suffix, parameters, arguments)                                                            \
    static CUresult indirect_##name##suffix parameters {                                                               \
        return name##suffix arguments;                                                                                 \
    }
#include "entries.def"
#undef ENTRY

static const struct entry {
    const char *name;
    int version;
    void *exported;
    void *indirect;
} entries[] = {
#define ENTRY(name, version, suffix, parameters, arguments)                                                            \
    {#name, version, (void *)name##suffix, (void *)indirect_##name##suffix},
#include "entries.def"
#undef ENTRY
};

static bool indirect;

// The resolver is called before cuInit, so it looks at the state for itself.
static void read_switch(void) {
    const struct state *state = state_map(state_folder());
    indirect = state && (state->switches & DRIVER_INDIRECT_RESOLVER);
}

// No call here has a per-thread-stream variant, so every valid flag gives the same answer.
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status) {
    if (!name || !function || version > DRIVER_CUDA_VERSION || flags > CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)
        return CUDA_ERROR_INVALID_VALUE;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_switch);
    CUdriverProcAddressQueryResult missing = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    *function = NULL;
    for (const struct entry *entry = entries; entry < entries + sizeof entries / sizeof *entries; entry++) {
        if (strcmp(entry->name, name) != 0)
            continue;
        if (entry->version <= version)
            *function = indirect ? entry->indirect : entry->exported;
        else
            missing = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    }
    if (status)
        *status = *function ? CU_GET_PROC_ADDRESS_SUCCESS : missing;
    return CUDA_SUCCESS;
}

// This one has no status to give, so a miss is an error.
CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
