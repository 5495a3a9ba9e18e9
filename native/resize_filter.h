/* Pillow's resampling filters along one axis, applied to LANES pixels at once. */
#pragma once

#include "frame_pixels.h"
#include "vectors.h"

/* LANES pixels that lie side by side across the axis, as `widen` orders them. Each sample is less 128, times 256. */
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
    int first, taps;
    const int16_t *weights; /* they add up to 1 << (14 + extra_bits) */
} window;

enum { WEIGHTS_SLACK = LANES / 4 };

/* `size` results are to cover the part from `start` to `end` of `extent` pixels. */
axis edgert_filter_axis(double start, double end, int extent, int size, bool bicubic);

/* The lines within the filter's reach of a result. Its window leaves out those at the ends that have no weight. */
static inline span reach_of(const axis *along, int result) {
    double centre = along->start + (result + 0.5) * along->step;
    return (span){larger((int)(centre - along->reach + 0.5), 0),
                  smaller((int)(centre + along->reach + 0.5), along->extent)};
}

/* `weights` has room for max_taps + WEIGHTS_SLACK. */
window edgert_filter_window(const axis *along, int result, int16_t *weights);

/* As `filter`, for an axis with extra bits. */
void edgert_filter_long(const line *lines, const window *taps, int extra_bits, line *sum);

/* The weighted sum of at least one line, less 128, times 128. */
INLINE line weighted_sum(const line *lines, const int16_t *weights, int taps) {
    line sum;
    UNROLLED for (int channel = 0; channel < 3; channel++) {
        sum.channels[channel].low = multiply_high(lines->channels[channel].low, repeat(*weights));
        sum.channels[channel].high = multiply_high(lines->channels[channel].high, repeat(*weights));
    }
    for (const int16_t *end = weights + taps; lines++, ++weights < end;) {
        UNROLLED for (int channel = 0; channel < 3; channel++) {
            sum.channels[channel].low += multiply_high(lines->channels[channel].low, repeat(*weights));
            sum.channels[channel].high += multiply_high(lines->channels[channel].high, repeat(*weights));
        }
    }
    return sum;
}

/* One result, rounded and clamped to bytes. `lines` begins with the window's first. */
INLINE pixels filter(const line *lines, const window *taps, int extra_bits) {
    line sum;
    if (extra_bits == 0) {
        sum = weighted_sum(lines, taps->weights, taps->taps);
    } else {
        line long_sum;
        edgert_filter_long(lines, taps, extra_bits, &long_sum);
        UNROLLED for (int channel = 0; channel < 3; channel++) sum.channels[channel] = long_sum.channels[channel];
    }
    pixels result;
    UNROLLED for (int channel = 0; channel < 3; channel++) {
        result.channels[channel] = narrow_signed(sum.channels[channel].low, sum.channels[channel].high) ^ 128;
    }
    return result;
}
