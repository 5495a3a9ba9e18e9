/* Runs a bundle's sample and compares the result. `edgert smoke`, `bench` and `tune` measure through its JSON, so a
 * board needs nothing else. It uses only the public header. */
#include <edgert.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "console.h"
#include "stream.h"

static const char USAGE[] =
    "usage: edgert-run [OPTION]... BUNDLE\n"
    "       edgert-run --frames WIDTHxHEIGHT [OPTION]... BUNDLE < FRAMES\n"
    "       edgert-run --host\n"
    "Runs a bundle's samples and compares the results with the source model's.\n"
    "With --frames, it prints the task's answer for each raw frame on standard input, as a line of JSON.\n\n"
    "  --threads N     default: one for each usable core\n"
    "  --device NAME   auto, cpu, opencl, or opencl:NAME for one of several\n"
    "  --target NAME   default: the bundle's best target for this CPU\n"
    "  --runs N        then time at least N runs\n"
    "  --seconds S     and for at least S seconds\n"
    "  --profile       time each step too\n"
    "  --input FILE    after the sample, run these raw inputs, stored end to end\n"
    "  --pixels FILE   or these raw RGB bytes\n"
    "  --output FILE   write the last run's raw outputs, end to end\n"
    "  --compare       instead, run step by step on the CPU and the GPU, and name the first that differs\n"
    "  --prefer        instead, record that `--device auto` is to mean this --device for this bundle\n"
    "  --devices       print the OpenCL devices, one on each line\n"
    "  --json          report as JSON\n"
    "  --host          print the --target to compile for, and the default thread count, as JSON\n\n"
    "With --frames:\n"
    "  --color NAME    yuvj420 (the default, as from rpicam-vid), yuv420, nv12, yuyv, rgb, bgr or grey\n"
    "  --stride N      bytes from one row to the next, if rows are padded\n"
    "  --rotate N      0, 90, 180 or 270: the clockwise turn that makes a frame upright\n"
    "  --top N         print at most N classes (default: 5) or detections (default: 100)\n"
    "  --threshold X   a detection's lowest score\n"
    "  --overlap X     above which the weaker of two boxes is dropped\n\n"
    "Exit status: 0 if the samples agree or all frames are answered, 1 if anything fails, 2 for wrong usage.\n";

/* Bounds the report's size when a run takes only microseconds. */
enum { MAX_TIMINGS = 2000000 };

typedef struct settings {
    edgert_options options;
    const char *bundle, *input, *pixels, *output;
    double runs, seconds;
    bool profile, json, compare, prefer;
    const char *frames;
    stream_settings stream;
} settings;

typedef struct session {
    edgert_model *model;
    const edgert_info *info;
    const void **inputs;
    void **outputs;
    uint8_t *given; /* the bytes of --input or --pixels */
    bool from_pixels;
} session;

typedef struct timings {
    size_t runs;
    uint64_t *totals, *steps;
    uint64_t checksum;
    bool repeatable;
} timings;

static double number(const char *text, const char *option, double limit) {
    char *end;
    double value = strtod(text, &end);
    if (end == text || *end || !(value >= 0 && value <= limit))
        quit(2, "--%s takes a number from 0 to %.0f, not '%s'.", option, limit, text);
    return value;
}

static edgert_device device(const char *name, const char **which) {
    *which = strncmp(name, "opencl:", 7) == 0 ? name + 7 : NULL;
    if (strcmp(name, "cpu") == 0) return EDGERT_DEVICE_CPU;
    if (strcmp(name, "opencl") == 0 || *which) return EDGERT_DEVICE_OPENCL;
    if (strcmp(name, "auto") != 0) quit(2, "--device takes auto, cpu or opencl, not '%s'.", name);
    return EDGERT_DEVICE_AUTO;
}

static _Noreturn void print_host(void) {
    const char *target = edgert_host_target();
    printf("{");
    print_text("target", target ? target : "");
    printf("\"threads\": %u}\n", edgert_default_threads());
    exit(0);
}

