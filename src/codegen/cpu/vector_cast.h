// Casts, as scalar_cast does them, and the form that each dtype D has in memory. A register holds only
// values that its dtype can represent:
//   bool in bool;  u8, i8, u16, i16, i32 in i32;  u32, i64 in i64;  u64 in u64;
//   f64 in f64;  other floats in f32
// round_D makes it so. pack_D and unpack_D go between a register and the elements in memory, and bits_of_D
// and D_of_bits between a register and those elements zero-extended. A signalling float16 NaN may be quieted.
#ifndef BRAZE_CODEGEN_CPU_VECTOR_CAST_H
#define BRAZE_CODEGEN_CPU_VECTOR_CAST_H

#include "codegen/cpu/vector.h"

// ---- between register types ----

#define CAST(To, From, expression)             \
    INLINE v##To To##_from_##From(v##From a) { \
        return expression;                     \
    }
#define WIDENING_CAST(To, From, convert) \
    CAST(To, From, JOIN(To, convert(HALF_OF(a, 0)), convert(HALF_OF(a, 1))))
// `convert` makes a half of the result from each half, and `join` puts them together.
#define CAST64(To, From, convert, join)                                        \
    INLINE v##To To##_from_##From(v##From a) {                                 \
        halves_##From x = {a};                                                 \
        return join(To, convert(x.half[0], h##To), convert(x.half[1], h##To)); \
    }
#define JOIN32(R, low, high) CONCATENATE(low, high)
#define JOIN_LOW_WORDS(R, low, high) LOW_WORDS(low, high)
#define UNCHANGED(half, Type) half

// A float that does not fit, NaN included, becomes the lowest integer.
INLINE hf64 fit_or_lowest(hf64 a, double lowest) {
    return BLEND((hf64)((hi64)a & INT64_MAX) < -lowest, a, ((hf64){EACH_LOW_LANE(LANE_SAME, lowest)}));
}

#define TRUNCATE_TO_I32(half, Type) hi32_from_hf64(fit_or_lowest(half, -0x1p31))
#define TRUNCATE_TO_I64(half, Type) __builtin_convertvector(fit_or_lowest(half, -0x1p63), Type)
#define ROUND_TO_F32(half, Type) hf32_from_hf64(half)
#if ON_NEON
// Clang 14 takes a vector through float64, which rounds twice.
#define INTEGER_TO_F32(half, Type) ((Type){half[0], half[1]})
#else
#define INTEGER_TO_F32(half, Type) __builtin_convertvector(half, Type)
#endif

// clang-format off
CAST(bool, i32, a != 0)
CAST(bool, f32, a != 0)
CAST(bool, i64, ne_i64(a, splat_i64(0)))
CAST(bool, u64, ne_u64(a, splat_u64(0)))
CAST(bool, f64, ne_f64(a, splat_f64(0)))

CAST(i32, bool, a & 1)
CAST(i32, f32, __builtin_convertvector(BLEND(abs_f32(a) < 0x1p31f, a, splat_f32(-0x1p31f)), vi32))
CAST64(i32, i64, UNCHANGED, JOIN_LOW_WORDS)
CAST64(i32, u64, UNCHANGED, JOIN_LOW_WORDS)
CAST64(i32, f64, TRUNCATE_TO_I32, JOIN32)

CAST(f32, bool, (vf32)(a & (vi32)splat_f32(1)))
CAST(f32, i32, __builtin_convertvector(a, vf32))
CAST64(f32, i64, INTEGER_TO_F32, JOIN32)
CAST64(f32, u64, INTEGER_TO_F32, JOIN32)
CAST64(f32, f64, ROUND_TO_F32, JOIN32)

WIDENING_CAST(f64, i32, hf64_from_hi32)
WIDENING_CAST(f64, f32, hf64_from_hf32)
CAST(f64, bool, f64_from_i32(a & 1))
CAST64(f64, i64, __builtin_convertvector, JOIN)
CAST64(f64, u64, __builtin_convertvector, JOIN)

WIDENING_CAST(i64, i32, hi64_from_hi32)
CAST(i64, bool, i64_from_i32(a & 1))
CAST64(i64, u64, UNCHANGED, JOIN)
CAST64(i64, f64, TRUNCATE_TO_I64, JOIN)
CAST(i64, f32, i64_from_f64(f64_from_f32(a)))

WIDENING_CAST(u64, i32, hi64_from_hi32)
CAST(u64, bool, u64_from_i32(a & 1))
CAST64(u64, i64, UNCHANGED, JOIN)
CAST(u64, f64, u64_from_i64(select_i64(le_f64(splat_f64(0x1p63), a),
                                       xor_i64(i64_from_f64(sub_f64(a, splat_f64(0x1p63))), splat_i64(INT64_MIN)),
                                       i64_from_f64(a))))
CAST(u64, f32, u64_from_f64(f64_from_f32(a)))

// clang-format on

// ---- floats with fewer than eight bits of exponent ----

#define FLOAT_INFINITY __builtin_inff()

typedef struct {
    int bits, fraction_bits, bias;
    // The largest finite value, and what anything that rounds past it becomes.
    float largest, overflow;
} SmallFloat;

#define FORMAT_f8e4m3 ((SmallFloat){8, 3, 7, 448, 448})
#define FORMAT_f8e5m2 ((SmallFloat){8, 2, 15, 57344, FLOAT_INFINITY})
#define FORMAT_f16 ((SmallFloat){16, 10, 15, 65504, FLOAT_INFINITY})

INLINE vf32 smallest_normal(SmallFloat format) {
    return (vf32)splat_i32((128 - format.bias) << 23);
}

INLINE vf32 round_small_float(vf32 a, SmallFloat format) {
    vf32 magnitude = at_most_f32(abs_f32(a), splat_f32(2 * format.largest));
    // Adding this pushes out the digits that the format lacks.
    vf32 large = at_least_f32((vf32)((vi32)magnitude & 0x7f800000), smallest_normal(format)) *
                 (float)(1 << (23 - format.fraction_bits));
    vf32 rounded = magnitude + large - large;
    rounded = BLEND(rounded > format.largest, splat_f32(format.overflow), rounded);
    return copysign_f32((vf32)((vi32)rounded | (a != a)), a);
}

INLINE vi32 encode_small_float(vf32 a, SmallFloat format) {
    int shift = 23 - format.fraction_bits, sign = 1 << (format.bits - 1);
    vf32 magnitude = abs_f32(a), normal = smallest_normal(format);
    // With an implicit one added, a subnormal's digits are those of a normal number.
    vbool is_subnormal = magnitude < normal;
    vi32 digits = (vi32)(magnitude + (vf32)((vi32)normal & is_subnormal)) >> shift;
    vi32 finite = digits - ((127 - format.bias - is_subnormal) << format.fraction_bits);
    vi32 not_finite = format.overflow == FLOAT_INFINITY ? (vi32)a >> shift & (sign - 1) : splat_i32(sign - 1);
    return BLEND(magnitude <= format.largest, finite, not_finite) | ((vi32)a >> 31 & sign);
}

INLINE vf32 decode_small_float(vi32 code, SmallFloat format) {
    int shift = 23 - format.fraction_bits, sign = 1 << (format.bits - 1);
    vi32 digits = (code & (sign - 1)) << shift;
    vbool is_subnormal = digits < 1 << 23;
    vf32 magnitude = (vf32)(digits + ((127 - format.bias - is_subnormal) << 23)) -
                     (vf32)((vi32)smallest_normal(format) & is_subnormal);
    return (vf32)((vi32)magnitude | ((magnitude > format.largest) & 0x7f800000) |
                  (vi32)((vu32)(code & sign) << (32 - format.bits)));
}

// ---- each dtype ----

#define ROUNDING_TO(D, R, expression) \
    INLINE v##R round_##D(v##R a) {   \
        return (v##R)(expression);    \
    }
#define PACKING(D, R, bits, packing, unpacking) \
    INLINE packed##bits pack_##D(v##R a) {      \
        return packing;                         \
    }                                           \
    INLINE v##R unpack_##D(packed##bits a) {    \
        return unpacking;                       \
    }
