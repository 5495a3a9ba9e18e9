/* From a frame to boxes: the head's candidates from each run, placed in the frame, and then suppressed together. */
#include <string.h>

#include "error.h"
#include "task.h"

enum { LEFT, TOP, RIGHT, BOTTOM, LANDMARKS };

/* A face that the frame's edge cuts may have its centre a little outside its view. */
static bool lies_in(const float *box, view part) {
    float x = (box[LEFT] + box[RIGHT]) / 2 - (float)part.left, y = (box[TOP] + box[BOTTOM]) / 2 - (float)part.top;
    float margin = VIEW_GAP / 2;
    return x > -margin && x < (float)part.width + margin && y > -margin && y < (float)part.height + margin &&
           box[BOTTOM] - box[TOP] > part.smallest_face;
}

/* From the detector's pixels to the frame's. */
static candidate_box in_frame(const float *row, bool is_face, view part, const frame *source) {
    float origin[] = {(float)part.left, (float)part.top};
    float scale[] = {(float)upright_width(source) / (float)part.width,
                     (float)upright_height(source) / (float)part.height};
    candidate_box each = {.score = row[0]};
    for (int at = 0; at < (is_face ? FACE_ROW - 1 : LANDMARKS); at++)
        each.points[at] = (row[1 + at] - origin[at % 2]) * scale[at % 2];
    if (!is_face && row[5] >= 0 && row[5] < 0x1p31f) each.index = (uint32_t)row[5];
    if (!is_face && row[6] >= 0 && row[6] < 0x1p31f) each.mask = (uint32_t)row[6];
    return each;
}

static edgert_status search(edgert_model *model, const painter *brush, const view *views, uint32_t view_count,
                            size_t *found, edgert_error *error) {
    TRY(edgert_paint_views(brush, views, view_count, error));
    TRY(edgert_task_run(model, error));
    bool faces = brush->task->faces;
    uint32_t count = *(const uint32_t *)answer(model, 1);
    if (count > brush->task->size) return edgert_damaged(error, "its head counts more boxes than it has room for");
    for (const float *row = answer(model, 0); count > 0; count--, row += faces ? FACE_ROW : OBJECT_ROW) {
        uint32_t number = 0;
        while (faces && number < view_count && !lies_in(row + 1, views[number])) number++;
        if (number < view_count) model->found[(*found)++] = in_frame(row, faces, views[number], &brush->source);
    }
    return EDGERT_OK;
}

static float area(const float *box) { return (box[RIGHT] - box[LEFT]) * (box[BOTTOM] - box[TOP]); }

static bool overlaps(const float *one, const float *other, float limit) {
    float shared = 1;
    for (int axis = 0; axis < 2; axis++) {
        float begin = one[LEFT + axis] > other[LEFT + axis] ? one[LEFT + axis] : other[LEFT + axis];
        float end = one[RIGHT + axis] < other[RIGHT + axis] ? one[RIGHT + axis] : other[RIGHT + axis];
        if (end <= begin) return false;
        shared *= end - begin;
    }
    return limit < 1 && shared > limit * (area(one) + area(other) - shared);
}

static void copy_mask(const edgert_model *model, uint32_t number, uint8_t *levels, size_t size) {
    const edgert_task *task = &model->info.task;
    const float *mask = (const float *)model->task_outputs[task->mask_output - 1] + number % task->size * size;
    for (size_t at = 0; at < size; at++)
        levels[at] = mask[at] >= 1 ? 255 : mask[at] > 0 ? (uint8_t)(mask[at] * 256) : 0;
}

/* Greedy non-maximum suppression. Each round keeps the best, and closes up those that it does not overlap. */
static size_t suppress(edgert_model *model, size_t count, edgert_detect_options options, edgert_detection *kept,
                       size_t capacity) {
    const edgert_task *task = &model->info.task;
    candidate_box *waiting = model->found;
    float overlap = options.overlap > 0 ? options.overlap : task->overlap;
    size_t done = 0, mask_size = (size_t)task->width * task->height;
    for (; count > 0 && done < capacity; done++) {
        size_t best = 0, left = 0;
        for (size_t at = 1; at < count; at++)
            if (waiting[at].score > waiting[best].score) best = at;
        candidate_box winner = waiting[best];
        const float *box = winner.points;
        kept[done] = (edgert_detection){
            .box = {box[LEFT], box[TOP], box[RIGHT] - box[LEFT], box[BOTTOM] - box[TOP]},
            .score = winner.score,
            .index = winner.index,
            .label = label_of(task, winner.index),
        };
        memcpy(kept[done].landmarks, winner.points + LANDMARKS, sizeof kept[done].landmarks);
        if (options.masks && task->mask_output)
            copy_mask(model, winner.mask, options.masks + done * mask_size, mask_size);
        for (size_t at = 0; at < count; at++)
            if (at != best && (waiting[at].index != winner.index || !overlaps(waiting[at].points, box, overlap)))
                waiting[left++] = waiting[at];
        count = left;
    }
    return done;
}

edgert_status edgert_detect(edgert_model *model, const edgert_frame *given, const edgert_detect_options *options,
                            edgert_detection *detections, size_t capacity, size_t *count, edgert_error *error) {
    edgert_detect_options chosen = options ? *options : (edgert_detect_options){0};
    if (!detections || !count)
        return edgert_fail(error, EDGERT_BAD_ARGUMENT, "`detections` and `count` must not be NULL.");
    *count = 0;
    if (!(chosen.threshold >= 0 && chosen.threshold <= 1 && chosen.overlap >= 0 && chosen.overlap <= 1))
        return edgert_fail(error, EDGERT_BAD_ARGUMENT, "The threshold is %g and the overlap %g. Each must be 0 to 1.",
                           (double)chosen.threshold, (double)chosen.overlap);
    painter brush;
    TRY(edgert_task_begin(model, EDGERT_DETECT, given, &brush, error));
    const edgert_task *task = &model->info.task;
    model->threshold = chosen.threshold > 0 ? chosen.threshold : task->threshold;
    view_layout layout = edgert_place_views(&brush);
    edgert_status status = EDGERT_OK;
    size_t found = 0;
    for (uint32_t run = 0; status == EDGERT_OK && run < layout.run_count; run++)
        status = search(model, &brush, layout.views + run, layout.view_count / layout.run_count, &found, error);
    if (status == EDGERT_OK) *count = suppress(model, found, chosen, detections, capacity);
    edgert_gate_leave(&model->entrance);
    return status;
}
