#include "task.h"

#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "run.h"

enum { MOST_RUNS = 2 /* of a detector, for one frame */ };

static size_t value_size(const edgert_task *task) {
    return sizeof(float) * (task->kind != EDGERT_DETECT ? 1 : task->faces ? FACE_ROW : OBJECT_ROW);
}

static bool is_sane(const edgert_task *task) {
    return (unsigned)task->kind <= EDGERT_DETECT && (unsigned)task->color <= EDGERT_GREY && edgert_can_fit(task) &&
           (task->kind == EDGERT_NO_TASK || task->size - 1 < MAX_TENSOR_SIZE / MOST_RUNS / sizeof(candidate_box));
}

/* Whether sample.c can make the input from pixels. */
static bool suits_input(const plan *layout, const edgert_task *task) {
    const dtype *type = edgert_tensor_dtype(layout, layout->tensors);
    uint64_t size = edgert_tensor_size(layout, layout->tensors);
    uint64_t one = (uint64_t)task->width * task->height * (task->color == EDGERT_GREY ? 1 : 3) * type->size;
    return type->size == (type->kind == DTYPE_FLOAT ? 4 : 1) && size > 0 && size % one == 0;
}

static bool suits_answers(const plan *layout, const edgert_task *task) {
    static const uint32_t COUNTS[] = {[EDGERT_CLASSIFY] = 1, [EDGERT_EMBED] = 2, [EDGERT_DETECT] = 2};
    uint32_t count = layout->header.answer_count;
    return count == COUNTS[task->kind] &&
           (count < 2 || edgert_tensor_size(layout, &layout->tensors[tensor_count(layout) - 1]) == 4);
}

static bool suits_masks(const plan *layout, const edgert_task *task) {
    if (task->mask_output == 0) return true;
    if (task->mask_output > layout->header.output_count) return false;
    const plan_tensor *masks = &layout->tensors[layout->header.input_count + task->mask_output - 1];
    return edgert_tensor_size(layout, masks) >= (uint64_t)task->size * task->width * task->height * sizeof(float);
}

/* The caller frees `member` in any case. */
static edgert_status read_task(const plan *layout, bundle *source, pages *member, edgert_task *task,
                               edgert_error *error) {
    const plan_header *header = &layout->header;
    bool makes_input = layout->tensors[0].sample_offset == FROM_PIXELS;
    if (header->task == 0)
        return header->answer_count || makes_input ? edgert_damaged(error, "its task is missing") : EDGERT_OK;
    TRY(edgert_bundle_read(source, header->task, member, error));
    const task_record *record = (const void *)member->bytes;
    if (member->size < sizeof *record) return edgert_damaged(error, "its task is cut short");
    *task = (edgert_task){
        .kind = (edgert_task_kind)record->kind,
        .threshold = record->threshold,
        .overlap = record->overlap,
        .label_count = record->label_count,
        .faces = record->faces,
        .mask_output = record->mask_output,
        .largest_face = record->largest_face,
        .width = header->pixel_width,
        .height = header->pixel_height,
        .crop_fraction = record->crop_fraction,
        .crop_is_default = record->fitting & FIT_CROP_IS_DEFAULT,
        .bicubic = record->fitting & FIT_BICUBIC,
        .letterbox = (edgert_letterbox)record->letterbox,
        .padding = (uint8_t)record->padding,
        .color = (edgert_format)record->color,
        .channels_first = record->channels_first,
    };
    memcpy(task->mean, record->mean, sizeof task->mean);
    memcpy(task->std, record->std, sizeof task->std);
    uint64_t values = 0;
    if (header->answer_count)
        values = edgert_tensor_size(layout, &layout->tensors[header->input_count + header->output_count]);
    task->size = (uint32_t)(values / value_size(task));
    uint32_t labels = 0;
    for (size_t at = sizeof *record; at < member->size; at++) labels += member->bytes[at] == 0;
    if (is_sane(task) && values % value_size(task) == 0 && suits_answers(layout, task) &&
        (!makes_input || suits_input(layout, task)) && labels == record->label_count && suits_masks(layout, task))
        return EDGERT_OK;
    return edgert_damaged(error, "its task does not suit its plan");
}

edgert_status edgert_task_verify(const plan *layout, bundle *source, edgert_error *error) {
    pages member = {0};
    edgert_status status = read_task(layout, source, &member, &(edgert_task){0}, error);
    edgert_pages_free(&member);
    return status;
}

