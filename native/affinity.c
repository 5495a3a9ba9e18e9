#include "affinity.h"

#include <time.h>

/* The big or the small ones among `allowed`, or all of those if it has none of that kind. */
static cpu_set_t of_kind(const cores *machine, bool small, const cpu_set_t *allowed) {
    cpu_set_t both;
    CPU_AND(&both, allowed, small ? &machine->small : &machine->big);
    return CPU_COUNT(&both) ? both : *allowed;
}

/* One worker's part of `usable`, less the core `taken`. With more workers than cores, they share. */
static cpu_set_t part_of(cpu_set_t usable, int taken, uint32_t worker, uint32_t workers) {
    if (CPU_COUNT(&usable) > 1 && taken != NO_CORE) CPU_CLR((size_t)taken, &usable);
    uint32_t count = (uint32_t)CPU_COUNT(&usable), parts = workers < count ? workers : count;
    for (uint32_t core = 0, seen = 0; seen < count; core++)
        if (CPU_ISSET(core, &usable) && seen++ % parts != worker % parts) CPU_CLR(core, &usable);
    return usable;
}

/* Linux likes to wake a thread on its waker's core, and takes longer than an inference to move it. So each worker gets
 * cores of its own, among those that the caller may use. */
static void place_workers(placement *placements, uint32_t count, const cores *machine, const cpu_set_t *allowed,
                          int caller_core) {
    uint32_t big_workers = 0;
    for (uint32_t number = 1; number < count; number++) big_workers += !placements[number].small;
    for (uint32_t number = 1; number < count; number++) {
        placement *worker = &placements[number];
        uint32_t rank = number - 1 - (worker->small ? big_workers : 0);
        uint32_t alike = worker->small ? count - 1 - big_workers : big_workers;
        worker->cores = part_of(of_kind(machine, worker->small, allowed), caller_core, rank, alike);
        edgert_move_to_own_cores(worker);
    }
}

bool edgert_place_threads(placement *placements, uint32_t count, const cores *machine, int *caller_core,
                          cpu_set_t *allowed) {
    bool mixed = machine->big_count > 0 && machine->small_count > 0;
    if (!mixed && (count == 1 || sched_getcpu() == *caller_core)) return false;
    if (sched_getaffinity(0, sizeof *allowed, allowed) != 0) return false;
    if (mixed) { /* the caller has a big core's share of the work */
        cpu_set_t big = of_kind(machine, false, allowed);
        sched_setaffinity(0, sizeof big, &big);
    }
    int core = sched_getcpu();
    if (core != *caller_core) place_workers(placements, count, machine, allowed, core);
    *caller_core = core;
    return mixed;
}

bool edgert_is_stalled(placement *worker) {
    clockid_t clock;
    struct timespec time;
    if (pthread_getcpuclockid(worker->thread, &clock) != 0 || clock_gettime(clock, &time) != 0) return true;
    uint64_t before = worker->time_used;
    worker->time_used = (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
    return worker->time_used == before;
}

void edgert_move_to_this_core(const placement *worker) {
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET((size_t)sched_getcpu(), &here);
    pthread_setaffinity_np(worker->thread, sizeof here, &here);
}

void edgert_move_to_own_cores(const placement *worker) {
    pthread_setaffinity_np(worker->thread, sizeof worker->cores, &worker->cores);
}
