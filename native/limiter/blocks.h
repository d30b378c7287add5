// This process's live allocations, and what each costs: every 2 MiB page that any of them touches is charged once.
#ifndef GPUSLICE_BLOCKS_H
#define GPUSLICE_BLOCKS_H

#include "driver_types.h"

#include <stdbool.h>

#define PAGE_BYTES (2ULL * 1024 * 1024)

// Who pays for an allocation, and what the ledger has granted for it in advance.
struct reservation {
    CUcontext context;
    int gpu;
    uint64_t bytes;
};

// Records a block and settles its reservation on the true cost. False, with nothing charged, if that does not fit.
bool blocks_add(const struct reservation *reservation, uint64_t address, uint64_t bytes);

// A block leaves the map before the driver frees it, since another thread may be given its address at once.
// It stays charged until it is dropped. NULL for an address that is not ours.
struct block *blocks_take(uint64_t address);
void blocks_drop(struct block *block);
void blocks_put_back(struct block *block);

// Context handles are reused too, so only blocks that are older than a mark taken before the destruction are dropped.
uint64_t blocks_mark(void);
void blocks_drop_context(CUcontext context, uint64_t mark);

void blocks_before_fork(void);
void blocks_after_fork(bool in_child);

#endif
