/* Reading a frame's pixels as RGB, for the resize and the warp. */
#pragma once

#include "frames.h"

/* Pixels of a frame as it is stored. */
typedef struct area {
    int x, y, width, height;
} area;

/* Positions along one side, from `first` up to `end`. */
typedef struct span {
    int first, end;
} span;

/* Writes an area, which must lie inside the frame, as rows of RGB. */
void edgert_frame_convert(const frame *source, area part, uint8_t *rgb, size_t stride);

/* Whether the upright picture's rows are stored as columns, and whether its x and its y run against the stored ones. */
static inline bool is_sideways(const frame *source) { return source->quarter_turns % 2 == 1; }
static inline bool reverses_x(const frame *source) { return (source->quarter_turns + 1) % 4 >= 2; }
static inline bool reverses_y(const frame *source) { return source->quarter_turns % 4 >= 2; }

static inline int smaller(int a, int b) { return a < b ? a : b; }
static inline int larger(int a, int b) { return a > b ? a : b; }
static inline int divide_up(int size, int unit) { return (size + unit - 1) / unit; }
