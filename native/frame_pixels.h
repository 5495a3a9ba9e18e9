/* Reading a frame's pixels as RGB, for the resize and the warp. */
#pragma once

#include "frames.h"

/* For code that runs seldom, and so had better be small than fast. */
#define SETUP __attribute__((cold, noinline))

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

/* Whether the upright picture's rows are stored as columns. */
static inline bool is_sideways(const frame *source) { return source->quarter_turns % 2 == 1; }

/* For the upright x, which is side 0, or y: whether it runs against the order in memory, and how long it is. */
static inline bool is_reversed(const frame *source, int side) { return (source->quarter_turns + !side) % 4 >= 2; }
static inline int upright_extent(const frame *source, int side) {
    return (int)(is_sideways(source) == side ? source->width : source->height);
}

static inline int smaller(int a, int b) { return a < b ? a : b; }
static inline int larger(int a, int b) { return a > b ? a : b; }
static inline int divide_up(int size, int unit) { return (size + unit - 1) / unit; }
