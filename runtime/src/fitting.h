/* Where a frame lies in a model's pixels: stretched, cropped, letterboxed, or aligned by a face's landmarks. */
#pragma once

#include "cpu_backend.h"
#include "frame.h"

/* Paints one frame into one task's pixels. */
typedef struct painter {
    frame source;
    const edgert_task *task;
    uint8_t *rgb;
    cpu_backend *cpu; /* whose threads do the work, or NULL for the caller's */
} painter;

/* A copy of the whole frame in a detector's pixels. */
typedef struct view {
    uint32_t left, top, width, height;
    float smallest_face; /* that counts here, in those pixels */
} view;

/* A detector searches the frame, and perhaps a miniature of it. That lies in the margin, or else has its own run. */
typedef struct view_layout {
    view views[2];
    uint32_t view_count, run_count;
} view_layout;

enum { VIEW_GAP = 32 };

/* A similarity from a model's pixels to the frame's: origin + step * (column + row * i), in complex numbers. */
typedef struct alignment {
    double origin_x, origin_y, step_x, step_y;
} alignment;

bool edgert_can_fit(const edgert_task *task);

edgert_status edgert_paint_fitted(const painter *brush, edgert_error *error);

view_layout edgert_place_views(const painter *brush);

/* Paints the views of one run, and pads the rest. */
edgert_status edgert_paint_views(const painter *brush, const view *views, uint32_t count, edgert_error *error);

/* By least squares, from where ArcFace-style embedders expect five landmarks. False if these have no such fit. */
bool edgert_align(const edgert_task *task, const float *landmarks, alignment *fit);

edgert_status edgert_paint_aligned(const painter *brush, alignment fit, edgert_error *error);
