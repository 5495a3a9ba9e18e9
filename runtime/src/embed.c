/* From a frame, or a face in it, to a unit vector. */
#include <math.h>
#include <string.h>

#include "develop.h"
#include "error.h"
#include "flaws.h"
#include "task.h"

static const char INVALID[] = "without a valid embedding";

static edgert_status embed(edgert_model *model, const painter *brush, const float *landmarks, float *vector,
                           const char **flaw, edgert_error *error) {
    alignment fit = {0};
    if (landmarks && !edgert_align(brush->task, landmarks, &fit)) return EDGERT_OK;
    TRY(landmarks ? edgert_paint_aligned(brush, fit, error) : edgert_paint_fitted(brush, error));
    const char *reason = landmarks ? edgert_pose_flaw(brush, landmarks, fit) : NULL;
    if (flaw && !reason) reason = edgert_detail_flaw(brush);
    if (landmarks) edgert_develop(brush);
    TRY(edgert_task_run(model, error));
    float length = *(const float *)answer(model, 1);
    if (!(isfinite(length) && length > 0))
        return flaw ? EDGERT_OK
                    : edgert_fail(
                          error, EDGERT_WRONG_RESULT,
                          "The model gave an embedding that is zero or not finite. Check its `--mean` and `--std`.");
    memcpy(vector, answer(model, 0), brush->task->size * sizeof *vector);
    if (flaw) *flaw = reason;
    return EDGERT_OK;
}

edgert_status edgert_embed_keeping(edgert_model *model, const edgert_frame *given, const float *landmarks,
                                   float *vector, const char **flaw, void *rgb, edgert_error *error) {
    if (flaw) *flaw = INVALID;
    if (!vector || (landmarks && !flaw))
        return edgert_fail(error, EDGERT_BAD_ARGUMENT, "`vector` must not be NULL, nor `flaw` if there are landmarks.");
    painter brush;
    TRY(edgert_task_begin(model, EDGERT_EMBED, given, &brush, error));
    for (uint32_t at = 0; at < brush.task->size; at++) vector[at] = NAN; /* which matches nobody */
    edgert_status status = embed(model, &brush, landmarks, vector, flaw, error);
    if (rgb) memcpy(rgb, brush.rgb, picture_size(&model->layout));
    edgert_gate_leave(&model->entrance);
    return status;
}

edgert_status edgert_embed(edgert_model *model, const edgert_frame *given, const float *landmarks, float *vector,
                           const char **flaw, edgert_error *error) {
    return edgert_embed_keeping(model, given, landmarks, vector, flaw, NULL, error);
}
