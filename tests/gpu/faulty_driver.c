/* Preloaded in front of the real OpenCL driver, to fail as real ones have.
 *
 * FAULT names the fault, and is read at each call. FAULT_AT limits it to one of a model's kernels or buffers, counted
 * from 0 in the order of their creation. CALLS names a file that receives a line for each call of interest.
 */
#define _GNU_SOURCE
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

static struct {
    cl_kernel kernel;
    cl_mem output;
} kernels[4096];
static int kernel_count, buffer_count;

static bool fault(const char *name) { return getenv("FAULT") && strcmp(getenv("FAULT"), name) == 0; }

static bool fault_at(const char *name, int number) {
    return fault(name) && (!getenv("FAULT_AT") || atoi(getenv("FAULT_AT")) == number);
}

static void note(const char *call, size_t number) {
    FILE *file = fopen(getenv("CALLS"), "a");
    fprintf(file, "%s %zu\n", call, number);
    fclose(file);
}

static int number_of(cl_kernel kernel) {
    int number = kernel_count - 1;
    while (kernels[number].kernel != kernel) number--;
    return number;
}

/* PANFROST stands for a Mali with the kernel's own driver. */
int access(const char *path, int mode) {
    return getenv("PANFROST") && strcmp(path, "/sys/module/panfrost") == 0 ? 0 : REAL(access)(path, mode);
}

cl_int clGetPlatformIDs(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
    note("platforms", 0);
    return fault("no platform") ? -1001 : REAL(clGetPlatformIDs)(room, platforms, count);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info question, size_t room, void *answer, size_t *size) {
    cl_int status = REAL(clGetDeviceInfo)(device, question, room, answer, size);
    char name[256];
    REAL(clGetDeviceInfo)(device, CL_DEVICE_NAME, sizeof name, name, NULL);
    if (fault("gpu") && question == CL_DEVICE_TYPE && strstr(name, "pthread") == name)
        *(cl_device_type *)answer = CL_DEVICE_TYPE_GPU;
    if (fault("limit") && question == CL_DEVICE_MAX_WORK_GROUP_SIZE) *(size_t *)answer = 256;
    if (fault("new driver") && question == CL_DRIVER_VERSION) strcpy(answer, "the next");
    return status;
}

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count, const cl_device_id *devices,
                           void (*notify)(const char *, const void *, size_t, void *), void *data, cl_int *status) {
    kernel_count = buffer_count = 0;
    return REAL(clCreateContext)(properties, count, devices, notify, data, status);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *status) {
    if (fault_at("allocation", buffer_count++)) {
        *status = CL_MEM_OBJECT_ALLOCATION_FAILURE;
        return NULL;
    }
    note("allocate", size);
    return REAL(clCreateBuffer)(context, flags, size, host, status);
}

cl_int clReleaseMemObject(cl_mem buffer) {
    note("release", 0);
    return REAL(clReleaseMemObject)(buffer);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts, const size_t *sizes,
                                     cl_int *status) {
    const char *broken = "__kernel void broken(void) { sub_group_shuffle_of_sorts(); }";
    note("source", 0);
    if (fault("build")) return REAL(clCreateProgramWithSource)(context, 1, &broken, NULL, status);
    return REAL(clCreateProgramWithSource)(context, count, texts, sizes, status);
}

cl_program clCreateProgramWithBinary(cl_context context, cl_uint count, const cl_device_id *devices,
                                     const size_t *sizes, const unsigned char **binaries, cl_int *statuses,
                                     cl_int *status) {
    note("binary", 0);
    if (fault("binary")) {
        *status = CL_INVALID_BINARY;
        return NULL;
    }
    return REAL(clCreateProgramWithBinary)(context, count, devices, sizes, binaries, statuses, status);
}

cl_kernel clCreateKernel(cl_program program, const char *name, cl_int *status) {
    return kernels[kernel_count++].kernel = REAL(clCreateKernel)(program, name, status);
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint number, size_t size, const void *value) {
    if (number == 0) kernels[number_of(kernel)].output = *(const cl_mem *)value;
    return REAL(clSetKernelArg)(kernel, number, size, value);
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device, cl_kernel_work_group_info question, size_t room,
                                void *answer, size_t *size) {
    cl_int status = REAL(clGetKernelWorkGroupInfo)(kernel, device, question, room, answer, size);
    if (fault("limit") && question == CL_KERNEL_WORK_GROUP_SIZE) *(size_t *)answer = 64;
    if (fault("low limit") && question == CL_KERNEL_WORK_GROUP_SIZE) *(size_t *)answer = 16;
    return status;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank, const size_t *offset,
                              const size_t *size, const size_t *group, cl_uint count, const cl_event *after,
                              cl_event *event) {
    int number = number_of(kernel);
    size_t items = group[0] * group[1] * group[2];
    note("launch", items);
    if (fault_at("refusal", number)) return CL_OUT_OF_RESOURCES;
    if (fault_at("idle", number) || (fault("limit") && items > 64))
        return clEnqueueMarkerWithWaitList(queue, count, after, event);
    cl_int status = REAL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, size, group, count, after, event);
    if (fault_at("zeros", number) || fault_at("noise", number)) {
        size_t bytes;
        clGetMemObjectInfo(kernels[number].output, CL_MEM_SIZE, sizeof bytes, &bytes, NULL);
        clEnqueueFillBuffer(queue, kernels[number].output, fault("noise") ? "?" : "", 1, 0, bytes, 0, NULL, NULL);
    }
    if (fault_at("late", number)) { /* the work is done, so that nothing but the event tells */
        cl_context context;
        clGetEventInfo(*event, CL_EVENT_CONTEXT, sizeof context, &context, NULL);
        clReleaseEvent(*event);
        *event = clCreateUserEvent(context, NULL);
        clSetUserEventStatus(*event, CL_OUT_OF_RESOURCES);
    }
    return status;
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                           void *host, cl_uint count, const cl_event *after, cl_event *event) {
    note(blocking ? "wait" : "read", size);
    return REAL(clEnqueueReadBuffer)(queue, buffer, blocking, offset, size, host, count, after, event);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                            const void *host, cl_uint count, const cl_event *after, cl_event *event) {
    note(blocking ? "wait" : "write", size);
    return REAL(clEnqueueWriteBuffer)(queue, buffer, blocking, offset, size, host, count, after, event);
}

cl_int clFinish(cl_command_queue queue) {
    note("wait", 0);
    return REAL(clFinish)(queue);
}

cl_int clGetEventProfilingInfo(cl_event event, cl_profiling_info question, size_t room, void *answer, size_t *size) {
    cl_int status = REAL(clGetEventProfilingInfo)(event, question, room, answer, size);
    if (fault("slow clock")) *(cl_ulong *)answer = question == CL_PROFILING_COMMAND_END ? 7000000000 : 0;
    return status;
}
