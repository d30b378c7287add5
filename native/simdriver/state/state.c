#include "state.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

const char *state_folder(void) {
    const char *folder = getenv("NVSIM_DEV");
    return folder && *folder ? folder : "/dev";
}

static bool has_node(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && access(path, F_OK) == 0;
}

int state_open(const char *folder) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/" STATE_FILE, folder) >= PATH_MAX)
        return -1;
    return open(path, O_RDWR | O_CLOEXEC);
}

struct state *state_map(const char *folder) {
    // A descriptor of its own, because a mapping keeps its descriptor's locks alive, in forked children too.
    int descriptor = has_node(folder, "nvidiactl") ? state_open(folder) : -1;
    if (descriptor < 0)
        return NULL;
    struct state *state = MAP_FAILED;
    if (lseek(descriptor, 0, SEEK_END) == sizeof *state)
        state = mmap(NULL, sizeof *state, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    close(descriptor);
    if (state == MAP_FAILED)
        return NULL;
    if (memcmp(state->magic, STATE_MAGIC, sizeof state->magic) != 0 || state->card_count > MAX_CARDS) {
        munmap(state, sizeof *state);
        return NULL;
    }
    return state;
}

int state_visible_cards(const struct state *state, const char *folder, int visible[MAX_CARDS]) {
    int count = 0;
    for (int card = 0; card < (int)state->card_count; card++) {
        char node[32];
        snprintf(node, sizeof node, "nvidia%u", state->cards[card].minor_number);
        if (has_node(folder, node))
            visible[count++] = card;
    }
    return count;
}

static struct flock byte_lock(short type, off_t offset) {
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = offset, .l_len = 1};
}

static struct flock slot_lock(const struct state *state, const struct slot *slot) {
    return byte_lock(F_WRLCK, (const char *)slot - (const char *)state);
}

bool state_lock(int descriptor) {
    struct flock lock = byte_lock(F_WRLCK, 0);
    while (fcntl(descriptor, F_OFD_SETLKW, &lock) != 0)
        if (errno != EINTR)
            return false;
    return true;
}

void state_unlock(int descriptor) {
    struct flock lock = byte_lock(F_UNLCK, 0);
    fcntl(descriptor, F_OFD_SETLK, &lock);
}

struct slot *state_claim_slot(struct state *state, int descriptor) {
    for (struct slot *slot = state->slots; slot < state->slots + MAX_SLOTS; slot++) {
        struct flock lock = slot_lock(state, slot);
        if (fcntl(descriptor, F_OFD_SETLK, &lock) == 0) {
            *slot = (struct slot){.pid = getpid()};
            return slot;
        }
    }
    return NULL;
}

bool state_slot_is_live(const struct state *state, int descriptor, const struct slot *slot) {
    struct flock lock = slot_lock(state, slot);
    return fcntl(descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}

uint64_t state_used_bytes(const struct state *state, int descriptor, int card) {
    uint64_t used = 0;
    for (const struct slot *slot = state->slots; slot < state->slots + MAX_SLOTS; slot++)
        if (slot->bytes[card] && state_slot_is_live(state, descriptor, slot))
            used += slot->bytes[card];
    return used;
}

uint64_t card_free_bytes(const struct card *card, uint64_t used_bytes) {
    uint64_t usable = card->total_bytes - card->reserved_bytes;
    return used_bytes < usable ? usable - used_bytes : 0;
}
