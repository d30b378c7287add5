// Decides which cards a process sees, and under which ordinals.
#include "driver.h"

#include <stdlib.h>
#include <string.h>

// The working cards that have a device node, in the order that the numbers in CUDA_VISIBLE_DEVICES refer to.
static int list_cards(const char *folder, int cards[MAX_CARDS]) {
    const char *order = getenv("CUDA_DEVICE_ORDER");
    bool by_bus = order && strcmp(order, "PCI_BUS_ID") == 0;
    bool reversed = !by_bus && (driver.state->switches & DRIVER_REVERSED_CUDA_ORDER);
    int visible[MAX_CARDS];
    int visible_count = state_visible_cards(driver.state, folder, visible);
    int count = 0;
    for (int i = 0; i < visible_count; i++) {
        int card = visible[reversed ? visible_count - 1 - i : i];
        if (!(driver.state->cards[card].switches & CARD_LOST))
            cards[count++] = card;
    }
    return count;
}

// The one card that an entry of CUDA_VISIBLE_DEVICES names, or -1.
static int named_card(const char *entry, size_t length, const int *cards, int count) {
    if (strncmp(entry, "GPU-", 4) != 0) {
        char *end;
        long ordinal = strtol(entry, &end, 10);
        return length && end == entry + length && ordinal >= 0 && ordinal < count ? cards[ordinal] : -1;
    }
    int found = -1;
    for (int i = 0; i < count; i++) {
        if (strncmp(driver.state->cards[cards[i]].uuid, entry, length) != 0)
            continue;
        if (found >= 0)
            return -1;
        found = cards[i];
    }
    return found;
}

CUresult choose_devices(const char *folder) {
    int cards[MAX_CARDS];
    int count = list_cards(folder, cards);
    const char *entry = getenv("CUDA_VISIBLE_DEVICES");
    driver.device_count = entry ? 0 : count;
    memcpy(driver.cards, cards, driver.device_count * sizeof *cards);
    while (entry) {
        size_t length = strcspn(entry, ",");
        int card = named_card(entry, length, cards, count);
        if (card < 0)
            break; // An entry that names nothing hides those after it too.
        for (int ordinal = 0; ordinal < driver.device_count; ordinal++)
            if (driver.cards[ordinal] == card)
                return CUDA_ERROR_INVALID_DEVICE;
        driver.cards[driver.device_count++] = card;
        entry = strchr(entry, ',');
        if (entry)
            entry++;
    }
    return driver.device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}
