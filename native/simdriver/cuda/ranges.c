#include "ranges.h"

#include <stdlib.h>
#include <string.h>

struct range *ranges_take(struct ranges *ranges, uint64_t bytes, void *owner) {
    if (bytes > ranges->bytes - ranges->taken_bytes)
        return NULL;
    uint64_t start = ranges->start;
    size_t at = 0;
    for (; at < ranges->count && ranges->taken[at].start - start < bytes; at++)
        start = ranges->taken[at].start + ranges->taken[at].bytes;
    if (bytes > ranges->start + ranges->bytes - start)
        return NULL;
    if (ranges->count == ranges->capacity) {
        size_t capacity = 2 * ranges->capacity + 1;
        struct range *grown = realloc(ranges->taken, capacity * sizeof *grown);
        if (!grown)
            return NULL;
        ranges->taken = grown;
        ranges->capacity = capacity;
    }
    struct range *range = ranges->taken + at;
    memmove(range + 1, range, (ranges->count++ - at) * sizeof *range);
    *range = (struct range){start, bytes, owner};
    ranges->taken_bytes += bytes;
    return range;
}

static int compare(const void *key, const void *element) {
    uint64_t address = *(const uint64_t *)key;
    const struct range *range = element;
    return address < range->start ? -1 : address - range->start >= range->bytes;
}

struct range *ranges_find(const struct ranges *ranges, uint64_t address) {
    return ranges->count ? bsearch(&address, ranges->taken, ranges->count, sizeof *ranges->taken, compare) : NULL;
}

void ranges_drop(struct ranges *ranges, struct range *range) {
    ranges->taken_bytes -= range->bytes;
    memmove(range, range + 1, (--ranges->count - (range - ranges->taken)) * sizeof *range);
}
