/* There are no barriers: a step ends when its items are done, whoever did them, and the thread that finishes the last
 * one opens the next step. Each thread starts with the same share of every step, so the rows that it reads are mostly
 * those that it wrote. It claims items from the front of that range, and idle threads take them from the back.
 */
#include "pool.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "affinity.h"
#include "cpu.h"
#include "error.h"
#include "pages.h"

enum {
    LINE = 128, /* x86 fetches cache lines in pairs */
    STACK_SIZE = 1 << 20,
    MAX_UNITS = 0xFFFF,
    IDLE = 0xFFFF,
    QUIT = 0xFFFE,
    GRACE_NS = 20000, /* how long an idle thread leaves another's last items alone */
    SPIN_NS = 200000, /* how long an idle worker spins before it sleeps */
};

/* Two kinds of word are shared. Each starts with a serial number, which counts the steps that the pool has opened. So a
 * thread that wakes after its step has ended can claim nothing, and nothing has to be reset between steps.
 *
 *   progress: serial, the open step (or IDLE or QUIT), its units done
 *   range:    serial, first unclaimed unit, end; an earlier serial stands for the thread's whole share
 *
 * A unit is one item, or several where a step has more than MAX_UNITS. */
static uint64_t pack(uint32_t serial, uint32_t high, uint32_t low) { return (uint64_t)serial << 32 | high << 16 | low; }
static uint32_t serial_of(uint64_t word) { return (uint32_t)(word >> 32); }
static uint32_t high_of(uint64_t word) { return word >> 16 & 0xFFFF; }
static uint32_t low_of(uint64_t word) { return word & 0xFFFF; }

typedef struct span {
    uint32_t begin, end;
} span;

typedef struct pool_thread {
    _Alignas(LINE) _Atomic uint64_t range; /* any thread shortens it, by compare-and-swap; only its own sets it anew */
    _Alignas(LINE) _Atomic bool working;   /* set by the thread itself while it may hold items */
    _Atomic uint32_t borrows_core; /* a futex, set by the caller: it is on the caller's core, and must claim no more */

    /* Constant once the pool has been created. */
    _Alignas(LINE) pool *team;
    uint32_t number; /* the caller is 0 */
    bool small;
    uint32_t speed;
    int32_t *scratch;
} pool_thread;

struct pool {
    _Alignas(LINE) _Atomic uint64_t progress; /* each thread adds its units, and the last one opens the next step */
    _Atomic uint32_t wake_count; /* a futex: a thread makes it odd before it sleeps, and opening a step makes it even */

    /* The caller writes these before it opens a run's first step. Workers read them while they hold items. */
    _Alignas(LINE) uint32_t end_step;
    uint64_t *finish_times;

    /* Only the caller uses these. */
    uint32_t workers_started;
    int caller_core; /* where it was when the workers got their cores */
    placement *placements;

    /* Constant once the pool has been created. */
    const bound_step *steps;
    uint16_t *bounds; /* for each step, where the threads' shares begin, and then where the last one ends */
    uint32_t size;
    cores machine;
    pages storage, scratch;
    pool_thread threads[];
};

/* One thread's view of the open step. */
typedef struct step_view {
    pool_thread *self;
    uint32_t serial, step;
    const uint16_t *bounds;
    bool begun;
} step_view;

static uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

static void futex_wait(_Atomic uint32_t *word, uint32_t value) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

static void futex_wake(_Atomic uint32_t *word) { syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0); }

static void open_step(pool *team, uint32_t serial, uint32_t step) {
    atomic_store(&team->progress, pack(serial, step, 0));
    uint32_t wake_count = atomic_load(&team->wake_count);
    if (wake_count % 2 == 1 && atomic_compare_exchange_strong(&team->wake_count, &wake_count, wake_count + 1))
        futex_wake(&team->wake_count);
}

static void sleep_until_next_step(pool *team, uint32_t serial) {
    uint32_t wake_count = atomic_fetch_or(&team->wake_count, 1) | 1;
    if (serial_of(atomic_load(&team->progress)) == serial) futex_wait(&team->wake_count, wake_count);
}

