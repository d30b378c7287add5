// Keeps this process's slot in the shared state. Only growth takes the file's lock: shrinking cannot overfill a card.
#include "driver.h"

static uint64_t free_bytes(int card) {
    uint64_t used = driver.slot->bytes[card] + state_used_bytes(driver.state, driver.descriptor, card);
    return card_free_bytes(&driver.state->cards[card], used);
}

CUresult account_charge(CUdevice device, uint64_t bytes) {
    int card = driver.cards[device];
    if (!state_lock(driver.descriptor))
        return CUDA_ERROR_OPERATING_SYSTEM;
    bool fits = bytes <= free_bytes(card);
    if (fits)
        driver.slot->bytes[card] += bytes;
    state_unlock(driver.descriptor);
    return fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void account_credit(CUdevice device, uint64_t bytes) {
    driver.slot->bytes[driver.cards[device]] -= bytes;
}

CUresult account_free_bytes(CUdevice device, size_t *bytes) {
    if (!state_lock(driver.descriptor))
        return CUDA_ERROR_OPERATING_SYSTEM;
    *bytes = free_bytes(driver.cards[device]);
    state_unlock(driver.descriptor);
    return CUDA_SUCCESS;
}

void account_contexts(CUdevice device, int change) {
    driver.slot->contexts[driver.cards[device]] += change;
}
