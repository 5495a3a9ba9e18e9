/* Pillow's resampling filters along one axis, applied to LANES pixels at once. */
#pragma once

#include "frame_pixels.h"
#include "vectors.h"

/* LANES pixels that lie side by side across the axis, as `widen` gives them. */
typedef struct line {
    word_pair channels[3];
} line;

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

/* The weighted sum of at least one line, in 64ths of a level. */
INLINE line weighted_sum(const line *lines, const int16_t *weights, int taps) {
    const word_pair *channels = lines->channels;
    word_pair red = scaled(channels[0], *weights), green = scaled(channels[1], *weights),
              blue = scaled(channels[2], *weights);
    while (--taps) {
        channels = (++lines)->channels, weights++;
        red = plus(red, scaled(channels[0], *weights));
        green = plus(green, scaled(channels[1], *weights));
        blue = plus(blue, scaled(channels[2], *weights));
    }
    return (line){{red, green, blue}};
}

INLINE pixels rounded(line sum) {
    return (pixels){{narrow(sum.channels[0]), narrow(sum.channels[1]), narrow(sum.channels[2])}};
}

/* `filter`, for an axis with extra bits. */
void edgert_filter_long(const line *lines, const int16_t *weights, int taps, int extra_bits, pixels *result);

/* One result. `lines` begins with the window's first. */
INLINE pixels filter(const line *lines, window taps, int extra_bits) {
    if (__builtin_expect(extra_bits == 0, true))
        return rounded(weighted_sum(lines, taps.weights, taps.end - taps.first));
    pixels result;
    edgert_filter_long(lines, taps.weights, taps.end - taps.first, extra_bits, &result);
    return (pixels){{result.channels[0], result.channels[1], result.channels[2]}};
}
