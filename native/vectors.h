/* Vectors for NEON and AVX2. Arithmetic is the compiler's own; here is only what it has no operator for.
 *
 * An AVX2 vector is two NEON vectors side by side: unless it says otherwise, an operation treats each 16 bytes alone.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The library is built for CPUs without vectors, so that it can tell them so. Functions that use any are VECTORISED. */
#if defined(__x86_64__)
#include <immintrin.h>
#define VECTORISED __attribute__((target("avx2")))
enum { LANES = 32 };
#else
#include <arm_neon.h>
#if defined(__ARM_NEON)
#define VECTORISED
#else /* Pi OS's compiler builds for ARMv6 */
#define VECTORISED __attribute__((target("arch=armv7-a,fpu=neon")))
#endif
enum { LANES = 16 };
#endif

#define INLINE VECTORISED static inline __attribute__((always_inline))
/* Arrays of vectors stay in registers only if the loops over them are unrolled. */
#define UNROLLED _Pragma("GCC unroll 8")
#define ROLLED _Pragma("GCC unroll 1")

typedef uint8_t bytes __attribute__((vector_size(LANES)));
typedef int16_t words __attribute__((vector_size(LANES)));
typedef uint16_t unsigned_words __attribute__((vector_size(LANES)));

/* These are as long on any CPU. */
typedef uint16_t eight_words __attribute__((vector_size(16)));
typedef int32_t four_integers __attribute__((vector_size(16)));

/* LANES pixels, with a vector for each channel. */
typedef struct pixels {
    bytes channels[3];
} pixels;

typedef struct word_pair {
    words low, high;
} word_pair;

INLINE bytes load(const uint8_t *from) {
    bytes loaded;
    memcpy(&loaded, from, sizeof loaded);
    return loaded;
}

INLINE words repeat(int16_t value) { return (words){0} + value; }

#if defined(__x86_64__)

/* a * b / 32768, rounded. */
INLINE words multiply_high(words a, words b) { return (words)_mm256_mulhrs_epi16((__m256i)a, (__m256i)b); }

INLINE words add_saturated(words a, words b) { return (words)_mm256_adds_epi16((__m256i)a, (__m256i)b); }
INLINE bytes subtract_saturated(bytes a, bytes b) { return (bytes)_mm256_subs_epu8((__m256i)a, (__m256i)b); }

/* a[0], b[0], a[1], b[1] and so on, from their first halves or from their second. */
INLINE bytes interleave(bytes a, bytes b, int half) {
    return (bytes)(half ? _mm256_unpackhi_epi8((__m256i)a, (__m256i)b) : _mm256_unpacklo_epi8((__m256i)a, (__m256i)b));
}

/* Each word twice. */
INLINE word_pair doubled(words all) {
    return (word_pair){(words)_mm256_unpacklo_epi16((__m256i)all, (__m256i)all),
                       (words)_mm256_unpackhi_epi16((__m256i)all, (__m256i)all)};
}

/* Each byte times 128. */
INLINE word_pair widen(bytes all) {
    return (word_pair){(words)interleave(all, (bytes){0}, 0) << 7, (words)interleave(all, (bytes){0}, 1) << 7};
}

/* Each word over 64, rounded and clamped to a byte, in the order that `widen` took them from. */
INLINE bytes narrow(word_pair all) {
    return (bytes)_mm256_packus_epi16((__m256i)multiply_high(all.low, repeat(512)),
                                      (__m256i)multiply_high(all.high, repeat(512)));
}

/* Each 16 bytes come from `distance` past the last. */
INLINE bytes load_apart(const uint8_t *from, size_t distance) {
    return (bytes)_mm256_loadu2_m128i((const void *)(from + distance), (const void *)from);
}

/* LANES / 2 bytes, in their order. */
INLINE unsigned_words load_as_words(const uint8_t *from) {
    return (unsigned_words)_mm256_cvtepu8_epi16(_mm_loadu_si128((const void *)from));
}

/* These widen or narrow values that fit. GCC makes slow code of __builtin_convertvector for them. */
INLINE eight_words load_eight_bytes(const uint8_t *from) {
    return (eight_words)_mm_cvtepu8_epi16(_mm_loadu_si64(from));
}
INLINE four_integers load_four_words(const uint16_t *from) {
    return (four_integers)_mm_cvtepu16_epi32(_mm_loadu_si64(from));
}
INLINE void store_eight_bytes(uint8_t *to, eight_words all) {
    _mm_storeu_si64(to, _mm_packus_epi16((__m128i)all, (__m128i)all));
}
INLINE eight_words as_words(four_integers all) { return (eight_words)_mm_packus_epi32((__m128i)all, (__m128i)all); }

/* Every other one of 2 * LANES bytes in their order, from the first or from the second. */
INLINE bytes load_alternate(const uint8_t *from, int first) {
    unsigned_words low = (unsigned_words)load(from) >> 8 * first,
                   high = (unsigned_words)load(from + LANES) >> 8 * first;
    return (bytes)_mm256_permute4x64_epi64(_mm256_packus_epi16((__m256i)(low & 255), (__m256i)(high & 255)), 0xD8);
}

/* Sixteen pixels lie in three parts of 16 bytes. As 3 and 16 have no common factor, a channel's bytes are all at
 * different places in their parts: blends move them between the parts and one vector, and a shuffle orders that. */
