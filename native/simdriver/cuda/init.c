// Start-up, the mutex, and what a fork does to both.
#include "driver.h"

#include <pthread.h>
#include <unistd.h>

struct driver driver;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static CUresult readiness = CUDA_ERROR_NOT_INITIALIZED;
static bool forked;

static void lock(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

CUresult driver_enter(void) {
    lock();
    return readiness;
}

void driver_leave(const CUresult *entered) {
    (void)entered;
    unlock();
}

static void disown_in_child(void) {
    // Left open, the descriptor would keep the parent's memory charged after the parent's death.
    if (!forked)
        close(driver.descriptor);
    forked = true;
    readiness = CUDA_ERROR_NOT_INITIALIZED;
    unlock();
}

static CUresult claim_slot(const char *folder) {
    driver.descriptor = state_open(folder);
    if (driver.descriptor < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    if (state_lock(driver.descriptor)) {
        driver.slot = state_claim_slot(driver.state, driver.descriptor);
        state_unlock(driver.descriptor);
    }
    if (driver.slot)
        return CUDA_SUCCESS;
    close(driver.descriptor);
    return CUDA_ERROR_OPERATING_SYSTEM;
}

static CUresult start(void) {
    const char *folder = state_folder();
    if (!driver.state)
        driver.state = state_map(folder);
    if (!driver.state)
        return CUDA_ERROR_NO_DEVICE;
    TRY(choose_devices(folder));
    TRY(claim_slot(folder));
    pthread_atfork(lock, unlock, disown_in_child);
    readiness = CUDA_SUCCESS;
    return CUDA_SUCCESS;
}

CUresult cuInit(unsigned flags) {
    if (flags)
        return CUDA_ERROR_INVALID_VALUE;
    lock();
    CUresult result = forked || readiness == CUDA_SUCCESS ? readiness : start();
    unlock();
    return result;
}

CUresult cuDriverGetVersion(int *version) {
    if (!version)
        return CUDA_ERROR_INVALID_VALUE;
    *version = DRIVER_CUDA_VERSION;
    return CUDA_SUCCESS;
}
