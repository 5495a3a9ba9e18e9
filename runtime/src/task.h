/* A model's task: its record in the bundle, its memory, and its entry point. */
#pragma once

#include "fitting.h"
#include "model.h"

edgert_status edgert_task_verify(const plan *layout, bundle *source, edgert_error *error);

/* Fills info.task. Call edgert_task_close whether or not it succeeds. */
edgert_status edgert_task_open(edgert_model *model, bundle *source, edgert_error *error);

void edgert_task_close(edgert_model *model);

/* Checks a call's model and frame, and then takes the model. Leave `entrance` afterwards, unless it fails. */
edgert_status edgert_task_begin(edgert_model *model, edgert_task_kind kind, const edgert_frame *given, painter *brush,
                                edgert_error *error);

/* Runs from `pixels` to the answers. */
edgert_status edgert_task_run(edgert_model *model, edgert_error *error);

static inline const char *label_of(const edgert_task *task, uint32_t index) {
    return task->labels && index < task->label_count ? task->labels[index] : NULL;
}

static inline void *answer(const edgert_model *model, uint32_t number) {
    return model->task_outputs[model->info.output_count + number];
}