#define SMALL_FLOAT(D, bits)                                               \
    ROUNDING_TO(D, f32, round_small_float(a, FORMAT_##D))                  \
    PACKING(D, f32, bits, narrow##bits(encode_small_float(a, FORMAT_##D)), \
            decode_small_float(widen##bits(a), FORMAT_##D))

INLINE vi64 bits_from_f64(vf64 a) {
    halves_f64 x = {a};
    return JOIN(i64, x.half[0], x.half[1]);
}

INLINE vf64 bits_to_f64(vi64 a) {
    halves_i64 x = {a};
    return JOIN(f64, x.half[0], x.half[1]);
}

// clang-format off
ROUNDING_TO(u8, i32, a & 0xff)
ROUNDING_TO(u16, i32, a & 0xffff)
ROUNDING_TO(i8, i32, (vi32)((vu32)a << 24) >> 24)
ROUNDING_TO(i16, i32, (vi32)((vu32)a << 16) >> 16)
ROUNDING_TO(u32, i64, and_i64(a, splat_i64(0xffffffff)))
ROUNDING_TO(bf16, f32, BLEND(a != a, (vu32)a | 0x400000, (vu32)a + 0x7fff + ((vu32)a >> 16 & 1)) & 0xffff0000)

PACKING(bool, bool, 8, narrow8(a & 1), widen8(a) != 0)
PACKING(u8, i32, 8, narrow8(a), widen8(a))
PACKING(i8, i32, 8, narrow8(a), widen_signed8((signed8)a))
PACKING(u16, i32, 16, narrow16(a), widen16(a))
PACKING(i16, i32, 16, narrow16(a), widen_signed16((signed16)a))
PACKING(u32, i64, 32, i32_from_i64(a), round_u32(i64_from_i32(a)))
PACKING(i32, i32, 32, a, a)
PACKING(u64, u64, 64, i64_from_u64(a), u64_from_i64(a))
PACKING(i64, i64, 64, a, a)
PACKING(bf16, f32, 16, narrow16((vi32)a >> 16), (vf32)((vu32)widen16(a) << 16))
PACKING(f32, f32, 32, (vi32)a, (vf32)a)
PACKING(f64, f64, 64, bits_from_f64(a), bits_to_f64(a))

SMALL_FLOAT(f8e4m3, 8)
SMALL_FLOAT(f8e5m2, 8)
#if HAS_FLOAT16
ROUNDING_TO(f16, f32, unpack_f16(pack_f16(a)))
#else
SMALL_FLOAT(f16, 16)
#endif

// X(dtype, register type, bits, register type of the bits)
#define STORAGE_TYPES(X)                                                               \
    X(bool, bool, 8, i32) X(u8, i32, 8, i32) X(i8, i32, 8, i32)                        \
    X(u16, i32, 16, i32) X(i16, i32, 16, i32) X(u32, i64, 32, i32) X(i32, i32, 32, i32) \
    X(u64, u64, 64, i64) X(i64, i64, 64, i64) X(f8e4m3, f32, 8, i32) X(f8e5m2, f32, 8, i32) \
    X(f16, f32, 16, i32) X(bf16, f32, 16, i32) X(f32, f32, 32, i32) X(f64, f64, 64, i64)
// clang-format on

#define widen32(a) a
#define widen64(a) a
#define narrow32(a) a
#define narrow64(a) a

#define BIT_CASTS(D, R, bits, Bits)         \
    INLINE v##Bits bits_of_##D(v##R a) {    \
        return widen##bits(pack_##D(a));    \
    }                                       \
    INLINE v##R D##_of_bits(v##Bits a) {    \
        return unpack_##D(narrow##bits(a)); \
    }
STORAGE_TYPES(BIT_CASTS)

#endif