static span unclaimed(const step_view *view, const pool_thread *holder, uint64_t range) {
    int32_t age = (int32_t)(view->serial - serial_of(range));
    if (age > 0) return (span){view->bounds[holder->number], view->bounds[holder->number + 1]};
    return age == 0 ? (span){high_of(range), low_of(range)} : (span){0, 0};
}

static void compute(step_view *view, span units) {
    const pool_thread *self = view->self;
    const bound_step *step = &self->team->steps[view->step];
    uint32_t unit_count = view->bounds[self->team->size];
    if (unit_count != step->items)
        units = (span){(uint32_t)((uint64_t)units.begin * step->items / unit_count),
                       (uint32_t)((uint64_t)units.end * step->items / unit_count)};
    if (!view->begun) *self->scratch = -1;
    view->begun = true;
    step->kernels[self->small](step->arguments, (int32_t)units.begin, (int32_t)units.end, self->scratch);
}

/* Works through the thread's own range in shrinking pieces: few calls, and yet others can always take the end. */
static void compute_own_range(step_view *view, uint32_t done) {
    pool_thread *self = view->self;
    pool *team = self->team;
    uint64_t range = atomic_load(&self->range);
    for (span left; left = unclaimed(view, self, range), left.begin < left.end;) {
        uint32_t piece = 1 + (left.end - left.begin - 1) / (self->small ? 8 : 4);
        if (!atomic_compare_exchange_weak(&self->range, &range, pack(view->serial, left.begin + piece, left.end)))
            continue;
        compute(view, (span){left.begin, left.begin + piece});
        done += piece;
        range = atomic_load(&self->range);
    }
    if (done == 0 || low_of(atomic_fetch_add(&team->progress, done)) + done < view->bounds[team->size]) return;
    if (team->finish_times) team->finish_times[view->step] = now();
    open_step(team, view->serial + 1, view->step + 1 < team->end_step ? view->step + 1 : IDLE);
}

/* Taking items costs about one more, for the rows shared with a neighbour, and the other thread is busy with about one.
 * This many let both end together, which for a small core means none of a big core's last items. */
static uint32_t fair_share(const pool_thread *taker, const pool_thread *other, uint32_t left) {
    uint32_t gain = (left + 1) * taker->speed;
    return gain > other->speed ? (gain - other->speed) / (taker->speed + other->speed) : 0;
}

/* Takes items from one other thread and computes them. Returns whether it found any worth taking. */
static bool take_from_another(step_view *view, bool waited_long) {
    pool_thread *self = view->self;
    pool *team = self->team;
    for (uint32_t distance = 1; distance < team->size; distance++) {
        pool_thread *other = &team->threads[(self->number + distance) % team->size];
        uint64_t range = atomic_load(&other->range);
        span left = unclaimed(view, other, range);
        if (left.begin == left.end) continue;
        /* A thread that has not begun when another has finished is not running. It can take items back later. */
        bool not_running = serial_of(range) != view->serial && view->begun;
        bool take_all = (not_running || waited_long) && self->speed >= other->speed;
        uint32_t taken = take_all ? left.end - left.begin : fair_share(self, other, left.end - left.begin);
        if (taken == 0) continue;
        uint32_t cut = left.end - taken;
        atomic_store_explicit(&self->working, true, memory_order_relaxed);
        if (atomic_compare_exchange_strong(&other->range, &range, pack(view->serial, left.begin, cut))) {
            /* The first unit stays out of the range. That holds the step open, and keeps the same items from being
             * passed around for ever. */
            atomic_store(&self->range, pack(view->serial, cut + 1, left.end));
            compute(view, (span){cut, cut + 1});
            compute_own_range(view, 1);
        }
        return true;
    }
    return false;
}

static bool is_open(const step_view *view) {
    return serial_of(atomic_load(&view->self->team->progress)) == view->serial;
}

/* Returns whether the step is still open after a few microseconds. */
static bool spin(const step_view *view) {
    for (int round = 0; round < 128; round++) {
        if (!is_open(view)) return false;
        cpu_relax();
    }
    return true;
}

/* A worker that lost its core in mid-item would hold the step up for another process's whole time slice. The caller,
 * with nothing else to do, lends it its own core until the step has ended. */
