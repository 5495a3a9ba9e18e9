/* Uses the C API from many threads, wrongly, and with each request to the system refused in turn. The linker sends the
 * library's requests through the wrappers here. The arguments are a toy bundle, and one for each task. */
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "model.h"

enum { VALUES = 48 * 16 };

static atomic_long requests, refuse_request, mapped_bytes;

static bool refused(void) {
    if (++requests != refuse_request) return false;
    errno = ENOMEM;
    return true;
}

#define WRAP(type, name, failure, parameters, arguments) \
    type __real_##name parameters; \
    type __wrap_##name parameters { return refused() ? failure : __real_##name arguments; }

// clang-format off
WRAP(void *, malloc, NULL, (size_t size), (size))
WRAP(void *, calloc, NULL, (size_t count, size_t size), (count, size))
WRAP(void *, dlopen, NULL, (const char *path, int flags), (path, flags))
WRAP(int, memfd_create, -1, (const char *name, unsigned flags), (name, flags))
WRAP(ssize_t, pread, -1, (int file, void *bytes, size_t size, off_t offset), (file, bytes, size, offset))
WRAP(ssize_t, write, -1, (int file, const void *bytes, size_t size), (file, bytes, size))
WRAP(int, pthread_create, EAGAIN, (pthread_t *thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
     (thread, how, run, argument))
// clang-format on

void *__real_mmap(void *, size_t, int, int, int, off_t);
void *__wrap_mmap(void *address, size_t size, int protection, int flags, int file, off_t offset) {
    if (refused()) return MAP_FAILED;
    mapped_bytes += (long)size;
    return __real_mmap(address, size, protection, flags, file, offset);
}

int __real_munmap(void *, size_t);
int __wrap_munmap(void *address, size_t size) {
    mapped_bytes -= (long)size;
    return __real_munmap(address, size);
}

static int next_descriptor(void) {
    int descriptor = dup(2);
    close(descriptor);
    return descriptor;
}

static edgert_model *open_with_sample(const char *path) {
    edgert_model *model;
    assert(edgert_open(path, &(edgert_options){.threads = 3, .keep_sample = true}, &model, NULL) == EDGERT_OK);
    return model;
}

static void *run_once(void *model) {
    const edgert_info *info = edgert_describe(model);
    float result[VALUES], expected[VALUES];
    memcpy(expected, info->outputs[0].sample, sizeof expected);
    assert(edgert_run(model, &info->inputs[0].sample, (void *[]){result}, NULL) == EDGERT_OK);
    assert(memcmp(result, expected, sizeof result) == 0);
    return NULL;
}

static void refuse_each_request(const char *path) {
    int descriptor = next_descriptor();
    for (refuse_request = 1;; refuse_request++) {
        requests = 0;
        edgert_error error = {0};
        edgert_model *model;
        edgert_status status = edgert_open(path, &(edgert_options){.threads = 3}, &model, &error);
        assert((status == EDGERT_OK) == (model != NULL));
        if (status == EDGERT_OK) status = edgert_verify(path, &error);
        edgert_close(model);
        assert(mapped_bytes == 0 && next_descriptor() == descriptor);
        if (requests < refuse_request) {
            assert(status == EDGERT_OK);
            break;
        }
        assert(status == error.status && (status == EDGERT_NO_RESOURCES || status == EDGERT_UNREADABLE));
        assert(strncmp(error.message, path, strlen(path)) == 0);
    }
    printf("%ld requests refused\n", refuse_request - 1);
    refuse_request = 0;
}

static void a_run_asks_for_nothing(const char *path) {
    edgert_model *model = open_with_sample(path);
    requests = 0;
    run_once(model);
    assert(requests == 0);
    edgert_close(model);
}

static void wrong_arguments(const char *path) {
    edgert_model *model;
    float values[VALUES + 1] = {0};
    const void *inputs[] = {values}, *misaligned[] = {(char *)values + 1}, *none[] = {NULL};
    void *outputs[] = {values};
    assert(edgert_open(NULL, NULL, &model, NULL) == EDGERT_BAD_ARGUMENT && model == NULL);
    assert(edgert_open(path, NULL, NULL, NULL) == EDGERT_BAD_ARGUMENT);
    assert(edgert_open(path, &(edgert_options){.threads = 65}, &model, NULL) == EDGERT_BAD_ARGUMENT);
    assert(edgert_open(path, &(edgert_options){.device = 9}, &model, NULL) == EDGERT_BAD_ARGUMENT);
    assert(edgert_open(path, NULL, &model, NULL) == EDGERT_OK && edgert_describe(model)->inputs[0].sample == NULL);
    assert(edgert_run(NULL, inputs, outputs, NULL) == EDGERT_BAD_ARGUMENT);
    assert(edgert_run(model, NULL, outputs, NULL) == EDGERT_BAD_ARGUMENT);
    assert(edgert_run(model, none, outputs, NULL) == EDGERT_BAD_ARGUMENT);
    assert(edgert_run(model, misaligned, outputs, NULL) == EDGERT_BAD_ARGUMENT);
    assert(edgert_run(model, inputs, NULL, NULL) == EDGERT_BAD_ARGUMENT);
    assert(edgert_run_pixels(model, NULL, outputs, NULL) == EDGERT_BAD_ARGUMENT);
    assert(edgert_profile(model, inputs, outputs, NULL, NULL) == EDGERT_BAD_ARGUMENT);
    assert(edgert_check(model, NULL, NULL) == EDGERT_BAD_ARGUMENT);
    assert(edgert_verify(NULL, NULL) == EDGERT_BAD_ARGUMENT);
    edgert_close(model);
    edgert_close(NULL);
}

static edgert_status answer_frame(edgert_model *model, const edgert_frame *given, edgert_error *error) {
    static const float landmarks[] = {40, 50, 90, 55, 65, 80, 45, 100, 85, 105};
    edgert_prediction best[3];
    edgert_detection found[3];
    float vector[32];
    const char *flaw;
    size_t count;
    switch (edgert_describe(model)->task.kind) {
    case EDGERT_CLASSIFY: return edgert_classify(model, given, best, 3, &count, error);
    case EDGERT_DETECT:
        return edgert_detect(model, given, &(edgert_detect_options){.threshold = 0.1f}, found, 3, &count, error);
    default: return edgert_embed(model, given, landmarks, vector, &flaw, error);
    }
}

/* Each frame fills its allocation, so that a read beyond it is caught, and one byte less must be refused. */
static void *answer_frames(void *model) {
    for (edgert_format format = EDGERT_RGB; format <= EDGERT_YUYV; format++) {
        uint32_t width = 131 + 50 * format, height = 117 + format, pairs = (width + 1) / 2;
        size_t lengths[] = {3 * width * height,
                            3 * width * height,
                            width * height,
                            width * height + 2 * pairs * ((height + 1) / 2),
                            width * height + 2 * pairs * ((height + 1) / 2),
                            4 * pairs * height};
        uint8_t *bytes = __real_malloc(lengths[format]);
        for (size_t at = 0; at < lengths[format]; at++) bytes[at] = (uint8_t)(at * at / 7);
        edgert_frame given = {format, width, height, format % 4 * 90, format % 2, {{bytes, 0, lengths[format]}}};
        edgert_error error;
        assert(answer_frame(model, &given, &error) == EDGERT_OK);
        given.planes[0].length--;
        assert(answer_frame(model, &given, &error) == EDGERT_BAD_ARGUMENT && strstr(error.message, "too short"));
        free(bytes);
    }
    return NULL;
}

static void tasks(const char *path) {
    edgert_model *model = open_with_sample(path);
    requests = 0;
    answer_frames(model);
    assert(requests == 0);
    pthread_t other;
    assert(pthread_create(&other, NULL, answer_frames, model) == 0);
    answer_frames(model);
    pthread_join(other, NULL);

    static const uint8_t levels[64];
    const edgert_frame wrong[] = {
        {EDGERT_GREY, 4, 4, 0, false, {{NULL, 0, 64}}},
        {9, 4, 4, 0, false, {{levels, 0, 64}}},
        {EDGERT_GREY, 0, 4, 0, false, {{levels, 0, 64}}},
        {EDGERT_GREY, 4, 4, 45, false, {{levels, 0, 64}}},
        {EDGERT_GREY, 4, 4, 0, false, {{levels, 3, 64}}},
        {EDGERT_GREY, 4, 4, 0, false, {{levels, SIZE_MAX / 3 + 1, 64}}},
        {EDGERT_NV12, 4, 4, 0, false, {{levels, 0, 16}, {levels, 0, 7}}},
    };
    for (size_t at = 0; at < sizeof wrong / sizeof *wrong; at++)
        assert(answer_frame(model, &wrong[at], NULL) == EDGERT_BAD_ARGUMENT);
    assert(answer_frame(model, NULL, NULL) == EDGERT_BAD_ARGUMENT);
    edgert_frame grey = {EDGERT_GREY, 4, 4, 0, false, {{levels, 0, 16}}};
    float values[32] = {0};
    assert(edgert_embed(model, &grey, values, values, NULL, NULL) == EDGERT_BAD_ARGUMENT); /* it must take the flaw */
    bool embeds = edgert_describe(model)->task.kind == EDGERT_EMBED;
    assert(edgert_embed(model, &grey, NULL, values, NULL, NULL) == (embeds ? EDGERT_OK : EDGERT_UNSUPPORTED));
    edgert_close(model);
}

static void *run_often(void *model) {
    for (int run = 0; run < 200; run++) run_once(model);
    return NULL;
}

static void *open_often(void *path) {
    for (int round = 0; round < 20; round++) {
        edgert_model *model = open_with_sample(path);
        run_once(model);
        edgert_close(model);
    }
    return NULL;
}

static void many_threads(char *path) {
    edgert_model *model = open_with_sample(path);
    pthread_t threads[6];
    for (int at = 0; at < 6; at++)
        assert(pthread_create(&threads[at], NULL, at < 4 ? run_often : open_often, at < 4 ? (void *)model : path) == 0);
    for (int at = 0; at < 6; at++) pthread_join(threads[at], NULL);
    edgert_close(model);
}

static atomic_bool gate_is_held, all_are_waiting;

/* Keeps two callers waiting at the gate until edgert_close has begun. */
static void *hold_gate(void *model) {
    gate *entrance = &((edgert_model *)model)->entrance;
    edgert_gate_enter(entrance);
    gate_is_held = true;
    while (entrance->callers < 3) usleep(100);
    all_are_waiting = true;
    usleep(20000);
    edgert_gate_leave(entrance);
    return NULL;
}

static void close_during_runs(const char *path) {
    edgert_model *model = open_with_sample(path);
    pthread_t threads[3];
    assert(pthread_create(&threads[0], NULL, hold_gate, model) == 0);
    while (!gate_is_held) usleep(100);
    for (int at = 1; at < 3; at++) assert(pthread_create(&threads[at], NULL, run_once, model) == 0);
    while (!all_are_waiting) usleep(100);
    edgert_close(model);
    for (int at = 0; at < 3; at++) pthread_join(threads[at], NULL);
}

int main(int count, char **arguments) {
    for (int at = 2; at < count; at++) tasks(arguments[at]);
    refuse_each_request(arguments[2]);
    refuse_each_request(arguments[1]);
    a_run_asks_for_nothing(arguments[1]);
    wrong_arguments(arguments[1]);
    many_threads(arguments[1]);
    close_during_runs(arguments[1]);
    return 0;
}
