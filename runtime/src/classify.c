/* From a frame to its likeliest classes. */
#include <math.h>

#include "error.h"
#include "task.h"

static edgert_status classify(edgert_model *model, const painter *brush, edgert_prediction *best, size_t capacity,
                              size_t *count, edgert_error *error) {
    TRY(edgert_paint_fitted(brush, error));
    TRY(edgert_task_run(model, error));
    const edgert_task *task = &model->info.task;
    const float *scores = answer(model, 0);
    size_t kept = 0;
    for (uint32_t index = 0; index < task->size; index++) {
        if (!isfinite(scores[index]))
            return edgert_fail(error, EDGERT_WRONG_RESULT,
                               "The model gave scores that are not finite. Check its `--mean` and `--std`.");
        if (kept == capacity && (kept == 0 || scores[index] <= best[kept - 1].score)) continue;
        size_t place = kept < capacity ? kept++ : kept - 1;
        for (; place > 0 && best[place - 1].score < scores[index]; place--) best[place] = best[place - 1];
        best[place] = (edgert_prediction){index, scores[index], label_of(task, index)};
    }
    *count = kept;
    return EDGERT_OK;
}

edgert_status edgert_classify(edgert_model *model, const edgert_frame *given, edgert_prediction *predictions,
                              size_t capacity, size_t *count, edgert_error *error) {
    if (!predictions || !count)
        return edgert_fail(error, EDGERT_BAD_ARGUMENT, "`predictions` and `count` must not be NULL.");
    *count = 0;
    painter brush;
    TRY(edgert_task_begin(model, EDGERT_CLASSIFY, given, &brush, error));
    edgert_status status = classify(model, &brush, predictions, capacity, count, error);
    edgert_gate_leave(&model->entrance);
    return status;
}
