// Arithmetic on the register types R: bool, i32, i64, u64, f32 and f64. <name>_R means what the operation
// of that name means in ir/scalar.h, and traps on no input.
#ifndef BRAZE_CODEGEN_CPU_VECTOR_H
#define BRAZE_CODEGEN_CPU_VECTOR_H

#include "codegen/cpu/vector_target.h"

// ---- scalars ----

INLINE int64_t mod_index(int64_t a, int64_t b) {
    int64_t remainder = b == 0 || b == -1 ? 0 : a % b;
    return remainder && (remainder ^ b) < 0 ? remainder + b : remainder;
}

INLINE int64_t floordiv_index(int64_t a, int64_t b) {
    return b == 0 ? 0 : b == -1 ? -a : a / b - (a % b && (a ^ b) < 0);
}

INLINE int64_t min_index(int64_t a, int64_t b) {
    return a < b ? a : b;
}

INLINE int64_t max_index(int64_t a, int64_t b) {
    return a < b ? b : a;
}

INLINE double f64_from_bits(int64_t bits) {
    double value;
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

// ---- defining an operation from its expression in a and b, for lanes of either width ----

#define JOIN(R, low, high) ((halves_##R){.half = {(h##R)(low), (h##R)(high)}}.whole)

#define UNARY32(name, R, expression) \
    INLINE v##R name##_##R(v##R a) { \
        return (v##R)(expression);   \
    }
#define BINARY32(name, R, expression)        \
    INLINE v##R name##_##R(v##R a, v##R b) { \
        return (v##R)(expression);           \
    }
#define COMPARISON32(name, R, expression)     \
    INLINE vbool name##_##R(v##R a, v##R b) { \
        return expression;                    \
    }
#define UNARY64(name, R, expression)                  \
    INLINE v##R name##_##R(v##R first) {              \
        halves_##R x = {first};                       \
        h##R a = x.half[0], low = (h##R)(expression); \
        a = x.half[1];                                \
        return JOIN(R, low, expression);              \
    }
#define BY_HALVES(name, Result, R, expression, result)               \
    INLINE Result name##_##R(v##R first, v##R second) {              \
        halves_##R x = {first}, y = {second};                        \
        h##R a = x.half[0], b = y.half[0], low = (h##R)(expression); \
        a = x.half[1], b = y.half[1];                                \
        h##R high = (h##R)(expression);                              \
        return result;                                               \
    }
#define BINARY64(name, R, expression) BY_HALVES(name, v##R, R, expression, JOIN(R, low, high))
#define COMPARISON64(name, R, expression) BY_HALVES(name, vbool, R, expression, LOW_WORDS(low, high))

// ---- making and choosing lanes ----

INLINE vi32 splat_i32(int32_t x) {
    return (vi32){EACH_LANE(LANE_SAME, x)};
}

INLINE vf32 splat_f32(float x) {
    return (vf32){EACH_LANE(LANE_SAME, x)};
}

#define splat_bool(truth) splat_i32((truth) ? -1 : 0)

#define SELECT32(R)                                          \
    INLINE v##R select_##R(vbool where, v##R yes, v##R no) { \
        return BLEND(where, yes, no);                        \
    }
SELECT32(bool)
SELECT32(i32)
SELECT32(f32)

#define SPLAT_AND_SELECT64(R, type)                                                    \
    INLINE v##R splat_##R(type x) {                                                    \
        h##R half = {EACH_LOW_LANE(LANE_SAME, x)};                                     \
        return JOIN(R, half, half);                                                    \
    }                                                                                  \
    INLINE v##R select_##R(vbool where, v##R yes, v##R no) {                           \
        halves_##R x = {yes}, y = {no};                                                \
        return JOIN(R, BLEND(hi64_from_hi32(HALF_OF(where, 0)), x.half[0], y.half[0]), \
                    BLEND(hi64_from_hi32(HALF_OF(where, 1)), x.half[1], y.half[1]));   \
    }
SPLAT_AND_SELECT64(i64, int64_t)
SPLAT_AND_SELECT64(u64, uint64_t)
SPLAT_AND_SELECT64(f64, double)

INLINE vi32 iota_i32(void) {
    return (vi32){EACH_LANE(LANE_PLUS, 0)};
}

INLINE vi64 iota_i64(void) {
    hi64 low = {EACH_LOW_LANE(LANE_PLUS, 0)};
    return JOIN(i64, low, low + LANES / 2);
}

INLINE vbool first_lanes(int n) {
    return iota_i32() < n;
}

// ---- arithmetic ----

