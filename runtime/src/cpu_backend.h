/* A plan's steps on the CPU's threads. */
#pragma once

#include "backend.h"
#include "pool.h"

/* A job for one of the shims' kernels, which takes it as its only argument. */
typedef struct shim_call {
    kernel *function;
    void *job;
    uint32_t items;
} shim_call;

typedef struct cpu_backend {
    backend base;
    void *library;
    bound_step *steps; /* the plan's, and then one for `call` */
    pool *team;
    shim_call call;
    void *call_argument;
} cpu_backend;

extern const backend_functions edgert_cpu_backend;

/* Runs it on the same threads as the steps. Their scratch suits any frame job of up to the plan's picture size. */
edgert_status edgert_cpu_call(cpu_backend *cpu, shim_call call, edgert_error *error);
