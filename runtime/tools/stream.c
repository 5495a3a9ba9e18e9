#include "stream.h"

#include <math.h>

#include "console.h"

static const struct {
    const char *name;
    edgert_format format;
    size_t pixel_size; /* in the first plane */
} COLORS[] = {{"yuvj420", EDGERT_YUV420, 1}, {"yuv420", EDGERT_YUV420, 1}, {"nv12", EDGERT_NV12, 1},
              {"yuyv", EDGERT_YUYV, 2},      {"rgb", EDGERT_RGB, 3},       {"bgr", EDGERT_BGR, 3},
              {"grey", EDGERT_GREY, 1}};

static edgert_frame describe_frame(const char *size, const stream_settings *settings) {
    edgert_frame frame = {.rotation = settings->rotation};
    char rest;
    if (sscanf(size, "%5ux%5u%c", &frame.width, &frame.height, &rest) != 2 ||
        frame.width - 1 >= EDGERT_MAX_FRAME_SIDE || frame.height - 1 >= EDGERT_MAX_FRAME_SIDE)
        quit(2, "--frames takes a size such as 640x480, with sides up to %d, not '%s'.", EDGERT_MAX_FRAME_SIDE, size);
    size_t color = 0;
    while (strcmp(COLORS[color].name, settings->color) != 0)
        if (++color == sizeof COLORS / sizeof *COLORS)
            quit(2, "There is no --color '%s'. See --help.", settings->color);
    frame.format = COLORS[color].format;
    frame.full_range = color == 0;
    size_t width = frame.width + (frame.format == EDGERT_YUYV && frame.width % 2);
    uint64_t stride = settings->stride ? settings->stride : width * COLORS[color].pixel_size,
             length = stride * frame.height;
    if (frame.format == EDGERT_YUV420 || frame.format == EDGERT_NV12)
        length += (stride + 1) / 2 * 2 * ((frame.height + 1) / 2);
    if (length > INT32_MAX) quit(2, "A frame of %s is larger than 2 GiB.", size);
    frame.planes[0] = (edgert_plane){NULL, (size_t)stride, (size_t)length};
    return frame;
}

static void print_numbers(const char *key, const float *values, size_t count) {
    printf("\"%s\": [", key);
    for (size_t at = 0; at < count; at++)
        printf(isfinite(values[at]) ? "%s%.7g" : "%snull", at ? ", " : "", (double)values[at]);
    printf("]");
}

static void print_classes(const edgert_prediction *best, size_t count) {
    printf("\"classes\": [");
    for (size_t at = 0; at < count; at++) {
        printf("%s{\"index\": %u, ", at ? ", " : "", best[at].index);
        if (best[at].label) print_text("label", best[at].label);
        printf("\"score\": %.7g}", (double)best[at].score);
    }
    printf("]");
}

static void print_detections(const edgert_detection *found, size_t count, bool faces) {
    printf("\"detections\": [");
    for (size_t at = 0; at < count; at++) {
        printf("%s{\"score\": %.7g, ", at ? ", " : "", (double)found[at].score);
        if (found[at].label) print_text("label", found[at].label);
        print_numbers("box", found[at].box, 4);
        printf(", ");
        if (faces) print_numbers("landmarks", found[at].landmarks, 10);
        else printf("\"index\": %u", found[at].index);
        printf("}");
    }
    printf("]");
}

void answer_frames(edgert_model *model, const char *size, const stream_settings *settings) {
    const edgert_task *task = &edgert_describe(model)->task;
    edgert_frame frame = describe_frame(size, settings);
    size_t length = frame.planes[0].length, count = 0, got;
    size_t room = task->kind == EDGERT_EMBED    ? task->size
                  : settings->top               ? settings->top
                  : task->kind == EDGERT_DETECT ? 100
                                                : 5;
    void *bytes = allocate(length, 1), *answer = allocate(room, sizeof(edgert_detection));
    frame.planes[0].data = bytes;
    if (task->kind == EDGERT_NO_TASK) quit(1, "The bundle has no task, or is of format 1. Compile it with `--task`.");
    for (unsigned long long number = 0; (got = fread(bytes, 1, length, stdin)) == length; number++) {
        edgert_error error;
        uint64_t start = now();
        edgert_status status = task->kind == EDGERT_EMBED ? edgert_embed(model, &frame, NULL, answer, NULL, &error)
                               : task->kind == EDGERT_DETECT
                                   ? edgert_detect(model, &frame, &settings->detection, answer, room, &count, &error)
                                   : edgert_classify(model, &frame, answer, room, &count, &error);
        if (status != EDGERT_OK) quit(1, "%s", error.message);
        printf("{\"frame\": %llu, \"nanoseconds\": %llu, ", number, (unsigned long long)(now() - start));
        if (task->kind == EDGERT_EMBED) print_numbers("embedding", answer, room);
        else if (task->kind == EDGERT_DETECT) print_detections(answer, count, task->faces);
        else print_classes(answer, count);
        if (printf("}\n") < 0 || fflush(stdout) != 0) quit(1, "The answer cannot be written.");
    }
    if (got || ferror(stdin))
        quit(1, "The last frame is too short: it has %zu of %zu bytes. Check --frames, --color and --stride.", got,
             length);
    free(bytes);
    free(answer);
}
