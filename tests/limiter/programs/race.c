// Usage: race PROCESSES THREADS ROUNDS MOST_KIB. Every thread allocates and frees blocks of half that size or more.
// Prints how many were granted, the most KiB held at once, and the errors, which include a slice of 1024 MiB not
// having room for 1022 afterwards.
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(unsigned long long *address, size_t bytes);
int cuMemFree_v2(unsigned long long address);

enum { MAX_THREADS = 16, HOLD_SPINS = 10000 };

static struct {
    pthread_barrier_t barrier;
    pthread_mutex_t turn;
    _Atomic size_t granted, held_kib, peak_kib, errors;
    _Atomic unsigned seed;
} *shared;

static size_t rounds, most_kib;
static void *context;

static void *churn(void *unused) {
    unsigned seed = shared->seed++;
    cuCtxSetCurrent(context);
    for (size_t round = 0; round < rounds; round++) {
        size_t kib = most_kib - rand_r(&seed) % (most_kib / 2);
        unsigned long long address;
        if (cuMemAlloc_v2(&address, kib * 1024))
            continue;
        shared->granted++;
        size_t held = shared->held_kib += kib, peak = shared->peak_kib;
        while (held > peak && !atomic_compare_exchange_weak(&shared->peak_kib, &peak, held)) {
        }
        for (int spin = 0; spin < HOLD_SPINS; spin++)
            (void)atomic_load(&shared->held_kib);
        shared->held_kib -= kib;
        shared->errors += cuMemFree_v2(address) != 0;
    }
    return unused;
}

static void run_process(size_t thread_count) {
    shared->errors += cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context);
    pthread_t threads[MAX_THREADS];
    pthread_barrier_wait(&shared->barrier);
    for (size_t i = 0; i < thread_count; i++)
        pthread_create(&threads[i], NULL, churn, NULL);
    for (size_t i = 0; i < thread_count; i++)
        pthread_join(threads[i], NULL);
    // Everyone stays alive for this, or a leak would be written off with its process.
    pthread_barrier_wait(&shared->barrier);
    pthread_mutex_lock(&shared->turn);
    unsigned long long address;
    shared->errors += cuMemAlloc_v2(&address, 1022ULL * 1024 * 1024) || cuMemFree_v2(address);
    pthread_mutex_unlock(&shared->turn);
    pthread_barrier_wait(&shared->barrier);
}

int main(int count, char **arguments) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (count != 5 || shared == MAP_FAILED)
        return 1;
    size_t processes = strtoul(arguments[1], NULL, 10);
    rounds = strtoul(arguments[3], NULL, 10);
    most_kib = strtoul(arguments[4], NULL, 10);
    pthread_barrierattr_t barrier_kind;
    pthread_barrierattr_init(&barrier_kind);
    pthread_barrierattr_setpshared(&barrier_kind, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &barrier_kind, processes);
    pthread_mutexattr_t mutex_kind;
    pthread_mutexattr_init(&mutex_kind);
    pthread_mutexattr_setpshared(&mutex_kind, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(&shared->turn, &mutex_kind);
    for (size_t i = 0; i < processes; i++) {
        if (fork() == 0) {
            alarm(100); // A crashed sibling would leave us at the barrier for ever.
            run_process(strtoul(arguments[2], NULL, 10));
            _exit(0);
        }
    }
    for (int status; wait(&status) > 0;)
        shared->errors += status != 0;
    printf("%zu %zu %zu\n", shared->granted, shared->peak_kib, shared->errors);
    return 0;
}
