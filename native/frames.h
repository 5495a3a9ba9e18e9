/* From a camera's frame to a model's RGB pixels, as two kernels that the model's threads run like any other step.
 * They trust their jobs: the caller checks the sizes, the strides and the box. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "kernels.h"

/* YUV420 has the planes Y, U and V, NV12 has Y and UV, and the others have one. A side of n pixels has (n + 1) / 2
 * chroma samples, so a YUYV row of an odd width ends with a whole Y, U, Y, V. */
typedef enum frame_format { FRAME_RGB, FRAME_BGR, FRAME_GREY, FRAME_YUV420, FRAME_NV12, FRAME_YUYV } frame_format;

enum { MAX_FRAME_SIDE = 65535 };

/* Rows need no padding and no alignment. */
typedef struct frame {
    frame_format format;
    bool full_range;        /* YUV is JPEG's, instead of BT.601's limited range */
    uint32_t width, height; /* as stored */
    uint32_t quarter_turns; /* clockwise, to make it upright */
    const uint8_t *planes[3];
    size_t strides[3];
} frame;

/* It may be part of a larger picture: no byte outside it is written. */
typedef struct canvas {
    uint8_t *rgb;
    uint32_t width, height;
    size_t stride;
} canvas;

/* Pillow's antialiased `Image.resize(size, filter, box)` of the upright picture, to within 2 levels. Its two passes
 * come in the order that Pillow 13 gives them, which shows where a bicubic filter overshoots black or white. */
typedef struct resize_job {
    frame source;
    canvas target;
    double left, top, right, bottom; /* inside the upright frame */
    bool bicubic;                    /* or else bilinear */
} resize_job;

/* The canvas gets the upright frame's bilinear samples at origin + step * (column + row * i), and black outside it.
 * These are complex numbers, with pixel centres at whole numbers, and may have any finite value. A step of 2 or more
 * samples the averages of blocks of pixels, so as not to alias. */
typedef struct warp_job {
    frame source;
    canvas target;
    double origin_x, origin_y, step_x, step_y;
} warp_job;

/* Each thread's bytes of scratch, for any frame and any canvas up to this size. It is some 13 MB with NEON and
 * twice that with AVX2, of which a job touches only what it needs. */
size_t edgert_frame_scratch(uint32_t width, uint32_t height);

/* Each kernel's one argument is its job. */
uint32_t edgert_resize_items(const resize_job *job);
kernel edgert_resize;

uint32_t edgert_warp_items(const warp_job *job);
kernel edgert_warp;