static _Noreturn void print_devices(void) {
    for (uint32_t number = 0; edgert_opencl_device(number); number++) puts(edgert_opencl_device(number));
    exit(0);
}

static _Noreturn void compare(const settings *chosen) {
    edgert_comparison report;
    edgert_error error;
    if (edgert_compare(chosen->bundle, &chosen->options, &report, &error) != EDGERT_OK) quit(1, "%s", error.message);
    printf(chosen->json ? "{\"steps\": %u, \"difference\": %g}\n" : "%u steps agree with the CPU's to %.1e\n",
           report.steps, report.difference);
    exit(0);
}

static _Noreturn void prefer(const settings *chosen) {
    edgert_error error;
    if (edgert_prefer(chosen->bundle, &chosen->options, &error) != EDGERT_OK) quit(1, "%s", error.message);
    exit(0);
}

static settings parse(int count, char **arguments) {
    static const struct option known[] = {
        {"threads", 1, NULL, 't'},
        {"device", 1, NULL, 'd'},
        {"target", 1, NULL, 'T'},
        {"runs", 1, NULL, 'r'},
        {"seconds", 1, NULL, 's'},
        {"profile", 0, NULL, 'p'},
        {"input", 1, NULL, 'i'},
        {"pixels", 1, NULL, 'x'},
        {"output", 1, NULL, 'o'},
        {"json", 0, NULL, 'j'},
        {"compare", 0, NULL, 'c'},
        {"prefer", 0, NULL, 'P'},
        {"devices", 0, NULL, 'D'},
        {"host", 0, NULL, 'H'},
        {"help", 0, NULL, 'h'},
        {"frames", 1, NULL, 'f'},
        {"color", 1, NULL, 'C'},
        {"stride", 1, NULL, 'S'},
        {"rotate", 1, NULL, 'R'},
        {"top", 1, NULL, 'k'},
        {"threshold", 1, NULL, 'l'},
        {"overlap", 1, NULL, 'O'},
        {0},
    };
    settings chosen = {.stream = {.color = "yuvj420"}};
    for (int option; (option = getopt_long(count, arguments, "h", known, NULL)) != -1;) {
        switch (option) {
        case 't': chosen.options.threads = (uint32_t)number(optarg, "threads", EDGERT_MAX_THREADS); break;
        case 'd': chosen.options.device = device(optarg, &chosen.options.opencl_device); break;
        case 'T': chosen.options.target = optarg; break;
        case 'r': chosen.runs = number(optarg, "runs", MAX_TIMINGS); break;
        case 's': chosen.seconds = number(optarg, "seconds", 86400); break;
        case 'p': chosen.profile = true; break;
        case 'i': chosen.input = optarg; break;
        case 'x': chosen.pixels = optarg; break;
        case 'o': chosen.output = optarg; break;
        case 'j': chosen.json = true; break;
        case 'c': chosen.compare = true; break;
        case 'P': chosen.prefer = true; break;
        case 'f': chosen.frames = optarg; break;
        case 'C': chosen.stream.color = optarg; break;
        case 'S': chosen.stream.stride = (size_t)number(optarg, "stride", 4 * EDGERT_MAX_FRAME_SIDE); break;
        case 'R': chosen.stream.rotation = (uint32_t)number(optarg, "rotate", 270); break;
        case 'k': chosen.stream.top = (size_t)number(optarg, "top", 100000); break;
        case 'l': chosen.stream.detection.threshold = (float)number(optarg, "threshold", 1); break;
        case 'O': chosen.stream.detection.overlap = (float)number(optarg, "overlap", 1); break;
        case 'D': print_devices();
        case 'H': print_host();
        case 'h': fputs(USAGE, stdout); exit(0);
        default: quit(2, "%s", USAGE);
        }
    }
    if (optind != count - 1) quit(2, "%s", USAGE);
    if (chosen.pixels && (chosen.input || chosen.profile)) quit(2, "--pixels goes with neither --input nor --profile.");
    chosen.bundle = arguments[optind];
    chosen.options.keep_sample = !chosen.frames;
    return chosen;
}

