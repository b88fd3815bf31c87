// Included first, this makes the x86-64-v4 routines run on AVX2. Vectors keep their 64 bytes, which the C
// compiler splits up, and each intrinsic that variant/simd.h uses is done in two halves or lane by lane.
#ifndef BRAZE_TESTS_EMULATED_AVX512_H
#define BRAZE_TESTS_EMULATED_AVX512_H

#include <immintrin.h>

// Each half of the result is `operation`, in which HALF gives that half of an operand.
#define IN_HALVES(Whole, Half, operation)     \
    ({                                        \
        union {                               \
            Whole whole;                      \
            Half halves[2];                   \
        } result_;                            \
        for (int half = 0; half < 2; half++)  \
            result_.halves[half] = operation; \
        result_.whole;                        \
    })
#define HALF(Half, operand)         \
    ((union {                       \
         __typeof__(operand) whole; \
         Half halves[2];            \
     }){operand}                    \
         .halves[half])

#define EMULATE_ARITHMETIC(suffix, Whole, Half, Element)                                                   \
    static inline Whole emulated_fmadd_##suffix(Whole a, Whole b, Whole c) {                               \
        return IN_HALVES(Whole, Half, _mm256_fmadd_##suffix(HALF(Half, a), HALF(Half, b), HALF(Half, c))); \
    }                                                                                                      \
    static inline Whole emulated_max_##suffix(Whole a, Whole b) {                                          \
        return IN_HALVES(Whole, Half, _mm256_max_##suffix(HALF(Half, a), HALF(Half, b)));                  \
    }                                                                                                      \
    static inline Whole emulated_min_##suffix(Whole a, Whole b) {                                          \
        return IN_HALVES(Whole, Half, _mm256_min_##suffix(HALF(Half, a), HALF(Half, b)));                  \
    }                                                                                                      \
    static inline Whole emulated_load_##suffix(unsigned mask, const Element *from) {                       \
        Whole value = {0};                                                                                 \
        for (unsigned lane = 0; lane < sizeof(Whole) / sizeof(Element); lane++)                            \
            if (mask >> lane & 1)                                                                          \
                value[lane] = from[lane];                                                                  \
        return value;                                                                                      \
    }                                                                                                      \
    static inline void emulated_store_##suffix(Element *to, unsigned mask, Whole value) {                  \
        for (unsigned lane = 0; lane < sizeof(Whole) / sizeof(Element); lane++)                            \
            if (mask >> lane & 1)                                                                          \
                to[lane] = value[lane];                                                                    \
    }

EMULATE_ARITHMETIC(ps, __m512, __m256, float)
EMULATE_ARITHMETIC(pd, __m512d, __m256d, double)

static inline __m512 emulated_permute(__m512i sources, __m512 value) {
    __m512 result = value;
    for (int lane = 0; lane < 16; lane++)
        result[lane] = value[((__v16si)sources)[lane]];
    return result;
}

#define _mm512_permutexvar_ps emulated_permute
#define _mm512_fmadd_ps emulated_fmadd_ps
#define _mm512_fmadd_pd emulated_fmadd_pd
#define _mm512_max_ps emulated_max_ps
#define _mm512_max_pd emulated_max_pd
#define _mm512_min_ps emulated_min_ps
#define _mm512_min_pd emulated_min_pd
#define _mm512_maskz_loadu_ps emulated_load_ps
#define _mm512_maskz_loadu_pd emulated_load_pd
#define _mm512_mask_storeu_ps emulated_store_ps
#define _mm512_mask_storeu_pd emulated_store_pd
#define _mm512_cvtepi8_epi32(a) \
    IN_HALVES(__m512i, __m256i, _mm256_cvtepi8_epi32(_mm_cvtsi64_si128((a)[half])))
#define _mm512_cvtepu16_epi32(a) IN_HALVES(__m512i, __m256i, _mm256_cvtepu16_epi32(HALF(__m128i, a)))
#define _mm512_cvtph_ps(a) IN_HALVES(__m512, __m256, _mm256_cvtph_ps(HALF(__m128i, a)))

// No register holds a vector, and the routines' only assembly is an empty hint about that. System headers
// use the keyword too, so they come first.
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define __asm__(...)

#endif