static void lend_core_to_stalled_workers(const step_view *view) {
    pool *team = view->self->team;
    uint64_t moved = 0;
    for (uint32_t number = 1; number < team->size; number++) {
        pool_thread *worker = &team->threads[number];
        if (!atomic_load(&worker->working) || !edgert_is_stalled(&team->placements[number])) continue;
        atomic_store(&worker->borrows_core, true);
        edgert_move_to_this_core(&team->placements[number]);
        moved |= UINT64_C(1) << number;
    }
    while (moved && is_open(view)) sleep_until_next_step(team, view->serial);
    for (uint32_t number = 1; number < team->size; number++) {
        if (!(moved >> number & 1)) continue;
        edgert_move_to_own_cores(&team->placements[number]);
        atomic_store(&team->threads[number].borrows_core, false);
        futex_wake(&team->threads[number].borrows_core);
    }
}

/* Returns once the step has ended, or the thread has been moved to the caller's core. */
static void work_on_step(step_view *view) {
    pool_thread *self = view->self;
    atomic_store_explicit(&self->working, true, memory_order_relaxed);
    compute_own_range(view, 0);
    uint64_t idle_since = 0, waited = 0;
    while (is_open(view) && !atomic_load(&self->borrows_core)) {
        if (take_from_another(view, waited > GRACE_NS)) {
            idle_since = waited = 0;
            continue;
        }
        if (waited > 0) atomic_store_explicit(&self->working, false, memory_order_relaxed);
        if (self->number == 0 && waited > GRACE_NS) lend_core_to_stalled_workers(view);
        if (self->number != 0 && waited > SPIN_NS) sleep_until_next_step(self->team, view->serial);
        if (!spin(view)) break;
        uint64_t time = now();
        if (idle_since == 0) idle_since = time - 1;
        waited = time - idle_since;
    }
    atomic_store_explicit(&self->working, false, memory_order_relaxed);
}

/* Returns the progress word that ended the inference. */
static uint64_t work_until_idle(pool_thread *self) {
    pool *team = self->team;
    for (;;) {
        uint64_t progress = atomic_load(&team->progress);
        uint32_t step = high_of(progress);
        if (step == IDLE || step == QUIT) return progress;
        if (atomic_load(&self->borrows_core)) futex_wait(&self->borrows_core, true);
        else work_on_step(&(step_view){self, serial_of(progress), step, team->bounds + step * (team->size + 1), false});
    }
}

static void *worker_main(void *argument) {
    pool_thread *self = argument;
    cpu_flush_denormals();
    for (uint64_t progress; high_of(progress = work_until_idle(self)) != QUIT;)
        sleep_until_next_step(self->team, serial_of(progress));
    return NULL;
}

