/* One inference: point the plan at the caller's arrays, and run its steps. */
#include "run.h"

#include "counts.h"
#include "error.h"

static edgert_status check_arrays(const edgert_model *model, const void *const *arrays, uint32_t first, uint32_t count,
                                  edgert_error *error) {
    for (uint32_t number = 0; number < count; number++) {
        const edgert_tensor *tensor = &model->tensors[first + number];
        if (!arrays || !arrays[number] || (uintptr_t)arrays[number] % model->element_sizes[first + number] != 0)
            return edgert_fail(error, EDGERT_BAD_ARGUMENT, "The array for '%s' is NULL, or not aligned for %s.",
                               tensor->name, tensor->dtype);
    }
    return EDGERT_OK;
}

static const void *locate(const request *call, plan_argument argument) {
    if (argument.space == SPACE_OUTPUT) return call->outputs[argument.position];
    if (argument.space == SPACE_PIXELS) return call->pixels;
    return call->inputs ? call->inputs[argument.position] : NULL;
}

edgert_status edgert_run_steps(edgert_model *model, const request *call, uint32_t first, uint32_t end,
                               edgert_error *error) {
    const plan *layout = &model->layout;
    if (first == end) return EDGERT_OK;
    const plan_step *steps = layout->steps, *last = &steps[end - 1];
    for (uint32_t at = 0; at < model->caller_argument_count; at++) {
        uint32_t number = model->caller_arguments[at];
        if (number >= steps[first].first_argument && number < last->first_argument + last->argument_count)
            model->arguments[number] = (void *)locate(call, layout->arguments[number]);
    }
    model->status = 0;
    for (uint32_t next = first; first < end; first = next) {
        bool on_cpu = steps[first].kind == KIND_CPU;
        while (next < end && (steps[next].kind == KIND_CPU) == on_cpu) next++;
        backend *runner = on_cpu ? model->cpu : model->gpu;
        TRY(runner->functions->run(runner, (step_range){first, next, call->pixels != NULL, call->nanoseconds}, error));
    }
    if (model->status == 0) return EDGERT_OK;
    uint32_t fault = (uint32_t)model->status - 1;
    if (fault >= layout->header.fault_count) return edgert_damaged(error, "a kernel reports an unknown fault");
    return edgert_fail(error, EDGERT_BAD_ARGUMENT, "%s", layout->strings + layout->faults[fault]);
}

edgert_status edgert_run_entry(edgert_model *model, plan_entry entry, const request *call, edgert_error *error) {
    TRY(edgert_run_steps(model, call, entry.first_step, entry.first_step + entry.step_count, error));
    TRY(edgert_check_counts(model, error));
    for (uint32_t output = 0; call->shapes && output < model->info.output_count; output++)
        edgert_true_shape(model, output, call->shapes + output * EDGERT_MAX_RANK);
    return EDGERT_OK;
}

static edgert_status execute(edgert_model *model, const request *call, edgert_error *error) {
    const edgert_info *info = &model->info;
    if (call->pixels && info->pixel_width == 0)
        return edgert_fail(error, EDGERT_BAD_ARGUMENT,
                           "This bundle has no preprocessing, so it takes no pictures. Compile it with `--task`, "
                           "`--mean` and `--std`, or pass it tensors.");
    if (!call->pixels) TRY(check_arrays(model, call->inputs, 0, info->input_count, error));
    TRY(check_arrays(model, (const void *const *)call->outputs, info->input_count, info->output_count, error));
    return edgert_run_entry(model, model->layout.run, call, error);
}

static edgert_status serve(edgert_model *model, request call, edgert_error *error) {
    if (!model) return edgert_fail(error, EDGERT_BAD_ARGUMENT, "`model` must not be NULL.");
    edgert_gate_enter(&model->entrance);
    edgert_status status = execute(model, &call, error);
    edgert_gate_leave(&model->entrance);
    return status;
}

edgert_status edgert_run(edgert_model *model, const void *const *inputs, void *const *outputs, edgert_error *error) {
    return serve(model, (request){.inputs = inputs, .outputs = outputs}, error);
}

edgert_status edgert_run_pixels(edgert_model *model, const void *rgb, void *const *outputs, edgert_error *error) {
    if (!rgb) return edgert_fail(error, EDGERT_BAD_ARGUMENT, "`rgb` must not be NULL.");
    return serve(model, (request){.pixels = rgb, .outputs = outputs}, error);
}

edgert_status edgert_run_counted(edgert_model *model, const void *const *inputs, const void *rgb, void *const *outputs,
                                 uint32_t *shapes, edgert_error *error) {
    if (!shapes || (inputs && rgb))
        return edgert_fail(error, EDGERT_BAD_ARGUMENT, "Give `shapes`, and only one of `inputs` and `rgb`.");
    return serve(model, (request){.inputs = inputs, .pixels = rgb, .outputs = outputs, .shapes = shapes}, error);
}

edgert_status edgert_profile(edgert_model *model, const void *const *inputs, void *const *outputs,
                             uint64_t *nanoseconds, edgert_error *error) {
    if (!nanoseconds) return edgert_fail(error, EDGERT_BAD_ARGUMENT, "`nanoseconds` must not be NULL.");
    return serve(model, (request){.inputs = inputs, .outputs = outputs, .nanoseconds = nanoseconds}, error);
}