// clang-format off
#define NUMBER_OPERATIONS(R, bits)  \
    BINARY##bits(add, R, a + b)     \
    BINARY##bits(sub, R, a - b)     \
    BINARY##bits(mul, R, a * b)     \
    UNARY##bits(neg, R, -a)         \
    COMPARISON##bits(eq, R, a == b) \
    COMPARISON##bits(ne, R, a != b) \
    COMPARISON##bits(lt, R, a < b)  \
    COMPARISON##bits(le, R, a <= b)

#define BIT_OPERATIONS(R, bits) \
    BINARY##bits(and, R, a & b) \
    BINARY##bits(or, R, a | b)  \
    BINARY##bits(xor, R, a ^ b) \
    UNARY##bits(not, R, ~a)

#define INTEGER_OPERATIONS(R, bits)          \
    NUMBER_OPERATIONS(R, bits)               \
    BIT_OPERATIONS(R, bits)                  \
    BINARY##bits(min, R, BLEND(b < a, b, a)) \
    BINARY##bits(max, R, BLEND(b > a, b, a))

// `Native` names one register of the type, and `Bits` is the integer vector of its size.
#define FLOAT_OPERATIONS(R, bits, Native, Bits)                     \
    NUMBER_OPERATIONS(R, bits)                                      \
    BINARY##bits(div, R, a / b)                                     \
    BINARY##bits(min, R, BLEND(b != b, b, at_most_##Native(a, b)))  \
    BINARY##bits(max, R, BLEND(b != b, b, at_least_##Native(a, b))) \
    UNARY##bits(abs, R, (Bits)a & INT##bits##_MAX)                  \
    BINARY##bits(copysign, R, ((Bits)a & INT##bits##_MAX) | ((Bits)b & INT##bits##_MIN))

BIT_OPERATIONS(bool, 32)
BINARY32(add, bool, a | b)
BINARY32(max, bool, a | b)
BINARY32(mul, bool, a & b)
BINARY32(min, bool, a & b)
BINARY32(eq, bool, ~(a ^ b))
BINARY32(ne, bool, a ^ b)
BINARY32(lt, bool, ~a & b)
BINARY32(le, bool, ~a | b)

INTEGER_OPERATIONS(i32, 32)
UNARY32(abs, i32, (a ^ (a >> 31)) - (a >> 31))
BINARY32(shl, i32, (vi32)((vu32)a << (vu32)(b & 31)) & ((vu32)b < 32))
BINARY32(shr, i32, a >> ((b | ((vu32)b >= 32)) & 31))

INTEGER_OPERATIONS(i64, 64)
UNARY64(abs, i64, BLEND(a < 0, -a, a))
BINARY64(shl, i64, (hi64)((hu64)a << (hu64)(b & 63)) & (hi64)((hu64)b < 64))
BINARY64(shr, i64, a >> ((b | (hi64)((hu64)b >= 64)) & 63))

INTEGER_OPERATIONS(u64, 64)
UNARY64(abs, u64, a)
BINARY64(shl, u64, (a << (b & 63)) & (hu64)(b < 64))
BINARY64(shr, u64, (a >> (b & 63)) & (hu64)(b < 64))

FLOAT_OPERATIONS(f32, 32, f32, vi32)
FLOAT_OPERATIONS(f64, 64, hf64, hi64)
UNARY64(floor, f64, floor_hf64(a))
UNARY64(ceil, f64, ceil_hf64(a))
UNARY64(trunc, f64, trunc_hf64(a))
UNARY64(round, f64, round_hf64(a))
UNARY64(sqrt, f64, sqrt_hf64(a))
// clang-format on

INLINE vf64 fma_f64(vf64 a, vf64 b, vf64 c) {
    halves_f64 x = {a}, y = {b}, z = {c};
    return JOIN(f64, fma_hf64(x.half[0], y.half[0], z.half[0]), fma_hf64(x.half[1], y.half[1], z.half[1]));
}

// ---- integer division ----

// A quotient of 32-bit integers is exact in float64, up to the truncation.
INLINE vi32 div_i32(vi32 a, vi32 b) {
    vbool by_zero = b == 0, by_minus_one = b == -1;
    vi32 dividend = ((a ^ by_minus_one) - by_minus_one) & ~by_zero;
    vi32 divisor = BLEND(by_zero | by_minus_one, splat_i32(1), b);
    return CONCATENATE(
        hi32_from_hf64(hf64_from_hi32(HALF_OF(dividend, 0)) / hf64_from_hi32(HALF_OF(divisor, 0))),
        hi32_from_hf64(hf64_from_hi32(HALF_OF(dividend, 1)) / hf64_from_hi32(HALF_OF(divisor, 1))));
}

