// One vector of `real`: the only file that names an instruction.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_SIMD_H
#define BRAZE_RUNTIME_CPU_VARIANT_SIMD_H

#include "runtime/cpu/variant/variant.h"

#if REAL_BITS == 64
#define BY_TYPE(single, wide) wide
#else
#define BY_TYPE(single, wide) single
#endif

#if defined(FOR_X86_V4)
#include <immintrin.h>
#define X86(operation) BY_TYPE(_mm512_##operation##_ps, _mm512_##operation##_pd)
#elif defined(FOR_X86_V3)
#include <immintrin.h>
#define X86(operation) BY_TYPE(_mm256_##operation##_ps, _mm256_##operation##_pd)
#elif defined(FOR_AARCH64)
#include <arm_neon.h>
#endif

typedef real Vector __attribute__((vector_size(VECTOR_BYTES)));
typedef real UnalignedVector __attribute__((vector_size(VECTOR_BYTES), aligned(REAL_BYTES), may_alias));
typedef real_bits Bits __attribute__((vector_size(VECTOR_BYTES)));

#define LANES_2(f, x, i) f(x, i), f(x, (i) + 1)
#define LANES_4(f, x, i) LANES_2(f, x, i), LANES_2(f, x, (i) + 2)
#define LANES_8(f, x, i) LANES_4(f, x, i), LANES_4(f, x, (i) + 4)
#define LANES_16(f, x, i) LANES_8(f, x, i), LANES_8(f, x, (i) + 8)
#if LANES == 16
#define EACH_LANE(f, x) LANES_16(f, x, 0)
#elif LANES == 8
#define EACH_LANE(f, x) LANES_8(f, x, 0)
#elif LANES == 4
#define EACH_LANE(f, x) LANES_4(f, x, 0)
#else
#define EACH_LANE(f, x) LANES_2(f, x, 0)
#endif
#define SAME_IN_LANE(x, lane) (x)
#define PLUS_LANE(x, lane) ((x) + (lane))

// Lane i of the result is lane source(x, i) of a and b laid end to end.
#if defined(__clang__)
#define SHUFFLE(a, b, source, x) __builtin_shufflevector(a, b, EACH_LANE(source, x))
#else
#define SHUFFLE(a, b, source, x) __builtin_shuffle(a, b, (Bits){EACH_LANE(source, x)})
#endif
// Of each pair of runs of `run` lanes, the first (or second) from a and then the same one from b.
#define FIRST_RUNS(run, lane) ((lane) & (run) ? LANES + (lane) - (run) : (lane))
#define SECOND_RUNS(run, lane) ((lane) & (run) ? LANES + (lane) : ((lane) + (run)) % LANES)
#define OTHER_RUN(run, lane) (((lane) ^ (run)) % LANES)

INLINE Vector splat(real value) {
    return (Vector){EACH_LANE(SAME_IN_LANE, value)};
}

// All ones in the first `count` lanes. `count` may lie outside the vector.
INLINE Bits first_lanes(int64_t count) {
    return (Bits)((Vector){EACH_LANE(PLUS_LANE, 0)} < splat((real)count));
}

INLINE Vector choose(Bits condition, Vector yes, Vector no) {
    return (Vector)((condition & (Bits)yes) | (~condition & (Bits)no));
}

INLINE Vector load(const real *from) {
    return *(const UnalignedVector *)from;
}

INLINE void store(real *to, Vector value) {
    *(UnalignedVector *)to = value;
}

// Reads `count` elements, from 0 to LANES. The other lanes are zero.
INLINE Vector load_first(const real *from, int64_t count) {
#if defined(FOR_X86_V4)
    return X86(maskz_loadu)((1U << count) - 1, from);
#elif defined(FOR_X86_V3)
    return X86(maskload)(from, (__m256i)first_lanes(count));
#else
    Vector value = {0};
    FOR_UNROLLED (int lane = 0; lane < LANES; lane++)
        if (lane < count)
            value[lane] = from[lane];
    return value;
#endif
}

INLINE void store_first(real *to, Vector value, int64_t count) {
#if defined(FOR_X86_V4)
    X86(mask_storeu)(to, (1U << count) - 1, value);
#elif defined(FOR_X86_V3)
    X86(maskstore)(to, (__m256i)first_lanes(count), value);
#else
    FOR_UNROLLED (int lane = 0; lane < LANES; lane++)
        if (lane < count)
            to[lane] = value[lane];
#endif
}

#if REAL_BITS == 32
typedef int32_t Integers __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t Unsigned16 __attribute__((vector_size(2 * LANES), aligned(1), may_alias));

// GCC widens a generic vector in halves, or lane by lane.
INLINE Vector load_signed8(const void *from) {
#if defined(FOR_X86_V4)
    Integers wide = (Integers)_mm512_cvtepi8_epi32(_mm_loadu_si128(from));
#elif defined(FOR_X86_V3)
    Integers wide = (Integers)_mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
#else
    // Each byte goes to the top of its lane, and an arithmetic shift brings it down.
    int32_t word;
    __builtin_memcpy(&word, from, sizeof word);
    Bits tops = (Bits){EACH_LANE(SAME_IN_LANE, word)} * (Bits){1 << 24, 1 << 16, 1 << 8, 1};
    Integers wide = (Integers)tops >> 24;
#endif
    return __builtin_convertvector(wide, Vector);
}

