/* From a frame to boxes: the head's candidates from each run, placed in the frame, and then suppressed together. */
#include <string.h>

#include "error.h"
#include "task.h"

enum { LEFT, TOP, RIGHT, BOTTOM, LANDMARKS };

/* Moves a candidate from the detector's pixels to the frame's, if it belongs to this view. */
static bool place(candidate_box *each, view part, const frame *source) {
    float origin[] = {(float)part.left, (float)part.top}, size[] = {(float)part.width, (float)part.height};
    float scale[] = {(float)upright_width(source) / size[0], (float)upright_height(source) / size[1]};
    for (int axis = 0; axis < 2; axis++) {
        /* A face that the frame's edge cuts may have its centre a little outside. */
        float centre = (each->points[LEFT + axis] + each->points[RIGHT + axis]) / 2 - origin[axis];
        if (!(centre > -VIEW_GAP / 2 && centre < size[axis] + VIEW_GAP / 2)) return false;
    }
    if (!(each->points[BOTTOM] - each->points[TOP] > part.smallest_face)) return false;
    for (size_t at = 0; at < sizeof each->points / sizeof(float); at++)
        each->points[at] = (each->points[at] - origin[at % 2]) * scale[at % 2];
    return true;
}

static edgert_status search(edgert_model *model, const painter *brush, const view *views, uint32_t view_count,
                            size_t *found, edgert_error *error) {
    TRY(edgert_paint_views(brush, views, view_count, error));
    TRY(edgert_task_run(model, error));
    const candidate_box *rows = answer(model, 0);
    uint32_t count = *(const uint32_t *)answer(model, 1);
    if (count > model->info.task.size) return edgert_damaged(error, "its head counts more boxes than it has room for");
    for (uint32_t row = 0; row < count; row++) {
        candidate_box *next = &model->found[*found];
        *next = rows[row];
        if (place(next, views[0], &brush->source) || (view_count > 1 && place(next, views[1], &brush->source)))
            ++*found;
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
    return shared > limit * (area(one) + area(other) - shared);
}

/* Greedy non-maximum suppression. Each round keeps the best, and closes up those that it does not overlap. */
static size_t suppress(candidate_box *waiting, size_t count, float overlap, edgert_detection *kept, size_t capacity) {
    size_t done = 0;
    for (; count > 0 && done < capacity; done++) {
        size_t best = 0, left = 0;
        for (size_t at = 1; at < count; at++)
            if (waiting[at].score > waiting[best].score) best = at;
        candidate_box winner = waiting[best];
        const float *box = winner.points;
        kept[done] = (edgert_detection){
            .box = {box[LEFT], box[TOP], box[RIGHT] - box[LEFT], box[BOTTOM] - box[TOP]},
            .score = winner.score,
        };
        memcpy(kept[done].landmarks, winner.points + LANDMARKS, sizeof kept[done].landmarks);
        for (size_t at = 0; at < count; at++)
            if (at != best && !overlaps(waiting[at].points, box, overlap)) waiting[left++] = waiting[at];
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
    letterbox layout = edgert_letterbox(&brush);
    edgert_status status = EDGERT_OK;
    size_t found = 0;
    for (uint32_t run = 0; status == EDGERT_OK && run < layout.run_count; run++)
        status = search(model, &brush, layout.views + run, layout.view_count / layout.run_count, &found, error);
    if (status == EDGERT_OK)
        *count =
            suppress(model->found, found, chosen.overlap > 0 ? chosen.overlap : task->overlap, detections, capacity);
    edgert_gate_leave(&model->entrance);
    return status;
}