/* Each input is given a multiple of 8 bytes, which aligns the next. */
static void read_inputs(session *open, const char *path) {
    const edgert_info *info = open->info;
    size_t pixels_size = (size_t)info->pixel_height * info->pixel_width * 3, room = pixels_size, at = 0;
    for (uint32_t input = 0; input < info->input_count; input++) room += info->inputs[input].size + 8;
    open->given = allocate(room, 1);
    FILE *file = fopen(path, "rb");
    if (!file) quit(1, "%s cannot be read.", path);
    for (uint32_t input = 0; input < (open->from_pixels ? 1 : info->input_count); input++) {
        size_t size = open->from_pixels ? pixels_size : info->inputs[input].size;
        if (fread(open->given + at, 1, size, file) != size) quit(1, "%s is shorter than the model's input.", path);
        open->inputs[input] = open->given + at;
        at += (size + 7) / 8 * 8;
    }
    if (fgetc(file) != EOF) quit(1, "%s is longer than the model's input.", path);
    fclose(file);
}

static void write_outputs(const session *open, const char *path) {
    FILE *file = fopen(path, "wb");
    for (uint32_t output = 0; file && output < open->info->output_count; output++)
        fwrite(open->outputs[output], 1, open->info->outputs[output].size, file);
    if (!file || ferror(file) || fclose(file) != 0) quit(1, "%s cannot be written.", path);
}

/* FNV-1a: enough to tell whether two runs gave the same bits. */
static uint64_t checksum_outputs(const session *open) {
    uint64_t hash = 0xCBF29CE484222325u;
    for (uint32_t output = 0; output < open->info->output_count; output++)
        for (size_t at = 0; at < open->info->outputs[output].size; at++)
            hash = (hash ^ ((const uint8_t *)open->outputs[output])[at]) * 0x100000001B3u;
    return hash;
}

static timings measure(const session *open, const settings *chosen) {
    size_t steps = chosen->profile ? open->info->step_count : 0, limit = MAX_TIMINGS / (steps + 1);
    timings result = {.totals = allocate(limit, sizeof(uint64_t)), .steps = allocate(limit * steps, sizeof(uint64_t))};
    double elapsed = 0;
    do {
        edgert_error error;
        uint64_t start = now(), *step_times = result.steps + result.runs * steps;
        edgert_status status = open->from_pixels ? edgert_run_pixels(open->model, open->given, open->outputs, &error)
                               : chosen->profile
                                   ? edgert_profile(open->model, open->inputs, open->outputs, step_times, &error)
                                   : edgert_run(open->model, open->inputs, open->outputs, &error);
        result.totals[result.runs] = now() - start;
        if (status != EDGERT_OK) quit(1, "%s", error.message);
        if (result.runs == 0) result.checksum = checksum_outputs(open);
        elapsed += (double)result.totals[result.runs++] * 1e-9;
    } while (result.runs < limit && ((double)result.runs < chosen->runs || elapsed < chosen->seconds));
    result.repeatable = checksum_outputs(open) == result.checksum;
    return result;
}

static long resident_bytes(void) {
    long kilobytes = 0;
    FILE *file = fopen("/proc/self/status", "r");
    for (char line[256]; file && fgets(line, sizeof line, file);) sscanf(line, "VmRSS: %ld", &kilobytes);
    if (file) fclose(file);
    return kilobytes * 1024;
}

static void print_times(const uint64_t *times, size_t count, size_t stride) {
    printf("\"nanoseconds\": [");
    for (size_t at = 0; at < count; at++) printf("%s%llu", at ? "," : "", (unsigned long long)times[at * stride]);
    printf("]");
}

