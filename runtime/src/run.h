/* One inference. */
#pragma once

#include "model.h"

typedef struct request {
    const void *const *inputs; /* either these */
    const void *pixels;        /* or these */
    void *const *outputs;      /* as many as the entry point writes */
    uint64_t *nanoseconds;
} request;

/* Runs the steps from `first` up to `end`. The caller has checked the arrays, and has the model to itself. */
edgert_status edgert_run_steps(edgert_model *model, const request *call, uint32_t first, uint32_t end,
                               edgert_error *error);

static inline edgert_status run_entry(edgert_model *model, plan_entry entry, const request *call, edgert_error *error) {
    return edgert_run_steps(model, call, entry.first_step, entry.first_step + entry.step_count, error);
}
