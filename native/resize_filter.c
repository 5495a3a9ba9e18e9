#include "resize_filter.h"

/* Rounding each product to a word costs less than half a level in all, up to this reduction. Beyond it, weights get a
 * bit more for each halving, up to what 32 bits hold. */
enum { LONG_STEP = 24, MAX_EXTRA_BITS = 8 };

typedef float floats __attribute__((vector_size(LANES)));
typedef int32_t integers __attribute__((vector_size(LANES)));
typedef int16_t half_words __attribute__((vector_size(LANES / 2)));
enum { FLOATS = LANES / 4 };

SETUP axis edgert_filter_axis(double start, double end, int extent, int size, bool bicubic) {
    double step = (double)((float)end - (float)start) / size; /* Pillow's box is of floats */
    double stretch = step > 1 ? step : 1, reach = bicubic ? 2 * stretch : stretch;
    axis along = {(float)start, step, reach, (float)(1 / stretch), extent, smaller((int)(2 * reach) + 2, extent), 0,
                  bicubic};
    while (LONG_STEP << along.extra_bits <= step && along.extra_bits < MAX_EXTRA_BITS) along.extra_bits++;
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
                                   pixels *result) {
    enum { PARTS = sizeof(line) / sizeof(half_words) };
    integers totals[PARTS] = {{0}};
    for (const half_words *samples = (const half_words *)lines; taps > 0; taps--, weights++) {
        ROLLED for (int part = 0; part < PARTS; part++) {
            totals[part] += (__builtin_convertvector(*samples++, integers) >> 7) * *weights;
        }
    }
    union {
        line whole;
        half_words parts[PARTS];
    } sum;
    ROLLED for (int part = 0; part < PARTS; part++) {
        sum.parts[part] = __builtin_convertvector(totals[part] >> (8 + extra_bits), half_words);
    }
    *result = rounded(sum.whole);
}

/* Three perfect shuffles of 8 rows of 16 bytes leave two columns in each vector. */
INLINE void shuffle(bytes rows[8]) {
    bytes before[8];
    UNROLLED for (int row = 0; row < 8; row++) before[row] = rows[row];
    UNROLLED for (int row = 0; row < 8; row++) rows[row] = interleave(before[row / 2], before[row / 2 + 4], row % 2);
}

VECTORISED void edgert_transpose(const uint8_t *rgb, size_t stride, int count, line *lines) {
    ROLLED for (int half = 0; half < 2; half++) {
        const uint8_t *from = rgb + (half ? 8 * stride : 0), *end = from + 3 * count;
        for (words *to = (words *)lines + half; from < end; from += 16, to += 32) {
            bytes rows[8];
            UNROLLED for (size_t row = 0; row < 8; row++) rows[row] = load_apart(from + row * stride, 16 * stride);
            UNROLLED for (int round = 0; round < 3; round++) shuffle(rows);
            UNROLLED for (size_t pair = 0; pair < 8; pair++) {
                word_pair columns = widen(rows[pair]);
                to[4 * pair] = columns.low;
                to[4 * pair + 2] = columns.high;
            }
        }
    }
}