static void print_measurement(const edgert_info *info, const timings *result, bool profile) {
    print_text("target", info->target);
    print_text("device", info->device);
    print_text("device_name", info->device_name);
    print_text("device_reason", info->device_reason);
    printf("\"threads\": %u, \"weights_bytes\": %zu, \"arena_bytes\": %zu, \"scratch_bytes\": %zu, ", info->threads,
           info->weights_size, info->arena_size, info->scratch_size);
    printf("\"checksum\": \"%016llx\", \"repeatable\": %s, \"steps\": [", (unsigned long long)result->checksum,
           result->repeatable ? "true" : "false");
    for (uint32_t step = 0; step < info->step_count; step++) {
        printf("%s{", step ? ", " : "");
        print_text("name", info->steps[step].name);
        printf("\"multiply_adds\": %llu, \"generic\": %s, ", (unsigned long long)info->steps[step].multiply_adds,
               info->steps[step].generic ? "true" : "false");
        print_times(result->steps + (profile ? step : 0), profile ? result->runs : 0, info->step_count);
        printf("}");
    }
    printf("], ");
    print_times(result->totals, result->runs, 1);
}

static void print_summary(const edgert_info *info, const timings *result, const settings *chosen, double difference) {
    uint64_t total = 0;
    for (size_t run = 0; run < result->runs; run++) total += result->totals[run];
    for (uint32_t step = 0; chosen->profile && step < info->step_count; step++) {
        uint64_t sum = 0;
        for (size_t run = 0; run < result->runs; run++) sum += result->steps[run * info->step_count + step];
        printf("%10.3f ms  %s\n", (double)sum * 1e-6 / (double)result->runs, info->steps[step].name);
    }
    printf("%s: the sample agrees to %.1e (%s, %s, threads: %u); %.3f ms a run\n", chosen->bundle, difference,
           info->target, info->device, info->threads, (double)total * 1e-6 / (double)result->runs);
}

int main(int count, char **arguments) {
    settings chosen = parse(count, arguments);
    if (chosen.compare) compare(&chosen);
    if (chosen.prefer) prefer(&chosen);
    session open = {.from_pixels = chosen.pixels != NULL};
    edgert_error error;
    double difference;
    long memory = -resident_bytes();
    uint64_t start = now();
    if (edgert_open(chosen.bundle, &chosen.options, &open.model, &error) != EDGERT_OK) quit(1, "%s", error.message);
    uint64_t load_time = now() - start;
    memory += resident_bytes();
    if (edgert_describe(open.model)->fell_back)
        fprintf(stderr, "This runs on the CPU, because %s\n", edgert_describe(open.model)->device_reason);
    if (chosen.frames) {
        answer_frames(open.model, chosen.frames, &chosen.stream);
        edgert_close(open.model);
        return 0;
    }
    if (edgert_check(open.model, &difference, &error) != EDGERT_OK) quit(1, "%s", error.message);

    const edgert_info *info = open.info = edgert_describe(open.model);
    open.inputs = allocate(info->input_count, sizeof(void *));
    open.outputs = allocate(info->output_count, sizeof(void *));
    for (uint32_t input = 0; input < info->input_count; input++) open.inputs[input] = info->inputs[input].sample;
    for (uint32_t output = 0; output < info->output_count; output++)
        open.outputs[output] = allocate(info->outputs[output].size, 1);
    memory -= (long)info->sample_size; /* other programs do not keep the samples */
    if (chosen.input || chosen.pixels) read_inputs(&open, chosen.input ? chosen.input : chosen.pixels);

    timings result = measure(&open, &chosen);
    if (chosen.output) write_outputs(&open, chosen.output);
    if (chosen.json) {
        printf("{\"difference\": %g, \"load_nanoseconds\": %llu, \"resident_bytes\": %ld, ", difference,
               (unsigned long long)load_time, memory);
        print_measurement(info, &result, chosen.profile);
        printf("}\n");
    } else {
        print_summary(info, &result, &chosen, difference);
    }

    for (uint32_t output = 0; output < info->output_count; output++) free(open.outputs[output]);
    void *owned[] = {open.inputs, open.outputs, open.given, result.totals, result.steps};
    for (size_t at = 0; at < sizeof owned / sizeof *owned; at++) free(owned[at]);
    edgert_close(open.model);
    return fflush(stdout) == 0 ? 0 : 1;
}
