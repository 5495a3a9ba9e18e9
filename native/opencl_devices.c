#include "opencl_devices.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The loader of installed drivers, and then Arm's driver, which boards often ship without registering it. */
static const char *const LIBRARIES[] = {"libOpenCL.so.1", "libOpenCL.so", "libmali.so.1", "libmali.so",
                                        "libGLES_mali.so"};
enum { LIBRARY_COUNT = sizeof LIBRARIES / sizeof *LIBRARIES, MAX_DEVICES = 16 };

static cl_api drivers[LIBRARY_COUNT];
static uint32_t driver_count, device_count, gpu_count;
static opencl_device devices[MAX_DEVICES];
static pid_t owner;

static bool bind_functions(void *library, cl_api *cl) {
#define X(result, name, ...) "cl" #name "\0"
    const char *name = CL_FUNCTIONS(X);
#undef X
    for (size_t at = 0; *name; name += strlen(name) + 1, at += sizeof(void *)) {
        void *function = dlsym(library, name);
        if (!function) return false;
        memcpy((char *)cl + at, &function, sizeof function);
    }
    return true;
}

static bool ask(const opencl_device *device, uint32_t question, void *answer, size_t room) {
    return device->cl->GetDeviceInfo(device->id, question, room, answer, NULL) == 0;
}

/* A device that cannot describe itself is left out. */
static void add_device(opencl_device device) {
    uint64_t type;
    uint32_t unified = 0;
    size_t limits[16];
    char name[512], driver[512], version[512];
    for (uint32_t known = 0; known < device_count; known++)
        if (devices[known].id == device.id) return;
    if (device_count == MAX_DEVICES || !ask(&device, CL_DEVICE_TYPE, &type, sizeof type) ||
        !ask(&device, CL_DEVICE_MAX_WORK_ITEM_SIZES, limits, sizeof limits) ||
        !ask(&device, CL_DEVICE_NAME, name, sizeof name) || !ask(&device, CL_DRIVER_VERSION, driver, sizeof driver) ||
        !ask(&device, CL_DEVICE_VERSION, version, sizeof version))
        return;
    device.is_gpu = type & CL_DEVICE_TYPE_GPU;
    device.shares_memory = ask(&device, CL_DEVICE_HOST_UNIFIED_MEMORY, &unified, sizeof unified) && unified;
    memcpy(device.group_limits, limits, sizeof device.group_limits);
    snprintf(device.name, sizeof device.name, "%.127s", name);
    snprintf(device.identity, sizeof device.identity, "%.127s\n%.127s\n%.127s", name, driver, version);

    uint32_t place = device.is_gpu ? gpu_count++ : device_count;
    memmove(devices + place + 1, devices + place, (device_count++ - place) * sizeof *devices);
    devices[place] = device;
}

static bool add_driver(void *library) {
    cl_api *cl = &drivers[driver_count];
    if (!bind_functions(library, cl)) return false;
    driver_count++;
    cl_object platforms[MAX_DEVICES], ids[MAX_DEVICES];
    uint32_t platform_count, count;
    if (cl->GetPlatformIDs(MAX_DEVICES, platforms, &platform_count) != 0) return true;
    for (uint32_t platform = 0; platform < platform_count && platform < MAX_DEVICES; platform++) {
        if (cl->GetDeviceIDs(platforms[platform], CL_DEVICE_TYPE_ALL, MAX_DEVICES, ids, &count) != 0) continue;
        for (uint32_t number = 0; number < count && number < MAX_DEVICES; number++)
            add_device((opencl_device){.cl = cl, .platform = platforms[platform], .id = ids[number]});
    }
    return true;
}

/* Drivers stay loaded, because few of them survive dlclose. */
static void search(void) {
    owner = getpid();
    if (add_driver(RTLD_DEFAULT)) return; /* the program was linked with one, or a debugger has preloaded its own */
    for (int number = 0; number < LIBRARY_COUNT && gpu_count == 0; number++) {
        void *library = dlopen(LIBRARIES[number], RTLD_LAZY | RTLD_LOCAL);
        if (library) add_driver(library);
    }
}

uint32_t edgert_opencl_list(const opencl_device **list) {
    static pthread_once_t searched = PTHREAD_ONCE_INIT;
    pthread_once(&searched, search);
    *list = devices;
    return device_count;
}

bool edgert_opencl_forked(void) { return owner != getpid(); }

const char *edgert_opencl_hidden_gpu(void) {
    const char *enabled = getenv("RUSTICL_ENABLE");
    if (gpu_count || (enabled && strstr(enabled, "panfrost")) || access("/sys/module/panfrost", F_OK) != 0) return "";
    return " Mesa shows this Mali GPU only with RUSTICL_ENABLE=panfrost in the environment.";
}

const opencl_device *edgert_opencl_choose(const char *wanted, char *failure, size_t room) {
    const opencl_device *list;
    if (edgert_opencl_list(&list) == 0) {
        snprintf(failure, room, "%s. Install the GPU's driver, or use the CPU.%s",
                 driver_count ? "OpenCL is installed, but finds no platform with a device that this user may open"
                              : "There is no OpenCL driver: neither libOpenCL.so nor libmali.so could be loaded",
                 edgert_opencl_hidden_gpu());
        return NULL;
    }
    if (edgert_opencl_forked()) {
        snprintf(failure, room, OPENCL_FORKED);
        return NULL;
    }
    if (!wanted || !*wanted) return list;
    bool by_number = wanted[strspn(wanted, "0123456789")] == '\0';
    for (uint32_t number = 0; number < device_count; number++)
        if (by_number ? strtoul(wanted, NULL, 10) == number : strcasestr(list[number].name, wanted) != NULL)
            return &list[number];
    size_t used = (size_t)snprintf(failure, room, "There is no OpenCL device '%.128s'. Choose from", wanted);
    for (uint32_t number = 0; number < device_count && used < room; number++)
        used += (size_t)snprintf(failure + used, room - used, " %u (%s)%c", number, list[number].name,
                                 number + 1 < device_count ? ',' : '.');
    if (used < room) snprintf(failure + used, room - used, "%s", edgert_opencl_hidden_gpu());
    return NULL;
}
