// Transcendental functions. The common float32 ones are vector code: a reduction to a short interval, then
// a minimax polynomial whose coefficients were rounded one at a time, refitting the rest. The comments give
// the largest error in ulps, which tests/c/test_vector_math.c enforces. All else goes to libm.
#ifndef BRAZE_CODEGEN_CPU_VECTOR_MATH_H
#define BRAZE_CODEGEN_CPU_VECTOR_MATH_H

#include "codegen/cpu/vector_cast.h"

// ---- lane by lane ----

#define LANEWISE(name, R, parameters, expression) \
    OUTLINE v##R name##_##R parameters {          \
        for (int i = 0; i < LANES; i++)           \
            a[i] = expression;                    \
        return a;                                 \
    }
#define LIBM_F64(name) LANEWISE(name, f64, (vf64 a), __builtin_##name(a[i]))
#define LIBM_UNARY(name) LANEWISE(name, f32, (vf32 a), __builtin_##name##f(a[i])) LIBM_F64(name)
#define LIBM_BINARY(name, function)                                            \
    LANEWISE(name, f32, (vf32 a, vf32 b), __builtin_##function##f(a[i], b[i])) \
    LANEWISE(name, f64, (vf64 a, vf64 b), __builtin_##function(a[i], b[i]))

// Plain lgamma writes a global.
float lgammaf_r(float, int *);
double lgamma_r(double, int *);

// clang-format off
LIBM_F64(exp) LIBM_F64(log) LIBM_F64(tanh) LIBM_F64(erf)
LIBM_F64(sin) LIBM_F64(cos) LIBM_F64(expm1) LIBM_F64(log1p)
LIBM_UNARY(exp2) LIBM_UNARY(log2) LIBM_UNARY(log10) LIBM_UNARY(erfc)
LIBM_UNARY(tan) LIBM_UNARY(asin) LIBM_UNARY(acos) LIBM_UNARY(atan)
LIBM_UNARY(sinh) LIBM_UNARY(cosh) LIBM_UNARY(asinh) LIBM_UNARY(acosh) LIBM_UNARY(atanh)
LIBM_BINARY(rem, fmod) LIBM_BINARY(pow, pow) LIBM_BINARY(atan2, atan2)
LIBM_BINARY(hypot, hypot) LIBM_BINARY(nextafter, nextafter)
LANEWISE(lgamma, f32, (vf32 a), lgammaf_r(a[i], &(int){0}))
LANEWISE(lgamma, f64, (vf64 a), lgamma_r(a[i], &(int){0}))

// ---- shared pieces ----

// One step of Horner's rule.
INLINE vf32 horner(vf32 sum, vf32 x, float coefficient) {
    return fma_f32(sum, x, splat_f32(coefficient));
}
// clang-format on

// Adding this rounds a small float to an integer, and leaves that integer in the low bits of the sum.
#define INTEGER_SHIFTER 0x1.8p23f
// ln 2, with a first part short enough that its multiples are exact.
#define LN2_HIGH 0x1.62e4p-1f
#define LN2_LOW 0x1.7f7d1cp-20f

// x = n ln 2 + rest, with |rest| <= ln 2 / 2.
typedef struct {
    vf32 n, rest;
    vu32 shifted_n;
} Log2Split;

INLINE Log2Split split_by_ln2(vf32 x) {
    vf32 shifted = horner(x, splat_f32(1.442695f), INTEGER_SHIFTER), n = shifted - INTEGER_SHIFTER;
    return (Log2Split){n, fma_f32(n, splat_f32(-LN2_LOW), fma_f32(n, splat_f32(-LN2_HIGH), x)),
                       (vu32)shifted};
}

// 2^n, for an n from -126 to 127 in the low bits.
INLINE vf32 power_of_two(vu32 n) {
    return (vf32)((n << 23) + 0x3f800000);
}

// e^r - 1 for |r| <= ln 2 / 2.
INLINE vf32 expm1_near_zero(vf32 r) {
    vf32 p = horner(splat_f32(0.0013870647f), r, 0.008366259f);
    p = horner(horner(horner(p, r, 0.041667435f), r, 0.16666546f), r, 0.49999997f);
    return fma_f32(p, r * r, r);
}

// ---- exponentials ----

// 1.2 ulp.
INLINE vf32 exp_f32(vf32 x) {
    // Lanes that give zero, as masked scores do, are kept from underflowing: some processors take a hundred
    // cycles over that.
#if ON_AVX512
    enum { NOT_LESS = 5, CURRENT_ROUNDING = 4 };
    uint16_t nonzero = __builtin_ia32_cmpps512_mask(x, splat_f32(-104), NOT_LESS, -1, CURRENT_ROUNDING);
#else
    vbool zero = x < -104;
    x = (vf32)((vi32)x & ~zero);
#endif
    Log2Split split = split_by_ln2(at_most_f32(x, splat_f32(89)));
    vf32 r = split.rest, p = horner(splat_f32(0.0013820995f), r, 0.008368673f);
    p = horner(horner(horner(p, r, 0.041668262f), r, 0.16666521f), r, 0.49999994f);
    p = horner(horner(p, r, 1), r, 1);
#if ON_AVX512
    return __builtin_ia32_scalefps512_mask(p, split.n, (vf32){0}, nonzero, CURRENT_ROUNDING);
#else
    // In two steps, since 2^n itself may be out of range.
    vu32 half = split.shifted_n >> 1;
    return (vf32)((vi32)(p * power_of_two(half) * power_of_two(split.shifted_n - half)) & ~zero);
#endif
}

// 1.7 ulp.
INLINE vf32 expm1_f32(vf32 x) {
    Log2Split split = split_by_ln2(at_most_f32(at_least_f32(x, splat_f32(-20)), splat_f32(89)));
    // Halved, since 2^n itself may overflow.
    vf32 scale = power_of_two(split.shifted_n - 1);
    return BLEND(abs_f32(x) < 0x1p-25f, x, 2 * fma_f32(expm1_near_zero(split.rest), scale, scale - 0.5f));
}

// 2.1 ulp. It is (1 - t) / (1 + t) for t = e^(-2 |x|), each side with a single rounding.
INLINE vf32 tanh_f32(vf32 x) {
    Log2Split split = split_by_ln2(-2 * at_most_f32(abs_f32(x), splat_f32(10)));
    vf32 scale = power_of_two(split.shifted_n), p = expm1_near_zero(split.rest);
    return copysign_f32(fma_f32(p, scale, scale - 1) / fma_f32(p, scale, scale + 1), x);
}

// 1.8 ulp.
INLINE vf32 erf_f32(vf32 x) {
    vf32 a = at_most_f32(abs_f32(x), splat_f32(4)), square = a * a;
    vf32 near = horner(horner(splat_f32(-0.000603366f), square, 0.005001376f), square, -0.026772043f);
    near = horner(horner(horner(near, square, 0.112819605f), square, -0.37612507f), square, 0.12837915f);

    // Further out, 1 - erf is 2^t for a polynomial t.
    vf32 beyond = a - 0.875f;
    vf32 t = horner(horner(splat_f32(-0.0018475158f), beyond, 0.014713968f), beyond, -0.06675609f);
    t = horner(horner(horner(t, beyond, -1.1926559f), beyond, -3.50605f), beyond, -2.2113984f);
    vf32 shifted = t + INTEGER_SHIFTER, r = t - (shifted - INTEGER_SHIFTER);
    vf32 p = horner(horner(splat_f32(0.0013269407f), r, 0.009671294f), r, 0.055507112f);
    p = horner(horner(horner(p, r, 0.24022247f), r, 0.693147f), r, 1);
    vf32 far = 1 - (vf32)((vu32)p + ((vu32)shifted << 23));
    return copysign_f32(BLEND(beyond > 0, far, fma_f32(near, a, a)), x);
}

// ---- logarithms: 1 ulp, and 1.6 for log1p ----

// x = 2^n (1 + fraction), with 1 + fraction between the square roots of 1/2 and 2.
typedef struct {
    vi32 n;
    vf32 fraction;
} BinarySplit;

INLINE BinarySplit split_normal(vf32 x) {
    enum { ROOT_OF_HALF = 0x3f3504f3 };
    vi32 bits = (vi32)x - ROOT_OF_HALF;
    return (BinarySplit){bits >> 23, (vf32)((bits & 0x7fffff) + ROOT_OF_HALF) - 1};
}

// `x` itself only decides the special cases.
INLINE vf32 log_of_split(BinarySplit split, vf32 x) {
    vf32 n = f32_from_i32(split.n), f = split.fraction;
    vf32 p = horner(horner(splat_f32(-0.0762317f), f, 0.12914729f), f, -0.132475f);
    p = horner(horner(horner(p, f, 0.14180596f), f, -0.1660843f), f, 0.20002013f);
    p = horner(horner(horner(p, f, -0.2500161f), f, 0.33333325f), f, -0.49999988f);
    vf32 finite = fma_f32(n, splat_f32(LN2_HIGH), fma_f32(p, f * f, n * LN2_LOW) + f);
    vf32 special = BLEND(x == 0, splat_f32(-FLOAT_INFINITY), (vf32)((vi32)x | (x < 0)));
    return BLEND((x > 0) & (x < FLOAT_INFINITY), finite, special);
}

INLINE vf32 log_f32(vf32 x) {
    vbool subnormal = x < 0x1p-126f;
    BinarySplit split = split_normal(BLEND(subnormal, x * 0x1p23f, x));
    split.n -= subnormal & 23;
    return log_of_split(split, x);
}

INLINE vf32 log1p_f32(vf32 x) {
    // What the sum rounded away goes back into the fraction. For a large n it is zero.
    vf32 sum = 1 + x, lost = x - (sum - 1);
    BinarySplit split = split_normal(sum);
    split.fraction += lost * power_of_two((vu32)-min_i32(split.n, splat_i32(64)));
    return BLEND(x == 0, x, log_of_split(split, sum));
}

// ---- sine and cosine: 1.6 ulp ----

// Up to here the number of quarter turns has 20 bits, and its product with 33 bits of pi / 2 is exact.
#define LARGEST_REDUCED_ANGLE 0x1p20f

OUTLINE vf32 mend_huge_angles(vf32 results, vf32 x, int cosine) {
    for (int i = 0; i < LANES; i++)
        if (__builtin_fabsf(x[i]) > LARGEST_REDUCED_ANGLE)
            results[i] = cosine ? __builtin_cosf(x[i]) : __builtin_sinf(x[i]);
    return results;
}

INLINE vf32 sine_or_cosine(vf32 x, int cosine) {
    // |x| = n pi / 2 + r. Much cancels near the zeros, so this is done in float64.
    vf32 magnitude = abs_f32(x);
    vf64 angle = f64_from_f32(magnitude), shifter = splat_f64(0x1.8p52);
    vf64 shifted = fma_f64(angle, splat_f64(0x1.45f306dc9c883p-1), shifter), n = sub_f64(shifted, shifter);
    vf32 r = f32_from_f64(
        fma_f64(n, splat_f64(-0x1.0b4611a626331p-34), fma_f64(n, splat_f64(-0x1.921fb544p0), angle)));
    vu32 quadrant = (vu32)i32_from_i64(bits_from_f64(shifted)) + cosine;

    vf32 square = r * r;
    vf32 odd = horner(horner(splat_f32(-0.00019518285f), square, 0.008332189f), square, -0.16666655f);
    vf32 even = horner(horner(splat_f32(2.4432558e-05f), square, -0.0013887311f), square, 0.041666646f);
    vf32 result = BLEND((vi32)(quadrant << 31) >> 31, horner(horner(even, square, -0.5f), square, 1),
                        fma_f32(odd, square * r, r));
    result = (vf32)((vu32)result ^ (((quadrant << 30) ^ (cosine ? (vu32){0} : (vu32)x)) & 0x80000000));
    return __builtin_expect(any_lane(magnitude > LARGEST_REDUCED_ANGLE), 0)
               ? mend_huge_angles(result, x, cosine)
               : result;
}

INLINE vf32 sin_f32(vf32 x) {
    return sine_or_cosine(x, 0);
}

INLINE vf32 cos_f32(vf32 x) {
    return sine_or_cosine(x, 1);
}

#endif
