/* What the executor asks of whatever runs a plan's steps: the CPU, or an OpenCL device. */
#pragma once

#include "plan.h"

typedef struct backend_functions backend_functions;

/* The start of each back end's own state. */
typedef struct backend {
    const backend_functions *functions;
    const plan *layout;
    void *const *arguments; /* the address of each of the plan's that is not on a device; set before each run */
} backend;

typedef struct step_range {
    uint32_t first, end;
    bool from_pixels;
    uint64_t *nanoseconds; /* NULL, or where each step's duration goes, at that step's number */
} step_range;

struct backend_functions {
    size_t state_size;
    /* Takes threads or a device, and adds what it took to `info`. */
    edgert_status (*open)(backend *self, bundle *source, const edgert_options *options, edgert_info *info,
                          edgert_error *error);
    /* Loads the bundle's code, and finds the kernel of each of its own steps. */
    edgert_status (*bind)(backend *self, bundle *source, edgert_error *error);
    /* Runs steps that are all its own, and waits for them. */
    edgert_status (*run)(backend *self, step_range steps, edgert_error *error);
    /* Is called whether or not the others succeeded. */
    void (*close)(backend *self);
};