#define EACH_PLACE(F) \
    F(0), F(1), F(2), F(3), F(4), F(5), F(6), F(7), F(8), F(9), F(10), F(11), F(12), F(13), F(14), F(15)
#define PLACES(F) ((__m256i)(bytes){EACH_PLACE(F), EACH_PLACE(F)})

/* Takes `a` at the places 0, 3, 6..., `b` at 1, 4, 7... and `c` at the rest. */
INLINE __m256i blend(__m256i a, __m256i b, __m256i c) {
#define IS_SECOND(place) (place % 3 == 1 ? 255 : 0)
#define IS_THIRD(place) (place % 3 == 2 ? 255 : 0)
    return _mm256_blendv_epi8(_mm256_blendv_epi8(a, b, PLACES(IS_SECOND)), c, PLACES(IS_THIRD));
}

INLINE pixels load_pixels(const uint8_t *from) {
#define PLACE_OF(pixel) (uint8_t)((3 * pixel + channel) % 16)
    __m256i parts[3];
    pixels loaded;
    UNROLLED for (int part = 0; part < 3; part++) parts[part] = (__m256i)load_apart(from + 16 * part, 48);
    UNROLLED for (int channel = 0; channel < 3; channel++) {
        __m256i unordered = blend(parts[channel], parts[(channel + 2) % 3], parts[(channel + 1) % 3]);
        loaded.channels[channel] = (bytes)_mm256_shuffle_epi8(unordered, PLACES(PLACE_OF));
    }
    return loaded;
}

INLINE void store_pixels(uint8_t *to, bytes red, bytes green, bytes blue) {
#define PIXEL_AT(place) (uint8_t)(11 * (16 + place - channel) % 16)
    __m256i placed[3] = {(__m256i)red, (__m256i)green, (__m256i)blue};
    UNROLLED for (int channel = 0; channel < 3; channel++) {
        placed[channel] = _mm256_shuffle_epi8(placed[channel], PLACES(PIXEL_AT));
    }
    UNROLLED for (int part = 0; part < 3; part++) {
        __m256i blended = blend(placed[part], placed[(part + 1) % 3], placed[(part + 2) % 3]);
        _mm256_storeu2_m128i((void *)(to + 16 * part + 48), (void *)(to + 16 * part), blended);
    }
}

#else

INLINE words multiply_high(words a, words b) { return (words)vqrdmulhq_s16((int16x8_t)a, (int16x8_t)b); }

INLINE words add_saturated(words a, words b) { return (words)vqaddq_s16((int16x8_t)a, (int16x8_t)b); }
INLINE bytes subtract_saturated(bytes a, bytes b) { return (bytes)vqsubq_u8((uint8x16_t)a, (uint8x16_t)b); }

INLINE bytes interleave(bytes a, bytes b, int half) { return (bytes)vzipq_u8((uint8x16_t)a, (uint8x16_t)b).val[half]; }

INLINE word_pair doubled(words all) {
    int16x8x2_t both = vzipq_s16((int16x8_t)all, (int16x8_t)all);
    return (word_pair){(words)both.val[0], (words)both.val[1]};
}

INLINE word_pair widen(bytes all) {
    return (word_pair){(words)vshll_n_u8(vget_low_u8((uint8x16_t)all), 7),
                       (words)vshll_n_u8(vget_high_u8((uint8x16_t)all), 7)};
}

INLINE bytes narrow(word_pair all) {
    return (bytes)vcombine_u8(vqrshrun_n_s16((int16x8_t)all.low, 6), vqrshrun_n_s16((int16x8_t)all.high, 6));
}

INLINE bytes load_apart(const uint8_t *from, size_t distance __attribute__((unused))) { return load(from); }

INLINE unsigned_words load_as_words(const uint8_t *from) { return (unsigned_words)vmovl_u8(vld1_u8(from)); }

INLINE eight_words load_eight_bytes(const uint8_t *from) { return load_as_words(from); }
INLINE four_integers load_four_words(const uint16_t *from) { return (four_integers)vmovl_u16(vld1_u16(from)); }
INLINE void store_eight_bytes(uint8_t *to, eight_words all) { vst1_u8(to, vmovn_u16((uint16x8_t)all)); }
INLINE eight_words as_words(four_integers all) {
    return (eight_words)vcombine_u16(vmovn_u32((uint32x4_t)all), vdup_n_u16(0));
}

INLINE bytes load_alternate(const uint8_t *from, int first) { return (bytes)vld2q_u8(from).val[first]; }

INLINE pixels load_pixels(const uint8_t *from) {
    uint8x16x3_t loaded = vld3q_u8(from);
    return (pixels){{(bytes)loaded.val[0], (bytes)loaded.val[1], (bytes)loaded.val[2]}};
}

INLINE void store_pixels(uint8_t *to, bytes red, bytes green, bytes blue) {
    uint8x16x3_t channels = {{(uint8x16_t)red, (uint8x16_t)green, (uint8x16_t)blue}};
    vst3q_u8(to, channels);
}

#endif

INLINE word_pair scaled(word_pair all, int16_t factor) {
    return (word_pair){multiply_high(all.low, repeat(factor)), multiply_high(all.high, repeat(factor))};
}

INLINE word_pair plus(word_pair a, word_pair b) { return (word_pair){a.low + b.low, a.high + b.high}; }