INLINE Bits load_unsigned16(const void *from) {
#if defined(FOR_X86_V4)
    return (Bits)_mm512_cvtepu16_epi32(_mm256_loadu_si256(from));
#elif defined(FOR_X86_V3)
    return (Bits)_mm256_cvtepu16_epi32(_mm_loadu_si128(from));
#elif defined(FOR_AARCH64)
    return (Bits)vmovl_u16(vld1_u16(from));
#else
    return __builtin_convertvector(*(const Unsigned16 *)from, Bits);
#endif
}

INLINE Vector load_halves(const void *from) {
#if defined(FOR_X86_V4)
    return _mm512_cvtph_ps(_mm256_loadu_si256(from));
#elif defined(FOR_X86_V3)
    return _mm256_cvtph_ps(_mm_loadu_si128(from));
#elif defined(FOR_AARCH64)
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
#else
    Bits half = load_unsigned16(from);
    Integers magnitude = (Integers)(half & 0x7fff);
    Bits normal = (((Bits)magnitude << 13) + (112 << 23)) | ((Bits)(magnitude >= 0x7c00) & 0x7f800000);
    Vector subnormal = __builtin_convertvector(magnitude, Vector) * 0x1p-24F;
    return (Vector)((Bits)choose((Bits)(magnitude < 0x400), subnormal, (Vector)normal) | (half & 0x8000)
                                                                                             << 16);
#endif
}
#endif

// Spelled out because a compiler may decline to contract some loops, and a sum would then depend on the
// shape of the tile that it fell into.
INLINE Vector multiply_add(Vector a, Vector b, Vector sum) {
#if defined(X86)
    return X86(fmadd)(a, b, sum);
#elif defined(FOR_AARCH64)
    return BY_TYPE(vfmaq_f32, vfmaq_f64)(sum, a, b);
#else
    return a * b + sum;
#endif
}

// Both keep `best` where either is NaN.
INLINE Vector maximum(Vector value, Vector best) {
#if defined(X86)
    return X86(max)(value, best);
#else
    return choose((Bits)(value > best), value, best);
#endif
}

INLINE Vector minimum(Vector value, Vector best) {
#if defined(X86)
    return X86(min)(value, best);
#else
    return choose((Bits)(value < best), value, best);
#endif
}

// Lane i of the result is lane sources[i] of `value`.
INLINE Vector permute(Vector value, Bits sources) {
#if defined(FOR_X86_V4) && REAL_BITS == 32
    return _mm512_permutexvar_ps((__m512i)sources, value);
#elif defined(FOR_X86_V3) && REAL_BITS == 32
    return _mm256_permutevar8x32_ps(value, (__m256i)sources);
#else
    Vector result = value;
    FOR_UNROLLED (int lane = 0; lane < LANES; lane++)
        result[lane] = value[sources[lane]];
    return result;
#endif
}

// Stops the compiler from loading `value` again for each of its uses.
INLINE Vector in_register(Vector value) {
#if defined(X86)
    __asm__("" : "+v"(value));
#endif
    return value;
}

// The sums of the lanes of four vectors.
INLINE void sum_four(const Vector *v, real *sums) {
    Vector low = SHUFFLE(v[0], v[1], FIRST_RUNS, 1) + SHUFFLE(v[0], v[1], SECOND_RUNS, 1);
    Vector high = SHUFFLE(v[2], v[3], FIRST_RUNS, 1) + SHUFFLE(v[2], v[3], SECOND_RUNS, 1);
#if LANES == 2
    store(sums, low);
    store(sums + 2, high);
#else
    Vector all = SHUFFLE(low, high, FIRST_RUNS, 2) + SHUFFLE(low, high, SECOND_RUNS, 2);
    if (LANES > 4)
        all += SHUFFLE(all, all, OTHER_RUN, 4);
    if (LANES > 8)
        all += SHUFFLE(all, all, OTHER_RUN, 8);
    FOR_UNROLLED (int i = 0; i < 4; i++)
        sums[i] = all[i];
#endif
}

// Interleaves the low (half 0) or high (half 1) halves of each 16 bytes of a and b.
#define INTERLEAVED(half, lane) ((lane) / 4 * 4 + (half)*2 + (lane) % 4 / 2 + (lane) % 2 * LANES)
#define EXCHANGE_RUNS(v, run)                             \
    FOR_UNROLLED (int i = 0; i < LANES; i++) {            \
        if (i & (run))                                    \
            continue;                                     \
        Vector a = (v)[i], b = (v)[i + (run)];            \
        (v)[i] = SHUFFLE(a, b, FIRST_RUNS, run);          \
        (v)[i + (run)] = SHUFFLE(a, b, SECOND_RUNS, run); \
    }

// Transposes LANES vectors: first within each 16 bytes, where shuffles are cheapest, then across them.
INLINE void transpose_vectors(Vector *v) {
#if REAL_BITS == 32
    FOR_UNROLLED (int pass = 0; pass < 2; pass++) {
        FOR_UNROLLED (int i = 0; i < LANES; i += 4) {
            Vector a = v[i], b = v[i + 1], c = v[i + 2], d = v[i + 3];
            v[i] = SHUFFLE(a, c, INTERLEAVED, 0);
            v[i + 1] = SHUFFLE(a, c, INTERLEAVED, 1);
            v[i + 2] = SHUFFLE(b, d, INTERLEAVED, 0);
            v[i + 3] = SHUFFLE(b, d, INTERLEAVED, 1);
        }
    }
#else
    EXCHANGE_RUNS(v, 1)
#if LANES > 2
    EXCHANGE_RUNS(v, 2)
#endif
#endif
#if LANES > 4
    EXCHANGE_RUNS(v, 4)
#endif
#if LANES > 8
    EXCHANGE_RUNS(v, 8)
#endif
}

#endif
