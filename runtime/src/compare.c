/* Runs the sample one step at a time on the CPU and on the GPU, to find where they part. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "opencl_backend.h"
#include "run.h"
#include "sample.h"

typedef struct side {
    edgert_model *model;
    request sample;
    void **arrays; /* the inputs, then the outputs */
} side;

typedef struct comparison {
    side cpu, gpu;
    pages *results;    /* what each of the CPU's steps left */
    uint32_t *suspect; /* for each buffer on the device, the first step behind it that could not be compared */
    uint32_t unproved; /* the same, for all that has been downloaded */
    uint32_t blank;    /* the first of those steps that wrote only zeros, as a failing Mali does */
    uint32_t last_launch;
    pages fetched;
    edgert_comparison report;
} comparison;

#define NONE UINT32_MAX

static edgert_status open_side(side *opened, const char *path, edgert_options options, edgert_device device,
                               edgert_error *error) {
    options.device = device;
    options.skip_check = options.keep_sample = true;
    TRY(edgert_open(path, &options, &opened->model, error));
    const edgert_info *info = &opened->model->info;
    void **arrays = opened->arrays = calloc(info->input_count + info->output_count, sizeof *arrays);
    if (!arrays) return edgert_out_of_memory(error, "the sample's arrays", sizeof *arrays);
    opened->sample = (request){.inputs = (const void *const *)arrays, .outputs = arrays + info->input_count};
    for (uint32_t input = 0; input < info->input_count; input++) arrays[input] = (void *)info->inputs[input].sample;
    for (uint32_t output = 0; output < info->output_count; output++)
        if (!(arrays[info->input_count + output] = malloc(info->outputs[output].size + 1)))
            return edgert_out_of_memory(error, "the sample's outputs", info->outputs[output].size);
    return EDGERT_OK;
}

static void close_side(side *unwanted) {
    for (uint32_t output = 0; unwanted->arrays && output < unwanted->model->info.output_count; output++)
        free(unwanted->sample.outputs[output]);
    free(unwanted->arrays);
    edgert_close(unwanted->model);
}

static edgert_status make_room_for_result(const plan *layout, const plan_step *step, pages *room, edgert_error *error) {
    edgert_pages_free(room);
    uint32_t size = layout->arguments[step->first_argument + step->result.argument].size;
    return edgert_pages_allocate(room, size, "a step's result", error);
}

static edgert_status record_cpu(comparison *state, edgert_error *error) {
    edgert_model *model = state->cpu.model;
    for (uint32_t number = 0; number < model->info.step_count; number++) {
        const plan_step *step = &model->layout.steps[number];
        pages *result = &state->results[number];
        TRY(edgert_run_steps(model, &state->cpu.sample, number, number + 1, error));
        if (step->result.pixels == 0) continue;
        TRY(make_room_for_result(&model->layout, step, result, error));
        memcpy(result->bytes, model->arguments[step->first_argument + step->result.argument], result->size);
    }
    return EDGERT_OK;
}

static uint32_t find_twin(const plan *layout, plan_result wanted) {
    for (uint32_t number = 0; wanted.pixels && number < layout->header.step_count; number++) {
        plan_result result = layout->steps[number].result;
        if (result.node == wanted.node && result.pixels == wanted.pixels && result.channels == wanted.channels)
            return number;
    }
    return NONE;
}

/* As a share of the largest value that the CPU computed. */
static double difference(const void *cpu, plan_result expected, const void *gpu, plan_result actual) {
    const dtype *cpu_type = edgert_dtype_find(expected.element_size == 2 ? "float16" : "float32");
    const dtype *gpu_type = edgert_dtype_find(actual.element_size == 2 ? "float16" : "float32");
    double gap = 0, scale = 0;
    for (size_t pixel = 0; pixel < expected.pixels; pixel++)
        for (size_t channel = 0; channel < expected.channels; channel++) {
            double wanted = edgert_dtype_value(cpu_type, cpu, pixel * expected.pitch + channel);
            gap = larger(gap, edgert_gap(wanted, edgert_dtype_value(gpu_type, gpu, pixel * actual.pitch + channel)));
            scale = larger(scale, magnitude(wanted));
        }
    return gap / (scale > 0 ? scale : 1);
}

/* A launch writes its first argument, which inherits the doubt about all that it read. */
static uint32_t *inherit_doubt(comparison *state, uint32_t number) {
    const plan *layout = &state->gpu.model->layout;
    const plan_argument *arguments = layout->arguments + layout->steps[number].first_argument;
    uint32_t *doubt = &state->suspect[arguments[0].position];
    *doubt = number;
    for (uint32_t at = 1; at < layout->steps[number].argument_count; at++)
        if (arguments[at].space == SPACE_DEVICE && state->suspect[arguments[at].position] < *doubt)
            *doubt = state->suspect[arguments[at].position];
    return doubt;
}

