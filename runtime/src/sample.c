#include "sample.h"

#include <string.h>

#include "counts.h"
#include "error.h"
#include "matching.h"

double edgert_gap(double expected, double actual) {
    if (actual == expected || (isnan(actual) && isnan(expected))) return 0;
    return isnan(actual - expected) ? HUGE_VAL : fabs(actual - expected);
}

static const void *expected_value(const edgert_model *model, uint32_t sample, uint32_t tensor) {
    return model->samples[sample].bytes + model->layout.tensors[tensor].sample_offset;
}

static void unfold_pixels(const edgert_model *model, uint32_t number, uint8_t *pixels) {
    plan_sample sample = sample_of(&model->layout, number);
    size_t size = picture_size(&model->layout);
    memcpy(pixels, model->samples[number].bytes + sample.pixels_offset, sample.pixels_size);
    for (size_t done = sample.pixels_size; done < size; done *= 2)
        memcpy(pixels + done, pixels, done < size - done ? done : size - done);
}

static void store(const dtype *type, void *array, size_t index, double value) {
    if (type->kind == DTYPE_FLOAT) {
        ((float *)array)[index] = (float)value;
        return;
    }
    double lowest = type->kind == DTYPE_SIGNED ? -128 : 0;
    value = value > lowest + 255 ? lowest + 255 : larger(value, lowest);
    ((uint8_t *)array)[index] = (uint8_t)(int)(value + 0x1.8p52 - 0x1.8p52); /* rounds halves to even */
}

/* What the first kernel does to pixels, for each picture of the batch. task.c has checked that they suit the input. */
static void make_input(const edgert_model *model, uint32_t number, void *input) {
    const edgert_task *task = &model->info.task;
    const dtype *type = edgert_tensor_dtype(&model->layout, model->layout.tensors);
    plan_sample sample = sample_of(&model->layout, number);
    const uint8_t *levels = model->samples[number].bytes + sample.pixels_offset;
    size_t area = (size_t)task->width * task->height, channels = task->color == EDGERT_GREY ? 1 : 3, next = 0;
    for (size_t pixel = 0; pixel < area; pixel++) {
        double rgb[3];
        for (int at = 0; at < 3; at++, next = next + 1 < sample.pixels_size ? next + 1 : 0)
            rgb[at] = (levels[next] - task->mean[at]) / task->std[at];
        if (channels == 1) rgb[0] = 0.299 * rgb[0] + 0.587 * rgb[1] + 0.114 * rgb[2];
        for (size_t at = 0; at < channels; at++)
            store(type, input, task->channels_first ? at * area + pixel : pixel * channels + at,
                  rgb[task->color == EDGERT_BGR ? 2 - at : at]);
    }
    for (size_t one = area * channels * type->size, at = one; at < model->tensors[0].size; at += one)
        memcpy((uint8_t *)input + at, input, one);
}

edgert_status edgert_samples_read(edgert_model *model, bundle *source, bool keep, edgert_error *error) {
    const plan *layout = &model->layout;
    for (uint32_t number = 0; number < (keep ? layout->header.sample_count : 1); number++) {
        TRY(edgert_bundle_read(source, sample_of(layout, number).member, &model->samples[number], error));
        if (keep) model->info.sample_size += model->samples[number].size;
    }
    for (uint32_t number = 0; keep && number < tensor_count(layout); number++) {
        edgert_tensor *tensor = &model->tensors[number];
        if (tensor->counted) continue;
        if (layout->tensors[number].sample_offset != FROM_PIXELS) {
            tensor->sample = expected_value(model, 0, number);
            continue;
        }
        TRY(edgert_pages_allocate(&model->sample_input, tensor->size, "the sample's input", error));
        make_input(model, 0, model->sample_input.bytes);
        tensor->sample = model->sample_input.bytes;
        model->info.sample_size += tensor->size;
    }
    return EDGERT_OK;
}

void edgert_samples_free(edgert_model *model) {
    for (int number = 0; number < MAX_SAMPLES; number++) edgert_pages_free(&model->samples[number]);
    edgert_pages_free(&model->sample_input);
}

/* Format 1 states no scales. Its tolerance is a share of the largest value among the floats, or among the integers. */
static double format1_scale(const edgert_model *model, bool floats) {
    double scale = 0;
    for (uint32_t number = model->info.input_count; number < tensor_count(&model->layout); number++) {
        const dtype *type = edgert_dtype_find(model->tensors[number].dtype);
        for (size_t at = 0; (type->kind == DTYPE_FLOAT) == floats && at < model->tensors[number].size / type->size;
             at++)
            scale = larger(scale, magnitude(edgert_dtype_value(type, expected_value(model, 0, number), at)));
    }
    return scale > 0 ? scale : 1;
}

