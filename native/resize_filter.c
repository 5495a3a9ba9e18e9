#include "resize_filter.h"

/* A long filter is summed in pieces, so that its weights can be scaled up: by as much as keeps their peak near
 * 1 / MIN_SPREAD, or a third more at the frame's edge. A piece's sum then stays below 2, which fits in a word. */
enum { PIECE_TAPS = 16, MIN_SPREAD = 12 };

typedef float floats __attribute__((vector_size(LANES)));
typedef int32_t integers __attribute__((vector_size(LANES)));
typedef int16_t half_words __attribute__((vector_size(LANES / 2)));
enum { FLOATS = LANES / 4 };

SETUP axis edgert_filter_axis(double start, double end, int extent, int size, bool bicubic) {
    double step = (double)((float)end - (float)start) / size; /* Pillow's box is of floats */
    double stretch = step > 1 ? step : 1, reach = bicubic ? 2 * stretch : stretch;
    axis along = {(float)start, step, reach, (float)(1 / stretch), extent, smaller((int)(2 * reach) + 2, extent), 0,
                  bicubic};
    while (MIN_SPREAD << (along.extra_bits + 1) <= step) along.extra_bits++;
    return along;
}

/* The triangle, or Keys's cubic with a = -0.5. */
INLINE floats filter_shape(floats offset, bool bicubic) {
    floats x = (floats)((integers)offset & INT32_MAX);
    if (!bicubic) return 1 - x;
    integers near = x < 1;
    floats inner = (1.5f * x - 2.5f) * x * x + 1, outer = ((2.5f - 0.5f * x) * x - 4) * x + 2;
    return (floats)(((integers)inner & near) | ((integers)outer & ~near));
}

VECTORISED window edgert_filter_window(const axis *along, int result, int16_t *weights) {
    static const float COUNTING[] = {0, 1, 2, 3, 4, 5, 6, 7};
    floats counting, totals = {0};
    memcpy(&counting, COUNTING, sizeof counting);
    double centre = along->start + (result + 0.5) * along->step;
    span reached = reach_of(along, result);
    int first = reached.first, taps = reached.end - first;
    float offset = (float)(first + 0.5 - centre), sharpness = along->sharpness, total = 0;
    bool bicubic = along->bicubic;

    floats tap = counting;
    for (int done = 0; done < taps; done += FLOATS, tap += (float)FLOATS)
        totals += (floats)((integers)filter_shape((tap + offset) * sharpness, bicubic) & (tap < (float)taps));
    UNROLLED for (int lane = 0; lane < FLOATS; lane++) total += totals[lane];

    /* Adding 1.5 * 2^23 leaves a float's nearest whole number in its low bits. */
    float scale = (float)(1 << (14 + along->extra_bits)) / total;
    tap = counting;
    for (int done = 0; done < taps; done += FLOATS, tap += (float)FLOATS) {
        floats shifted = filter_shape((tap + offset) * sharpness, bicubic) * scale + 0x1.8p23f;
        half_words nearest = __builtin_convertvector((integers)shifted, half_words);
        memcpy(weights + done, &nearest, sizeof nearest);
    }

    while (weights[taps - 1] == 0) taps--;
    while (*weights == 0) weights++, first++, taps--;
    return (window){first, first + taps, weights};
}

VECTORISED void edgert_filter_long(const line *lines, const int16_t *weights, int taps, int extra_bits,
                                   uint8_t *result) {
    enum { PARTS = sizeof(line) / sizeof(half_words) };
    union {
        line whole;
        half_words parts[PARTS];
    } sum;
    integers totals[PARTS] = {{0}};
    for (int done = 0; done < taps; done += PIECE_TAPS) {
        sum.whole = weighted_sum(lines + done, weights + done, smaller(PIECE_TAPS, taps - done));
        for (int part = 0; part < PARTS; part++) totals[part] += __builtin_convertvector(sum.parts[part], integers);
    }
    for (int part = 0; part < PARTS; part++)
        sum.parts[part] = __builtin_convertvector(totals[part] >> extra_bits, half_words);
    for (int channel = 0; channel < 3; channel++) store(result + channel * LANES, narrow(sum.whole.channels[channel]));
}