static bool is_blank(pages result) {
    return result.bytes[0] == 0 && memcmp(result.bytes, result.bytes + 1, result.size) == 0;
}

/* A wrong result came of the steps from `earliest` to `latest`, which the CPU computes in one. */
static edgert_status blame(const comparison *state, uint32_t earliest, uint32_t latest, double gap,
                           edgert_error *error) {
    const edgert_info *info = &state->gpu.model->info;
    if (state->blank >= earliest && state->blank <= latest)
        return edgert_fail(error, EDGERT_WRONG_RESULT,
                           "Step %u (%.80s) on %s is the first that differs from the CPU: it wrote only zeros.",
                           state->blank, info->steps[state->blank].name, info->device_name);
    edgert_fail(error, EDGERT_WRONG_RESULT,
                "Step %u (%.80s) on %s is the first that differs from the CPU, by %.3g of the largest value.", latest,
                info->steps[latest].name, info->device_name, gap);
    if (earliest != latest)
        edgert_append(error,
                      " The CPU keeps no result of the steps that lead to it, so the fault may lie as far back as "
                      "step %u (%.80s).",
                      earliest, info->steps[earliest].name);
    return EDGERT_WRONG_RESULT;
}

static edgert_status compare_step(comparison *state, uint32_t number, edgert_error *error) {
    edgert_model *model = state->gpu.model;
    const plan *cpu = &state->cpu.model->layout;
    const plan_step *step = &model->layout.steps[number];
    TRY(edgert_run_steps(model, &state->gpu.sample, number, number + 1, error));
    if (step->flags & STEP_FROM_PIXELS) return EDGERT_OK;
    if (step->kind == KIND_UPLOAD || step->kind == KIND_DOWNLOAD) {
        uint32_t *doubt = &state->suspect[model->layout.arguments[step->first_argument + 1].position];
        if (step->kind == KIND_UPLOAD) *doubt = NONE;
        if (*doubt < state->unproved) state->unproved = *doubt;
    }
    if (step->kind != KIND_LAUNCH) return EDGERT_OK;
    state->last_launch = number;
    TRY(make_room_for_result(&model->layout, step, &state->fetched, error));
    TRY(edgert_opencl_fetch(model->gpu, number, state->fetched.bytes, error));
    if (state->blank == NONE && is_blank(state->fetched)) state->blank = number;
    uint32_t *doubt = inherit_doubt(state, number), twin = find_twin(cpu, step->result);
    if (twin == NONE) return EDGERT_OK;

    double gap = difference(state->results[twin].bytes, cpu->steps[twin].result, state->fetched.bytes, step->result);
    if (gap > (double)model->layout.header.tolerance + (double)cpu->header.tolerance)
        return blame(state, *doubt, number, gap, error);
    if (state->blank >= *doubt) state->blank = NONE; /* those zeros were right */
    *doubt = NONE;
    state->report.steps++;
    if (gap > state->report.difference) state->report.difference = gap;
    return EDGERT_OK;
}

/* Nothing but the outputs shows what the last steps computed. */
static edgert_status compare_outputs(const comparison *state, edgert_error *error) {
    double gap = HUGE_VAL;
    edgert_status status = edgert_check(state->gpu.model, &gap, error);
    if (status != EDGERT_WRONG_RESULT || state->unproved == NONE) return status;
    return blame(state, state->unproved, state->last_launch, gap, error);
}

static edgert_status compare(comparison *state, const char *path, edgert_options options, edgert_error *error) {
    TRY(open_side(&state->cpu, path, options, EDGERT_DEVICE_CPU, error));
    TRY(edgert_check(state->cpu.model, NULL, error));
    TRY(open_side(&state->gpu, path, options, EDGERT_DEVICE_OPENCL, error));
    const plan_header *header = &state->gpu.model->layout.header;
    state->results = calloc(state->cpu.model->info.step_count + 1, sizeof *state->results);
    state->suspect = calloc(header->argument_count + 1, sizeof *state->suspect);
    if (!state->results || !state->suspect) return edgert_out_of_memory(error, "the comparison", sizeof *state);
    TRY(record_cpu(state, error));
    for (uint32_t number = 0; number < state->gpu.model->info.step_count; number++)
        TRY(compare_step(state, number, error));
    return compare_outputs(state, error);
}

edgert_status edgert_compare(const char *path, const edgert_options *options, edgert_comparison *report,
                             edgert_error *error) {
    comparison state = {.unproved = NONE, .blank = NONE};
    edgert_status status = compare(&state, path, options ? *options : (edgert_options){0}, error);
    if (report) *report = state.report;
    for (uint32_t number = 0; state.results && number < state.cpu.model->info.step_count; number++)
        edgert_pages_free(&state.results[number]);
    edgert_pages_free(&state.fetched);
    free(state.results);
    free(state.suspect);
    close_side(&state.cpu);
    close_side(&state.gpu);
    return status;
}
