/* Finding OpenCL drivers and their devices. No driver is opened before the first call here. */
#pragma once

#include <stdbool.h>

#include "opencl_api.h"

typedef struct opencl_device {
    const cl_api *cl;
    cl_object platform, id;
    bool is_gpu, shares_memory;
    size_t group_limits[3];
    char name[128];
    char identity[400]; /* the name and the driver's versions: whatever a built program depends on */
} opencl_device;

/* GPUs come first. The list lasts as long as the process. */
uint32_t edgert_opencl_list(const opencl_device **devices);

/* `wanted` is NULL or empty for the first, or a number in the list, or part of a name. Without a match this returns
 * NULL, and writes the cause and the remedy to `failure`. */
const opencl_device *edgert_opencl_choose(const char *wanted, char *failure, size_t room);

/* A sentence to end a message with if Mesa is hiding a Mali, or else an empty string. Call edgert_opencl_list first. */
const char *edgert_opencl_hidden_gpu(void);

/* Drivers do not survive a fork: a call into one in the child waits for threads that are gone. */
bool edgert_opencl_forked(void);

#define OPENCL_FORKED \
    "OpenCL does not work in the child of a fork. Use the CPU there, or start the process with spawn or exec."