static edgert_status start_workers(pool *team, edgert_error *error) {
    /* Workers inherit this mask, and so leave the program's signals to its own threads. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (size_t at = 0; at < sizeof faults / sizeof *faults; at++) sigdelset(&blocked, faults[at]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    team->caller_core = NO_CORE;
    int failure = 0;
    while (!failure && team->workers_started + 1 < team->size) {
        uint32_t number = team->workers_started + 1;
        failure = pthread_create(&team->placements[number].thread, &attributes, worker_main, &team->threads[number]);
        if (!failure) team->workers_started++;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!failure) return EDGERT_OK;
    return edgert_fail(error, EDGERT_NO_RESOURCES, "A thread could not be started: %s. Ask for fewer threads.",
                       strerror(failure));
}

/* Small cores' shares are rounded down, so that they finish before the big ones. Big cores come first. */
static void divide(const pool *team, uint32_t items, uint16_t *bounds) {
    uint32_t units = items < MAX_UNITS ? items : MAX_UNITS, total_speed = 0, fast_count = 0;
    for (uint32_t number = 0; number < team->size; number++) {
        total_speed += team->threads[number].speed;
        fast_count += team->threads[number].small == team->threads[0].small;
    }
    uint32_t small_share = units * team->threads[team->size - 1].speed / total_speed;
    uint32_t fast_units = units - small_share * (team->size - fast_count);
    for (uint32_t number = 0; number <= team->size; number++)
        bounds[number] = (uint16_t)(number <= fast_count ? (fast_units * number + fast_count - 1) / fast_count
                                                         : fast_units + (number - fast_count) * small_share);
}

edgert_status edgert_pool_create(pool **created, const bound_step *steps, uint32_t step_count, size_t scratch_size,
                                 uint32_t thread_count, const cores *machine, edgert_error *error) {
    size_t head_size = sizeof(pool) + thread_count * (sizeof(pool_thread) + sizeof(placement));
    pages storage;
    TRY(edgert_pages_allocate(&storage, head_size + step_count * (thread_count + 1) * sizeof(uint16_t), "threads",
                              error));
    pool *team = *created = (void *)storage.bytes;
    team->storage = storage;
    team->steps = steps;
    team->placements = (void *)(team->threads + thread_count);
    team->bounds = (void *)(storage.bytes + head_size);
    team->size = thread_count;
    team->machine = *machine;
    atomic_init(&team->progress, pack(0, IDLE, 0));

    size_t stride = (scratch_size / LINE + 1) * LINE;
    if (stride > SIZE_MAX / 2 / thread_count) return edgert_out_of_memory(error, "each thread's scratch", stride);
    TRY(edgert_pages_reserve(&team->scratch, stride * thread_count, "the threads' scratch", error));
    for (uint32_t number = 0; number < thread_count; number++) {
        pool_thread *each = &team->threads[number];
        each->team = team;
        each->number = number;
        each->small = team->placements[number].small = machine->small_count > 0 && number >= machine->big_count;
        each->speed = each->small ? machine->small_speed : BIG_SPEED;
        each->scratch = (void *)(team->scratch.bytes + number * stride);
    }
    for (uint32_t step = 0; step < step_count; step++)
        divide(team, steps[step].items, team->bounds + step * (thread_count + 1));
    return start_workers(team, error);
}

void edgert_pool_destroy(pool *team) {
    if (!team) return;
    open_step(team, serial_of(atomic_load(&team->progress)) + 1, QUIT);
    for (uint32_t number = 1; number <= team->workers_started; number++)
        pthread_join(team->placements[number].thread, NULL);
    edgert_pages_free(&team->scratch);
    pages storage = team->storage;
    edgert_pages_free(&storage);
}

void edgert_pool_forget_workers(pool *team) {
    team->workers_started = 0;
    for (uint32_t number = 1; number < team->size; number++) atomic_store(&team->threads[number].borrows_core, false);
    atomic_store(&team->progress, pack(serial_of(atomic_load(&team->progress)) + 1, IDLE, 0));
}

static void run_alone(const pool *team, uint32_t first, uint32_t end, uint64_t *finish_times) {
    const pool_thread *self = &team->threads[0];
    for (uint32_t number = first; number < end; number++) {
        const bound_step *step = &team->steps[number];
        *self->scratch = -1;
        step->kernels[self->small](step->arguments, 0, (int32_t)step->items, self->scratch);
        if (finish_times) finish_times[number] = now();
    }
}

edgert_status edgert_pool_run(pool *team, uint32_t first, uint32_t end, uint64_t *nanoseconds, edgert_error *error) {
    if (first == end) return EDGERT_OK;
    if (team->workers_started + 1 < team->size) TRY(start_workers(team, error));
    cpu_set_t affinity;
    bool moved = edgert_place_threads(team->placements, team->size, &team->machine, &team->caller_core, &affinity);
    cpu_float_mode mode = cpu_flush_denormals();
    uint64_t start = nanoseconds ? now() : 0;

    if (team->size == 1) {
        run_alone(team, first, end, nanoseconds);
    } else {
        team->end_step = end;
        team->finish_times = nanoseconds;
        open_step(team, serial_of(atomic_load(&team->progress)) + 1, first);
        work_until_idle(&team->threads[0]);
    }

    cpu_set_float_mode(mode);
    if (moved) sched_setaffinity(0, sizeof affinity, &affinity);
    for (uint32_t step = end; nanoseconds && step-- > first;)
        nanoseconds[step] -= step > first ? nanoseconds[step - 1] : start;
    return EDGERT_OK;
}
