#include "frame_pixels.h"

#include "vectors.h"

/* A YUV range's factors, in 4096ths. From samples less 128, times 256, they give RGB in 32nds of a level. */
typedef struct yuv_range {
    uint8_t black;
    int16_t middle; /* the grey that a Y of 128 stands for, and half a level for rounding */
    int16_t y, v_to_red, u_to_green, v_to_green, u_to_blue;
} yuv_range;

static const yuv_range LIMITED = {16, 4188, 4768, 6537, -1602, -3330, 8266}; /* OpenCV's, who also clamps Y at black */
static const yuv_range FULL = {0, 4112, 4096, 5743, -1410, -2925, 7258};

/* For each format and plane, the bytes that two pixels of a row take. */
static const uint8_t PAIR_BYTES[][3] = {
    [FRAME_RGB] = {6},          [FRAME_BGR] = {6},     [FRAME_GREY] = {2},
    [FRAME_YUV420] = {2, 1, 1}, [FRAME_NV12] = {2, 2}, [FRAME_YUYV] = {4},
};

static const uint8_t *address(const frame *source, int plane, int even_x, int y) {
    size_t row = (size_t)(plane == 0 ? y : y / 2), pairs = (size_t)even_x / 2;
    return source->planes[plane] + row * source->strides[plane] + pairs * PAIR_BYTES[source->format][plane];
}

/* What chroma adds to each channel of LANES pixels. */
typedef struct tint {
    word_pair red, green, blue;
} tint;

INLINE tint tint_of(words u, words v, yuv_range range) {
    u ^= INT16_MIN;
    v ^= INT16_MIN;
    words red = multiply_high(v, repeat(range.v_to_red)) + range.middle;
    words green =
        multiply_high(u, repeat(range.u_to_green)) + multiply_high(v, repeat(range.v_to_green)) + range.middle;
    words blue = multiply_high(u, repeat(range.u_to_blue)) + range.middle;
    return (tint){interleave(red, red), interleave(green, green), interleave(blue, blue)};
}

INLINE void store_tinted(uint8_t *rgb, bytes luma, tint added, yuv_range range) {
    word_pair y = widen(maximum(luma, (bytes){0} + range.black) ^ 128);
    words low = multiply_high(y.low, repeat(range.y)), high = multiply_high(y.high, repeat(range.y));
    store_pixels(rgb, narrow_unsigned(low + added.red.low, high + added.red.high),
                 narrow_unsigned(low + added.green.low, high + added.green.high),
                 narrow_unsigned(low + added.blue.low, high + added.blue.high));
}

/* Two rows share their chroma, so they are converted together. A row without its partner is written twice. */
INLINE void convert_420(const frame *source, bool planar, area part, uint8_t *rgb, size_t stride, yuv_range range) {
    for (int y = part.y, end = y + part.height; y < end;) {
        bool paired = y % 2 == 0 && y + 1 < end;
        const uint8_t *luma = address(source, 0, part.x, y), *next_luma = luma + (paired ? source->strides[0] : 0);
        const uint8_t *u = address(source, 1, part.x, y), *v = planar ? address(source, 2, part.x, y) : NULL;
        uint8_t *next_rgb = rgb + (paired ? stride : 0);
        for (size_t x = 0; x < (size_t)part.width; x += LANES) {
            tint added = planar ? tint_of(load_widened(u + x / 2), load_widened(v + x / 2), range)
                                : tint_of(widen_even(load(u + x)), widen_odd(load(u + x)), range);
            store_tinted(rgb + 3 * x, load(luma + x), added, range);
            store_tinted(next_rgb + 3 * x, load(next_luma + x), added, range);
        }
        y += 1 + paired;
        rgb = next_rgb + stride;
    }
}

/* The area starts at an even column, and its width is a multiple of LANES. */
VECTORISED static void convert_vectors(const frame *source, area part, uint8_t *rgb, size_t stride) {
    yuv_range range = source->full_range ? FULL : LIMITED;
    frame_format format = source->format;
    if (format == FRAME_YUV420) {
        convert_420(source, true, part, rgb, stride, range);
    } else if (format == FRAME_NV12) {
        convert_420(source, false, part, rgb, stride, range);
    } else {
        for (int y = part.y; y < part.y + part.height; y++, rgb += stride) {
            const uint8_t *from = address(source, 0, part.x, y);
            uint8_t *to = rgb, *end = rgb + 3 * part.width;
            if (format == FRAME_BGR) {
                for (; to < end; to += 3 * LANES, from += 3 * LANES) {
                    pixels bgr = load_pixels(from);
                    store_pixels(to, bgr.channels[2], bgr.channels[1], bgr.channels[0]);
                }
            } else if (format == FRAME_GREY) {
                for (; to < end; to += 3 * LANES, from += LANES) store_pixels(to, load(from), load(from), load(from));
            } else {
                for (; to < end; to += 3 * LANES, from += 2 * LANES) {
                    bytes uv = load_alternate(from, 1);
                    store_tinted(to, load_alternate(from, 0), tint_of(widen_even(uv), widen_odd(uv), range), range);
                }
            }
        }
    }
}

/* Converts less than a vector's width by way of a copy, since a whole vector would reach past the rows. */
static void convert_strip(const frame *source, area part, uint8_t *rgb, size_t stride) {
    uint8_t planes[3][3 * LANES] = {{0}}, converted[3 * LANES];
    frame copy = {source->format, source->full_range, .planes = {planes[0], planes[1], planes[2]}};
    int skipped = part.x % 2, width = skipped + part.width;
    if (source->format >= FRAME_YUV420) width += width % 2;
    for (int y = part.y; y < part.y + part.height; y++, rgb += stride) {
        for (int plane = 0; plane < 3 && PAIR_BYTES[source->format][plane]; plane++) {
            bool is_luma = plane == 0 && source->format != FRAME_YUYV;
            int size = (is_luma ? skipped + part.width : width) * PAIR_BYTES[source->format][plane] / 2;
            memcpy(planes[plane], address(source, plane, part.x - skipped, y), (size_t)size);
        }
        convert_vectors(&copy, (area){0, 0, LANES, 1}, converted, 0);
        memcpy(rgb, converted + 3 * skipped, 3 * (size_t)part.width);
    }
}

void edgert_frame_convert(const frame *source, area part, uint8_t *rgb, size_t stride) {
    if (source->format == FRAME_RGB) {
        for (int y = part.y; y < part.y + part.height; y++, rgb += stride)
            memcpy(rgb, address(source, 0, 0, y) + 3 * part.x, 3 * (size_t)part.width);
        return;
    }
    for (int x = part.x, end = x + part.width, width; x < end; x += width, rgb += 3 * width) {
        width = x % 2 == 1 ? 1 : end - x < LANES ? end - x : (end - x) / LANES * LANES;
        (width < LANES ? convert_strip : convert_vectors)(source, (area){x, part.y, width, part.height}, rgb, stride);
    }
}
