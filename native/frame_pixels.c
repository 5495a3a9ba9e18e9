#include "frame_pixels.h"

#include "vectors.h"

/* The factors for Y are in 16384ths, and for chroma in 8192nds, so that all products are in 64ths of a level. */
typedef struct yuv_range {
    uint8_t black; /* a lower Y counts as this, as in OpenCV */
    int16_t y, v_to_red, u_to_green, v_to_green, u_to_blue;
} yuv_range;

static const yuv_range RANGES[] = {
    {16, 19071, 13074, -3203, -6660, 16531}, /* BT.601, limited */
    {0, 16384, 11485, -2819, -5850, 14516},  /* JPEG */
};

/* For each format and plane, the bytes that two pixels of a row take. */
static const uint8_t PAIR_BYTES[][3] = {
    [FRAME_RGB] = {6},          [FRAME_BGR] = {6},     [FRAME_GREY] = {2},
    [FRAME_YUV420] = {2, 1, 1}, [FRAME_NV12] = {2, 2}, [FRAME_YUYV] = {4},
};

static const uint8_t *address(const frame *source, int plane, int even_x, int y) {
    size_t row = (size_t)y >> (plane > 0), pairs = (size_t)even_x / 2;
    return source->planes[plane] + row * source->strides[plane] + pairs * PAIR_BYTES[source->format][plane];
}

/* What chroma adds to each channel of LANES pixels. */
typedef struct tint {
    word_pair red, green, blue;
} tint;

/* The samples are in the words' high bytes. */
INLINE tint tint_of(unsigned_words u_samples, unsigned_words v_samples, yuv_range range) {
    words u = (words)u_samples ^ INT16_MIN, v = (words)v_samples ^ INT16_MIN;
    return (tint){doubled(multiply_high(v, repeat(range.v_to_red))),
                  doubled(multiply_high(u, repeat(range.u_to_green)) + multiply_high(v, repeat(range.v_to_green))),
                  doubled(multiply_high(u, repeat(range.u_to_blue)))};
}

INLINE void store_tinted(uint8_t *rgb, bytes luma, tint added, yuv_range range) {
    word_pair y = scaled(widen(subtract_saturated(luma, (bytes){0} + range.black)), range.y);
    /* Only blue can overflow a word. */
    word_pair blue = {add_saturated(y.low, added.blue.low), add_saturated(y.high, added.blue.high)};
    store_pixels(rgb, narrow(plus(y, added.red)), narrow(plus(y, added.green)), narrow(blue));
}

/* A row of YUV, and the next if that has the same chroma. `u` is NULL for YUYV, and `v` also for NV12. */
typedef struct yuv_rows {
    const uint8_t *y, *next_y, *u, *v;
} yuv_rows;

/* Returns where a row has got to, and moves it on. */
INLINE const uint8_t *take(const uint8_t **row, size_t size) { return (*row += size) - size; }

INLINE void convert_yuv_rows(yuv_rows from, bool paired, size_t width, uint8_t *rgb, uint8_t *next_rgb,
                             yuv_range range) {
    const uint8_t *end = rgb + 3 * width;
    do {
        bytes luma;
        unsigned_words u, v;
        if (__builtin_expect(from.v != NULL, true)) {
            luma = load(take(&from.y, LANES));
            u = load_as_words(take(&from.u, LANES / 2)) << 8;
            v = load_as_words(take(&from.v, LANES / 2)) << 8;
        } else {
            bytes chroma = from.u ? load(take(&from.u, LANES)) : load_alternate(from.y, 1);
            luma = from.u ? load(take(&from.y, LANES)) : load_alternate(take(&from.y, 2 * LANES), 0);
            u = (unsigned_words)chroma << 8;
            v = (unsigned_words)chroma & 0xFF00;
        }
        tint added = tint_of(u, v, range);
        store_tinted(rgb, luma, added, range);
        rgb += 3 * LANES;
        if (__builtin_expect(!paired, false)) continue;
        store_tinted(next_rgb, load(take(&from.next_y, LANES)), added, range);
        next_rgb += 3 * LANES;
    } while (rgb < end);
}

INLINE void convert_yuv(const frame *source, area part, uint8_t *rgb, size_t stride) {
    yuv_range range = RANGES[source->full_range];
    const uint8_t *tops[3] = {NULL};
    size_t strides[3] = {0};
    UNROLLED for (int plane = 0; plane < 3; plane++) {
        if (!PAIR_BYTES[source->format][plane]) break;
        tops[plane] = address(source, plane, part.x, 0);
        strides[plane] = source->strides[plane];
    }
    for (size_t y = (size_t)part.y, end = y + (size_t)part.height; y < end;) {
        bool paired = tops[1] && y % 2 == 0 && y + 1 < end;
        yuv_rows from = {tops[0] + y * strides[0], tops[0] + (y + paired) * strides[0],
                         tops[1] ? tops[1] + y / 2 * strides[1] : NULL, tops[2] ? tops[2] + y / 2 * strides[2] : NULL};
        convert_yuv_rows(from, paired, (size_t)part.width, rgb, rgb + stride * paired, range);
        y += 1u + paired;
        rgb += stride << paired;
    }
}

/* The area starts at an even column, and its width is a multiple of LANES. */
VECTORISED static void convert_vectors(const frame *source, area part, uint8_t *rgb, size_t stride) {
    if (source->format >= FRAME_YUV420) {
        convert_yuv(source, part, rgb, stride);
        return;
    }
    for (int y = part.y; y < part.y + part.height; y++, rgb += stride) {
        const uint8_t *from = address(source, 0, part.x, y);
        uint8_t *to = rgb, *end = rgb + 3 * part.width;
        if (source->format == FRAME_BGR) {
            for (; to < end; to += 3 * LANES, from += 3 * LANES) {
                pixels bgr = load_pixels(from);
                store_pixels(to, bgr.channels[2], bgr.channels[1], bgr.channels[0]);
            }
        } else {
            for (; to < end; to += 3 * LANES, from += LANES) store_pixels(to, load(from), load(from), load(from));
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
    /* In up to three parts: a pixel that shares its chroma with one outside, whole vectors, and the rest. */
    for (int x = part.x, end = x + part.width, width; x < end; x += width, rgb += 3 * width) {
        width = x % 2 == 1 ? 1 : end - x < LANES ? end - x : (end - x) / LANES * LANES;
        (width < LANES ? convert_strip : convert_vectors)(source, (area){x, part.y, width, part.height}, rgb, stride);
    }
}