static edgert_status list_labels(edgert_model *model, edgert_error *error) {
    const task_record *record = (const void *)model->task_member.bytes;
    if (!record || record->label_count == 0) return EDGERT_OK;
    if (!(model->labels = calloc(record->label_count, sizeof *model->labels)))
        return edgert_out_of_memory(error, "the labels", record->label_count * sizeof *model->labels);
    const char *next = (const char *)(record + 1);
    for (uint32_t number = 0; number < record->label_count; number++, next += strlen(next) + 1)
        model->labels[number] = next;
    model->info.task.labels = model->labels;
    return EDGERT_OK;
}

/* The size of each part of the task's memory: the outputs, two answers, the pixels, and a detector's candidates. */
static size_t part_size(const edgert_model *model, const edgert_task *task, uint32_t part) {
    uint32_t outputs = model->info.output_count;
    size_t values = task->size * value_size(task);
    size_t rest[] = {values, sizeof(float), picture_size(&model->layout),
                     task->kind == EDGERT_DETECT ? MOST_RUNS * task->size * sizeof(candidate_box) : 0};
    return ((part < outputs ? model->info.outputs[part].size : rest[part - outputs]) / ALIGNMENT + 1) * ALIGNMENT;
}

static edgert_status reserve_memory(edgert_model *model, const edgert_task *task, edgert_error *error) {
    uint32_t count = model->info.output_count + 4;
    uint64_t table_size = (count * sizeof(void *) / ALIGNMENT + 1) * ALIGNMENT, size = table_size;
    for (uint32_t part = 0; part < count; part++) size += part_size(model, task, part);
    if (size > SIZE_MAX / 2) return edgert_out_of_memory(error, "the task", SIZE_MAX);
    TRY(edgert_pages_reserve(&model->task_memory, (size_t)size, "the task", error));
    void **parts = model->task_outputs = (void *)model->task_memory.bytes;
    uint8_t *next = model->task_memory.bytes + table_size;
    for (uint32_t part = 0; part < count; next += part_size(model, task, part++)) parts[part] = next;
    model->pixels = parts[count - 2];
    model->found = parts[count - 1];
    return EDGERT_OK;
}

edgert_status edgert_task_open(edgert_model *model, bundle *source, edgert_error *error) {
    edgert_task *task = &model->info.task;
    TRY(read_task(&model->layout, source, &model->task_member, task, error));
    TRY(list_labels(model, error));
    return task->kind == EDGERT_NO_TASK ? EDGERT_OK : reserve_memory(model, task, error);
}

void edgert_task_close(edgert_model *model) {
    free(model->labels);
    edgert_pages_free(&model->task_member);
    edgert_pages_free(&model->task_memory);
}

edgert_status edgert_attach_head(edgert_model *model, const edgert_task *task, edgert_head *head, edgert_error *error) {
    if (!model || !task || !head || model->info.task.kind != EDGERT_NO_TASK || task->kind == EDGERT_NO_TASK ||
        !is_sane(task) || !suits_masks(&model->layout, task) || task->width != model->info.pixel_width ||
        task->height != model->info.pixel_height)
        return edgert_fail(error, EDGERT_BAD_ARGUMENT,
                           "A head needs a model without a task, and a valid task of the model's own picture size.");
    TRY(reserve_memory(model, task, error));
    model->info.task = *task;
    model->head = head;
    return EDGERT_OK;
}

edgert_status edgert_task_begin(edgert_model *model, edgert_task_kind kind, const edgert_frame *given, painter *brush,
                                edgert_error *error) {
    static const char *const VERBS[] = {"", "classify", "embed", "detect"};
    if (!model) return edgert_fail(error, EDGERT_BAD_ARGUMENT, "`model` must not be NULL.");
    if (model->info.task.kind != kind)
        return edgert_fail(error, EDGERT_UNSUPPORTED,
                           "This bundle cannot %s: it was compiled for another task, for none, or in format 1. "
                           "Compile it with `--task`.",
                           VERBS[kind]);
    *brush = (painter){.cpu = (cpu_backend *)model->cpu, .task = &model->info.task, .rgb = model->pixels};
    TRY(edgert_frame_read(given, &brush->source, error));
    edgert_gate_enter(&model->entrance);
    return EDGERT_OK;
}

edgert_status edgert_task_run(edgert_model *model, edgert_error *error) {
    request call = {.pixels = model->pixels, .outputs = model->task_outputs};
    TRY(edgert_run_entry(model, model->head ? model->layout.run : model->layout.task, &call, error));
    if (!model->head ||
        model->head((const void *const *)call.outputs, model->threshold, answer(model, 0), answer(model, 1)))
        return EDGERT_OK;
    return edgert_fail(error, EDGERT_WRONG_RESULT, "The attached head failed, or was interrupted.");
}
