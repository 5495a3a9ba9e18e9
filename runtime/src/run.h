/* One inference. */
#pragma once

#include "model.h"

typedef struct request {
    const void *const *inputs; /* either these */
    const void *pixels;        /* or these */
    void *const *outputs;      /* as many as the entry point writes */
    uint64_t *nanoseconds;
    uint32_t *shapes; /* unless NULL, it receives the outputs' true shapes */
} request;

/* Runs the steps from `first` up to `end`. The caller has checked the arrays, and has the model to itself. */
edgert_status edgert_run_steps(edgert_model *model, const request *call, uint32_t first, uint32_t end,
                               edgert_error *error);

edgert_status edgert_run_entry(edgert_model *model, plan_entry entry, const request *call, edgert_error *error);
