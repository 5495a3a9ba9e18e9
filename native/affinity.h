/* Which cores a pool's threads run on. The system may refuse any request here, which costs only speed. */
#pragma once

#include <pthread.h>

#include "cores.h"

enum { NO_CORE = -1 };

/* Only the caller's thread uses these. Its own is the first, and big cores' come before small ones'. */
typedef struct placement {
    pthread_t thread;
    bool small;
    cpu_set_t cores;
    uint64_t time_used; /* at the last look */
} placement;

/* Prepares a run. `caller_core` remembers the caller's core, so that usually there is nothing to do. Returns whether
 * the caller's own affinity was narrowed, and so has to be set back to `allowed`. */
bool edgert_place_threads(placement *placements, uint32_t count, const cores *machine, int *caller_core,
                          cpu_set_t *allowed);

/* Whether the thread has had no time on any core since the last look. */
bool edgert_is_stalled(placement *worker);

void edgert_move_to_this_core(const placement *worker);

void edgert_move_to_own_cores(const placement *worker);
