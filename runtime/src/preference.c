#include "preference.h"

#include <string.h>

#include "cache.h"
#include "error.h"
#include "opencl_devices.h"

/* A record holds the device's identity, so that it lapses with a new driver and on another machine. */
#define RECORD "faster"

static uint64_t key_of(const bundle *source) {
    return edgert_cache_key(0, source->members, source->member_count * sizeof *source->members);
}

bool edgert_find_preference(const bundle *source, int *number) {
    pages record = {0};
    const opencl_device *devices;
    bool found = edgert_cache_read(RECORD, key_of(source), &record);
    *number = -1;
    for (uint32_t at = 0; found && *number < 0 && at < edgert_opencl_list(&devices); at++)
        if (strcmp(devices[at].identity, (const char *)record.bytes) == 0) *number = (int)at;
    /* One past the last device cannot be opened, and that failure says why the GPU is missing. */
    if (found && *number < 0 && *edgert_opencl_hidden_gpu()) *number = (int)edgert_opencl_list(&devices);
    edgert_pages_free(&record);
    return found;
}

static edgert_status record(const bundle *source, const edgert_options *options, edgert_error *error) {
    if (options->device != EDGERT_DEVICE_OPENCL) return edgert_cache_write(RECORD, key_of(source), NULL, 0, error);
    char failure[1024];
    const opencl_device *device = edgert_opencl_choose(options->opencl_device, failure, sizeof failure);
    if (!device) return edgert_fail(error, EDGERT_DEVICE_FAILED, "%s", failure);
    return edgert_cache_write(RECORD, key_of(source), device->identity, strlen(device->identity), error);
}

edgert_status edgert_prefer(const char *path, const edgert_options *options, edgert_error *error) {
    if (!path || !options) return edgert_fail(error, EDGERT_BAD_ARGUMENT, "`path` and `options` must not be NULL.");
    bundle *source;
    edgert_status status = edgert_bundle_open(&source, path, error);
    if (status == EDGERT_OK) status = record(source, options, error);
    else edgert_blame(error, path);
    edgert_bundle_close(source);
    return status;
}

const char *edgert_opencl_device(uint32_t number) {
    const opencl_device *devices;
    return number < edgert_opencl_list(&devices) ? devices[number].name : NULL;
}