/* The largest gap in one output, as a share of the scale of the column where it lies. */
static double difference_of(const edgert_model *model, uint32_t sample, uint32_t output, const void *result,
                            const double format1_scales[2]) {
    const plan *layout = &model->layout;
    uint32_t tensor = model->info.input_count + output;
    const dtype *type = edgert_dtype_find(model->tensors[tensor].dtype);
    const void *expected = expected_value(model, sample, tensor);
    plan_columns shape = layout->columns ? layout->columns[output] : (plan_columns){0, 1, 1};
    size_t count = model->tensors[tensor].size / type->size;
    double worst = 0;
    for (size_t at = 0, column = 0; at < count; column = column + 1 < shape.columns ? column + 1 : 0) {
        double scale = layout->columns ? (double)layout->scales[shape.first_scale + column]
                                       : format1_scales[type->kind == DTYPE_FLOAT];
        for (uint32_t left = shape.run; left > 0 && at < count; left--, at++) {
            double gap = edgert_gap(edgert_dtype_value(type, expected, at), edgert_dtype_value(type, result, at));
            if (gap > worst * scale) worst = gap / scale;
        }
    }
    return worst;
}

static edgert_status judge(const edgert_model *model, uint32_t sample, const request *call, uint32_t output_count,
                           double *worst, edgert_error *error) {
    const edgert_info *info = &model->info;
    double tolerance = (double)model->layout.header.tolerance, format1_scales[2], largest = 0;
    for (int floats = 0; floats < 2 && !model->layout.columns; floats++)
        format1_scales[floats] = format1_scale(model, floats);
    const char *name = "";
    for (uint32_t output = 0; output < output_count; output++) {
        double difference = info->outputs[output].counted
                                ? edgert_set_difference(model, model->samples[sample].bytes, call, output)
                                : difference_of(model, sample, output, call->outputs[output], format1_scales);
        if (difference > largest) name = info->outputs[output].name;
        largest = larger(largest, difference);
    }
    *worst = larger(*worst, largest);
    if (largest <= tolerance) return EDGERT_OK;
    return edgert_fail(error, EDGERT_WRONG_RESULT,
                       "The %s code for %s gave a wrong result on the bundle's sample %u, run from %s: output '%s' is "
                       "off by %.3g of its scale, and %.3g is allowed. %s",
                       info->device, info->target, sample + 1, call->pixels ? "pixels" : "tensors", name, largest,
                       tolerance,
                       model->gpu ? "Use the CPU; `edgert smoke --compare` names the step that fails."
                                  : "Check the board's power and clock, and compile again; if it persists, this is a "
                                    "fault in edgert.");
}

static size_t aligned(size_t size) { return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

static edgert_status check_sample(edgert_model *model, uint32_t sample, bool from_pixels, double *worst,
                                  edgert_error *error) {
    const plan *layout = &model->layout;
    const edgert_info *info = &model->info;
    plan_entry entry = from_pixels && layout->task.output_count ? layout->task : layout->run;
    bool makes_input = !from_pixels && layout->tensors[0].sample_offset == FROM_PIXELS;
    size_t source_size = aligned(from_pixels ? picture_size(layout) : makes_input ? info->inputs[0].size : 0);
    size_t tables_size = aligned(tensor_count(layout) * sizeof(void *));
    uint64_t size = (uint64_t)tables_size + source_size;
    for (uint32_t number = 0; number < entry.output_count; number++) size += aligned(info->outputs[number].size);
    if (size > SIZE_MAX / 2) return edgert_out_of_memory(error, "the sample's outputs", SIZE_MAX);
    pages buffer;
    TRY(pages_for(layout)(&buffer, (size_t)size, "the sample's outputs", error));

    const void **inputs = (void *)buffer.bytes;
    void **results = (void **)buffer.bytes + info->input_count;
    uint8_t *source = buffer.bytes + tables_size, *next = source + source_size;
    if (from_pixels) unfold_pixels(model, sample, source);
    if (makes_input) make_input(model, sample, source);
    for (uint32_t number = 0; number < info->input_count && !from_pixels; number++)
        inputs[number] = makes_input ? source : expected_value(model, sample, number);
    /* All ones is NaN, so an output that no kernel writes cannot pass for a right one. */
    for (uint32_t number = 0; number < entry.output_count; next += aligned(info->outputs[number++].size))
        results[number] = memset(next, 0xFF, info->outputs[number].counted ? 0 : info->outputs[number].size);

    request call = {.inputs = from_pixels ? NULL : inputs, .pixels = from_pixels ? source : NULL, .outputs = results};
    edgert_gate_enter(&model->entrance);
    model->threshold = -INFINITY; /* a detector then decodes every box, so that none can hide near the threshold */
    edgert_status status = edgert_run_entry(model, entry, &call, error);
    if (status == EDGERT_OK) status = judge(model, sample, &call, entry.output_count, worst, error);
    edgert_gate_leave(&model->entrance); /* only now, because the counts are in the arena */
    edgert_pages_free(&buffer);
    return status;
}

edgert_status edgert_check_first_sample(edgert_model *model, edgert_error *error) {
    return check_sample(model, 0, sample_of(&model->layout, 0).pixels_size > 0, &(double){0}, error);
}

edgert_status edgert_check(edgert_model *model, double *difference, edgert_error *error) {
    if (!model || !model->samples[0].bytes)
        return edgert_fail(error, EDGERT_BAD_ARGUMENT, "Checking needs a model that was opened with keep_sample.");
    double unwanted, *worst = difference ? difference : &unwanted;
    *worst = 0;
    for (uint32_t sample = 0; sample < model->layout.header.sample_count; sample++) {
        TRY(check_sample(model, sample, false, worst, error));
        if (sample_of(&model->layout, sample).pixels_size) TRY(check_sample(model, sample, true, worst, error));
    }
    return EDGERT_OK;
}