OUTLINE vi64 div_i64(vi64 a, vi64 b) {
    // Positions in a tensor, the usual operands, are small enough for vector code.
    halves_i64 x = {a}, y = {b};
    vi64 bias = splat_i64(1 << 30), biased = or_i64(add_i64(a, bias), add_i64(b, bias));
    if (!any_lane(ne_i64(and_i64(biased, splat_i64(INT32_MIN)), splat_i64(0)))) {
        vi32 small = div_i32(LOW_WORDS(x.half[0], x.half[1]), LOW_WORDS(y.half[0], y.half[1]));
        return JOIN(i64, hi64_from_hi32(HALF_OF(small, 0)), hi64_from_hi32(HALF_OF(small, 1)));
    }
    for (int i = 0; i < LANES; i++)
        a[i] = b[i] == 0 ? 0 : b[i] == -1 ? -a[i] : a[i] / b[i];
    return a;
}

OUTLINE vu64 div_u64(vu64 a, vu64 b) {
    for (int i = 0; i < LANES; i++)
        a[i] = b[i] ? a[i] / b[i] : 0;
    return a;
}

#define DIVISIONS(R)                                                                                    \
    INLINE v##R rem_##R(v##R a, v##R b) {                                                               \
        return select_##R(eq_##R(b, splat_##R(0)), b, sub_##R(a, mul_##R(div_##R(a, b), b)));           \
    }                                                                                                   \
    INLINE vbool was_rounded_up_##R(v##R remainder, v##R b) {                                           \
        v##R zero = splat_##R(0);                                                                       \
        return ne_##R(remainder, zero) & ne_##R(b, zero) & (lt_##R(remainder, zero) ^ lt_##R(b, zero)); \
    }                                                                                                   \
    INLINE v##R floordiv_##R(v##R a, v##R b) {                                                          \
        v##R quotient = div_##R(a, b), remainder = sub_##R(a, mul_##R(quotient, b));                    \
        return select_##R(was_rounded_up_##R(remainder, b), sub_##R(quotient, splat_##R(1)), quotient); \
    }                                                                                                   \
    INLINE v##R mod_##R(v##R a, v##R b) {                                                               \
        v##R remainder = rem_##R(a, b);                                                                 \
        return select_##R(was_rounded_up_##R(remainder, b), add_##R(remainder, b), remainder);          \
    }
DIVISIONS(i32)
DIVISIONS(i64)
DIVISIONS(u64)

// ---- reductions across the lanes, each returned in every lane ----

#define LANE_XOR(lane, x) (lane ^ x) % LANES

// Exchanges lanes whose numbers differ in the bit `distance`, a constant.
INLINE vi32 exchange_lanes(vi32 a, int distance) {
    return distance == 8   ? __builtin_shufflevector(a, a, EACH_LANE(LANE_XOR, 8))
           : distance == 4 ? __builtin_shufflevector(a, a, EACH_LANE(LANE_XOR, 4))
           : distance == 2 ? __builtin_shufflevector(a, a, EACH_LANE(LANE_XOR, 2))
                           : __builtin_shufflevector(a, a, EACH_LANE(LANE_XOR, 1));
}

#define EXCHANGE32(R)                                   \
    INLINE v##R exchange_##R(v##R a, int distance) {    \
        return (v##R)exchange_lanes((vi32)a, distance); \
    }
// Only the low half of the result is meant.
#define EXCHANGE64(R)                                                                                       \
    INLINE v##R exchange_##R(v##R a, int distance) {                                                        \
        halves_##R x = {a};                                                                                 \
        h##R low = distance == LANES / 2 ? x.half[1] : (h##R)exchange_lanes((vi32)x.half[0], 2 * distance); \
        return JOIN(R, low, low);                                                                           \
    }

#define REDUCTION(name, R)                         \
    INLINE v##R reduce_##name##_##R(v##R a) {      \
        if (LANES > 8)                             \
            a = name##_##R(a, exchange_##R(a, 8)); \
        if (LANES > 4)                             \
            a = name##_##R(a, exchange_##R(a, 4)); \
        a = name##_##R(a, exchange_##R(a, 2));     \
        a = name##_##R(a, exchange_##R(a, 1));     \
        return splat_##R(a[0]);                    \
    }
#define REDUCTIONS(R, bits) \
    EXCHANGE##bits(R) REDUCTION(add, R) REDUCTION(mul, R) REDUCTION(min, R) REDUCTION(max, R)

REDUCTIONS(bool, 32)
REDUCTIONS(i32, 32)
REDUCTIONS(f32, 32)
REDUCTIONS(i64, 64)
REDUCTIONS(u64, 64)
REDUCTIONS(f64, 64)

#endif
