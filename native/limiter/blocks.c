#include "blocks.h"

#include "formats.h"
#include "ledger.h"
#include "map.h"

#include <pthread.h>
#include <stdlib.h>

// A page that blocks cover in part, and so may share.
struct page {
    struct node node;
    uint64_t users;
};

struct block {
    struct node node;
    CUcontext context;
    int gpu;
    uint64_t serial;
    uint64_t whole_pages;
    struct page *ends[2];
};

// Taken before the ledger's lock.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct map blocks, pages;
static _Atomic uint64_t next_serial;

// Makes the block a user of the page, which adds to the cost only if it is the first.
static bool join_page(struct block *block, int end, uint64_t number, uint64_t *cost) {
    uint64_t key = number * MAX_GPUS + (uint64_t)block->gpu;
    struct page *page = (struct page *)map_find(&pages, key);
    if (!page) {
        page = malloc(sizeof *page);
        if (!page)
            return false;
        *page = (struct page){.node.key = key};
        map_insert(&pages, &page->node);
        *cost += PAGE_BYTES;
    }
    page->users++;
    block->ends[end] = page;
    return true;
}

static bool join_pages(struct block *block, uint64_t bytes, uint64_t *cost) {
    uint64_t start = block->node.key, end = start + bytes;
    uint64_t first_whole = (start + PAGE_BYTES - 1) / PAGE_BYTES, after_whole = end / PAGE_BYTES;
    block->whole_pages = after_whole > first_whole ? after_whole - first_whole : 0;
    *cost = block->whole_pages * PAGE_BYTES;
    return (start % PAGE_BYTES == 0 || join_page(block, 0, start / PAGE_BYTES, cost)) &&
           (end % PAGE_BYTES == 0 || join_page(block, 1, end / PAGE_BYTES, cost));
}

// Frees the record, and returns the bytes of the pages that it was the last to use.
static uint64_t dispose(struct block *block) {
    uint64_t freed = block->whole_pages * PAGE_BYTES;
    for (int end = 0; end < 2; end++) {
        struct page *page = block->ends[end];
        if (page && --page->users == 0) {
            free(map_remove(&pages, page->node.key));
            freed += PAGE_BYTES;
        }
    }
    free(block);
    return freed;
}

static void drop(struct block *block) {
    int gpu = block->gpu;
    ledger_release(gpu, dispose(block));
}

bool blocks_add(const struct reservation *reservation, uint64_t address, uint64_t bytes) {
    struct block *block = malloc(sizeof *block);
    if (!block) {
        ledger_release(reservation->gpu, reservation->bytes);
        return false;
    }
    *block = (struct block){
        .node.key = address, .context = reservation->context, .gpu = reservation->gpu, .serial = next_serial++};
    // Held until the block is paid for, or another thread could share a page that is then refused.
    pthread_mutex_lock(&lock);
    // The driver has reused the address, so its last block went by a way that we did not see.
    struct block *stale = (struct block *)map_remove(&blocks, address);
    if (stale)
        drop(stale);
    uint64_t cost;
    bool paid = join_pages(block, bytes, &cost) &&
                (cost <= reservation->bytes || ledger_reserve(reservation->gpu, cost - reservation->bytes));
    if (paid) {
        map_insert(&blocks, &block->node);
    } else {
        dispose(block);
        cost = 0;
    }
    if (cost < reservation->bytes)
        ledger_release(reservation->gpu, reservation->bytes - cost);
    pthread_mutex_unlock(&lock);
    return paid;
}

struct block *blocks_take(uint64_t address) {
    pthread_mutex_lock(&lock);
    struct block *block = (struct block *)map_remove(&blocks, address);
    pthread_mutex_unlock(&lock);
    return block;
}

void blocks_drop(struct block *block) {
    pthread_mutex_lock(&lock);
    drop(block);
    pthread_mutex_unlock(&lock);
}

void blocks_put_back(struct block *block) {
    pthread_mutex_lock(&lock);
    map_insert(&blocks, &block->node);
    pthread_mutex_unlock(&lock);
}

uint64_t blocks_mark(void) {
    return next_serial;
}

struct ended_context {
    CUcontext context;
    uint64_t mark;
};

static void drop_if_ended(struct node *node, void *argument) {
    const struct ended_context *ended = argument;
    struct block *block = (struct block *)node;
    if (block->context == ended->context && block->serial < ended->mark)
        drop((struct block *)map_remove(&blocks, node->key));
}

void blocks_drop_context(CUcontext context, uint64_t mark) {
    pthread_mutex_lock(&lock);
    map_each(&blocks, drop_if_ended, &(struct ended_context){context, mark});
    pthread_mutex_unlock(&lock);
}

void blocks_before_fork(void) {
    pthread_mutex_lock(&lock);
}

void blocks_after_fork(bool in_child) {
    // The blocks stay the parent's. Freeing the child's records would only copy pages that the two now share.
    if (in_child)
        blocks = pages = (struct map){0};
    pthread_mutex_unlock(&lock);
}
