// Processes race for one slice by every route while they are killed and replaced. Every count is the driver's own.
// Usage: limiter_race LIMIT_MIB PROCESSES THREADS KILLS. Prints names and numbers.
#include "limiter_routes.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

enum { MOST = 16, STEPS_TO_A_KILL = 40, EACH_OUTCOME_TO_A_KILL = 3 };

// As in native/simdriver/inspect/inspect.c.
struct row {
    char uuid[48];
    uint64_t pid, alive, bytes;
};
bool nvsim_read(const char *folder, void (*take)(const struct row *));

enum phase { BETWEEN_STEPS, STEPPING, AUDITING };

struct worker {
    _Atomic pid_t pid;               // Zero from just before it is killed.
    _Atomic enum phase phases[MOST]; // By thread.
};

static struct {
    struct worker workers[MOST];
    _Atomic uint64_t outcomes[REFUSED + 1], past_limit, on_trial, most_on_trial;
    _Atomic int stopping, stopped, measured;
    _Atomic uint64_t leaked_bytes;
} *shared;

static uint64_t limit_bytes;
static int processes, threads, own;
static unsigned seeds[MOST];
static _Thread_local uint64_t held_bytes;

static void take_row(const struct row *row) {
    for (int i = 0; i < processes; i++)
        if (row->pid && row->alive && row->pid == (uint64_t)shared->workers[i].pid)
            held_bytes += row->bytes;
}

static uint64_t read_driver(void) {
    held_bytes = 0;
    MUST(!nvsim_read(getenv("NVSIM_DEV"), take_row));
    return held_bytes;
}

static bool any_thread_is(enum phase phase) {
    for (int i = 0; i < processes; i++)
        for (int thread = 0; thread < threads; thread++)
            if (shared->workers[i].pid && shared->workers[i].phases[thread] == phase)
                return true;
    return false;
}

static void begin_step(_Atomic enum phase *phase) {
    for (*phase = STEPPING; any_thread_is(AUDITING); *phase = STEPPING) {
        *phase = BETWEEN_STEPS;
        usleep(100);
    }
}

// A call on trial holds more until it is undone. To tell that from a wrong grant, the steps under way are let finish,
// no other may begin, and the driver is read again.
static void audit_grant(_Atomic enum phase *phase) {
    uint64_t bytes = read_driver();
    if (bytes <= limit_bytes)
        return;
    *phase = AUDITING;
    while (any_thread_is(STEPPING))
        usleep(100);
    ++*(read_driver() > limit_bytes ? &shared->past_limit : &shared->on_trial);
    uint64_t excess = bytes - limit_bytes, most = shared->most_on_trial;
    while (excess > most && !atomic_compare_exchange_weak(&shared->most_on_trial, &most, excess)) {
    }
}

static void *churn_until_stopped(void *seed) {
    _Atomic enum phase *phase = &shared->workers[own].phases[(unsigned *)seed - seeds];
    struct churn churn;
    bool started = false;
    while (!started && !shared->stopping)
        started = churn_start(&churn, *(unsigned *)seed);
    while (!shared->stopping) {
        begin_step(phase);
        enum step step = churn_step(&churn);
        if (step == GRANTED)
            audit_grant(phase);
        *phase = BETWEEN_STEPS;
        shared->outcomes[step]++;
    }
    if (started)
        churn_stop(&churn);
    return NULL;
}

// With every survivor still alive, the room that the driver sees must be there to take.
static void measure_leak(void) {
    CUcontext context;
    CUdeviceptr address;
    MUST(cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context));
    uint64_t room = limit_bytes - read_driver(), bytes = room;
    while (bytes && cuMemAlloc_v2(&address, bytes) != CUDA_SUCCESS)
        bytes -= 2 * MIB;
    shared->leaked_bytes = room - bytes;
    MUST(bytes == 0 || read_driver() > limit_bytes);
}

static _Noreturn void work(unsigned seed) {
    MUST(prctl(PR_SET_PDEATHSIG, SIGKILL) || cuInit(0));
    while (shared->workers[own].pid != getpid())
        usleep(100);
    pthread_t running[MOST];
    for (int i = 0; i < threads; i++) {
        seeds[i] = seed * MOST + i;
        MUST(pthread_create(&running[i], NULL, churn_until_stopped, &seeds[i]));
    }
    for (int i = 0; i < threads; i++)
        MUST(pthread_join(running[i], NULL));
    // Nobody can trim another's pools.
    CUmemoryPool pool;
    MUST(cuDeviceGraphMemTrim(0) || cuDeviceGetDefaultMemPool(&pool, 0) || cuMemPoolTrimTo(pool, 0));
    if (++shared->stopped == processes) {
        measure_leak();
        shared->measured = true;
    }
    while (!shared->measured)
        usleep(1000);
    exit(0);
}

static void start(int index, unsigned seed) {
    for (int thread = 0; thread < threads; thread++)
        shared->workers[index].phases[thread] = BETWEEN_STEPS;
    pid_t pid = fork();
    MUST(pid < 0);
    if (pid == 0) {
        own = index;
        work(seed);
    }
    shared->workers[index].pid = pid;
}

// On a busy machine threads seldom overlap and few calls are refused, so it waits for some of each outcome too.
static void let_them_step(void) {
    static uint64_t each;
    each += EACH_OUTCOME_TO_A_KILL;
    uint64_t goal = shared->outcomes[GRANTED] + shared->outcomes[REFUSED] + STEPS_TO_A_KILL;
    while (shared->outcomes[GRANTED] + shared->outcomes[REFUSED] < goal || shared->outcomes[GRANTED] < each ||
           shared->outcomes[REFUSED] < each) {
        MUST(waitpid(-1, NULL, WNOHANG));
        usleep(200);
    }
}

int main(int count, char **arguments) {
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (count != 5 || shared == MAP_FAILED)
        return 2;
    limit_bytes = strtoull(arguments[1], NULL, 10) * MIB;
    processes = (int)strtol(arguments[2], NULL, 10);
    threads = (int)strtol(arguments[3], NULL, 10);
    if (processes < 1 || processes > MOST || threads < 1 || threads > MOST)
        return 2;
    unsigned seed = 1, kills = strtoul(arguments[4], NULL, 10);
    for (int i = 0; i < processes; i++)
        start(i, rand_r(&seed));
    int status;
    for (unsigned done = 0; done < kills; done++) {
        let_them_step();
        int victim = rand_r(&seed) % processes;
        pid_t pid = atomic_exchange(&shared->workers[victim].pid, 0);
        MUST(kill(pid, SIGKILL) || waitpid(pid, &status, 0) != pid || status != SIGKILL);
        // The last is not replaced, so that its slot is left for the survivors to write off.
        if (done + 1 < kills || processes == 1)
            start(victim, rand_r(&seed));
        else
            shared->stopped++;
    }
    let_them_step();
    shared->stopping = true;
    while (wait(&status) > 0)
        MUST(status);
    printf("granted %lu\nrefused %lu\npast_limit %lu\non_trial %lu\nmost_on_trial_bytes %lu\nleaked_bytes %lu\n",
           shared->outcomes[GRANTED], shared->outcomes[REFUSED], shared->past_limit, shared->on_trial,
           shared->most_on_trial, shared->leaked_bytes);
    return 0;
}
