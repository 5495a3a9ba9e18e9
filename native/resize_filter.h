/* Pillow's resampling filters along one axis, applied to LANES pixels at once. */
#pragma once

#include "frame_pixels.h"
#include "vectors.h"

/* LANES pixels that lie side by side across the axis, as `widen` gives them. */
typedef struct line {
    word_pair channels[3];
} line;

/* Makes a line of each column of LANES rows of RGB. `count` is a multiple of 16. */
void edgert_transpose(const uint8_t *rgb, size_t stride, int count, line *lines);

typedef struct axis {
    double start, step, reach; /* in the frame's pixels */
    float sharpness;           /* the inverse of how far the filter is stretched */
    int extent;
    int max_taps;
    int extra_bits; /* of the weights, which a large reduction would otherwise round away */
    bool bicubic;
} axis;

/* The lines that one result is a weighted sum of. */
typedef struct window {
    int first, end;
    const int16_t *weights; /* they add up to 1 << (14 + extra_bits) */
} window;

enum { WEIGHTS_SLACK = LANES / 4 };

/* `size` results are to cover the part from `start` to `end` of `extent` pixels. */
axis edgert_filter_axis(double start, double end, int extent, int size, bool bicubic);

/* The same axis, with its pixels and its `size` results both counted from the other end. */
static inline void mirror(axis *along, int size) { along->start = along->extent - along->start - size * along->step; }

/* The lines within the filter's reach of a result. Its window leaves out those at the ends that have no weight. */
static inline span reach_of(const axis *along, int result) {
    double centre = along->start + (result + 0.5) * along->step;
    return (span){larger((int)(centre - along->reach + 0.5), 0),
                  smaller((int)(centre + along->reach + 0.5), along->extent)};
}

/* `weights` has room for max_taps + WEIGHTS_SLACK. */
window edgert_filter_window(const axis *along, int result, int16_t *weights);

INLINE line line_of(bytes first, bytes second, bytes third) {
    return (line){{widen(first), widen(second), widen(third)}};
}

/* Sums are in 64ths of a level. */
INLINE line weighted(line samples, int16_t weight) {
    const word_pair *channels = samples.channels;
    return (line){{scaled(channels[0], weight), scaled(channels[1], weight), scaled(channels[2], weight)}};
}

INLINE line added(line a, line b) {
    return (line){
        {plus(a.channels[0], b.channels[0]), plus(a.channels[1], b.channels[1]), plus(a.channels[2], b.channels[2])}};
}

INLINE pixels rounded(line sum) {
    return (pixels){{narrow(sum.channels[0]), narrow(sum.channels[1]), narrow(sum.channels[2])}};
}

/* `filter`, for an axis with extra bits. */
void edgert_filter_long(const line *lines, const int16_t *weights, int taps, int extra_bits, pixels *result);

/* One result. `lines` begins with the window's first. */
INLINE pixels filter(const line *lines, window taps, int extra_bits) {
    int count = taps.end - taps.first;
    if (__builtin_expect(extra_bits > 0, false)) {
        pixels result;
        edgert_filter_long(lines, taps.weights, count, extra_bits, &result);
        return (pixels){{result.channels[0], result.channels[1], result.channels[2]}};
    }
    line sum = weighted(*lines, *taps.weights);
    while (--count) sum = added(sum, weighted(*++lines, *++taps.weights));
    return rounded(sum);
}

/* The same for LANES pixels in rows of RGB, whose bytes keep their order. It widens a row anew for each result. */
INLINE pixels filter_rgb(const uint8_t *rgb, size_t stride, window taps) {
    line sum = weighted(line_of(load(rgb), load(rgb + LANES), load(rgb + 2 * LANES)), *taps.weights);
    for (int count = taps.end - taps.first; --count;) {
        rgb += stride;
        sum = added(sum, weighted(line_of(load(rgb), load(rgb + LANES), load(rgb + 2 * LANES)), *++taps.weights));
    }
    return rounded(sum);
}
