#include "ir/scalar.h"

#include "ir/special/bessel.h"
#include "ir/special/error.h"
#include "ir/special/gamma.h"
#include "ir/special/polynomials.h"

#include <math.h>
#include <string.h>

static const OpInfo ops[] = {
#define X(id, name, arity, types, cost) {name, arity, types, cost},
    SCALAR_OPS(X)
#undef X
};

const OpInfo *op_info(Op op) {
    return &ops[op];
}

bool op_accepts(Op op, Dtype dtype) {
    int type = dtype == DTYPE_INDEX                       ? ON_INDEX
               : dtype == DTYPE_BOOL                      ? ON_BOOL
               : dtype == DTYPE_F32 || dtype == DTYPE_F64 ? ON_FLOAT
               : dtype_is_integer(dtype)                  ? ON_INTEGER
                                                          : 0;
    type |= dtype == DTYPE_I64 ? ON_INT64 : dtype == DTYPE_F64 ? ON_FLOAT64 : 0;
    return ops[op].types & type;
}

static Scalar integer(int64_t value) {
    return (Scalar){.integer = value};
}

static Scalar real(double value) {
    return (Scalar){.real = value};
}

// ---- operations ----

static int64_t wrap(uint64_t bits, Dtype dtype) {
    if (dtype == DTYPE_BOOL)
        return bits != 0;
    int spare = 64 - 8 * dtype_bytes(dtype);
    return dtype_kind(dtype) == KIND_SIGNED ? (int64_t)(bits << spare) >> spare
                                            : (int64_t)(bits << spare >> spare);
}

static uint64_t divide(Op op, bool is_signed, uint64_t a, uint64_t b) {
    bool wants_quotient = op == OP_DIV || op == OP_FLOORDIV;
    if (b == 0)
        return 0;
    if (!is_signed)
        return wants_quotient ? a / b : a % b;
    if ((int64_t)b == -1) // the one divisor that can overflow
        return wants_quotient ? -a : 0;
    int64_t quotient = (int64_t)a / (int64_t)b, remainder = (int64_t)a % (int64_t)b;
    if ((op == OP_FLOORDIV || op == OP_MOD) && remainder && (remainder < 0) != ((int64_t)b < 0)) {
        quotient--;
        remainder += (int64_t)b;
    }
    return (uint64_t)(wants_quotient ? quotient : remainder);
}

// Works in 64 bits, which the caller wraps.
static uint64_t apply_integer(Op op, Dtype dtype, uint64_t a, uint64_t b) {
    bool is_signed = dtype_kind(dtype) == KIND_SIGNED;
    bool less = is_signed ? (int64_t)a < (int64_t)b : a < b;
    // clang-format off
    switch (op) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_MIN: return less ? a : b;
    case OP_MAX: return less ? b : a;
    case OP_NEG: return -a;
    case OP_ABS: return is_signed && (int64_t)a < 0 ? -a : a;
    case OP_EQ:  return a == b;
    case OP_NE:  return a != b;
    case OP_LT:  return less;
    case OP_LE:  return less || a == b;
    case OP_AND: return a & b;
    case OP_OR:  return a | b;
    case OP_XOR: return a ^ b;
    case OP_NOT: return dtype == DTYPE_BOOL ? !a : ~a;
    case OP_SHL: return b < 64 ? a << b : 0;
    case OP_SHR: return is_signed ? (uint64_t)((int64_t)a >> (b < 64 ? b : 63)) : b < 64 ? a >> b : 0;
    case OP_GCD: return (uint64_t)special_gcd((int64_t)a, (int64_t)b);
    default:     return divide(op, is_signed, a, b);
    }
    // clang-format on
}

static double apply_special(Op op, double a, double b) {
    // clang-format off
    switch (op) {
    case OP_DIGAMMA:     return special_digamma(a);
    case OP_ERFCX:       return special_erfcx(a);
    case OP_ERFINV:      return special_erfinv(a);
    case OP_NDTRI:       return special_ndtri(a);
    case OP_J0:          return special_j0(a);
    case OP_J1:          return special_j1(a);
    case OP_Y0:          return special_y0(a);
    case OP_Y1:          return special_y1(a);
    case OP_I0E:         return special_i0e(a);
    case OP_I1E:         return special_i1e(a);
    case OP_K0E:         return special_k0e(a);
    case OP_K1E:         return special_k1e(a);
    case OP_AIRY_AI:     return special_airy_ai(a);
    case OP_LOGADDEXP:   return special_logaddexp(a, b);
    case OP_ZETA:        return special_zeta(a, b);
    case OP_IGAMMA:      return special_igamma(a, b);
    case OP_IGAMMAC:     return special_igammac(a, b);
    case OP_CHEBYSHEV_T: return special_chebyshev_t(a, b);
    case OP_CHEBYSHEV_U: return special_chebyshev_u(a, b);
    case OP_HERMITE_H:   return special_hermite_h(a, b);
    case OP_HERMITE_HE:  return special_hermite_he(a, b);
    case OP_LAGUERRE:    return special_laguerre(a, b);
    case OP_LEGENDRE:    return special_legendre(a, b);
    default:             return NAN;
    }
    // clang-format on
}

// Passes on the float32 or the float64 form of a libm function.
#define LIBM(function, ...) (single ? (double)function##f(__VA_ARGS__) : function(__VA_ARGS__))

// The caller rounds to float32. For + - * / that equals working in float32, since a double has more than
// twice the digits.
static double apply_float(Op op, bool single, double a, double b, double c) {
    int sign;
    // clang-format off
    switch (op) {
    case OP_ADD:       return a + b;
    case OP_SUB:       return a - b;
    case OP_MUL:       return a * b;
    case OP_DIV:       return a / b;
    case OP_MIN:       return b < a || isnan(b) ? b : a;
    case OP_MAX:       return b > a || isnan(b) ? b : a;
    case OP_NEG:       return -a;
    case OP_ABS:       return fabs(a);
    case OP_COPYSIGN:  return copysign(a, b);
    case OP_REM:       return LIBM(fmod, a, b);
    case OP_FMA:       return LIBM(fma, a, b, c);
    case OP_FLOOR:     return LIBM(floor, a);
    case OP_CEIL:      return LIBM(ceil, a);
    case OP_TRUNC:     return LIBM(trunc, a);
    case OP_ROUND:     return LIBM(rint, a);
    case OP_SQRT:      return LIBM(sqrt, a);
    case OP_EXP:       return LIBM(exp, a);
    case OP_LOG:       return LIBM(log, a);
    case OP_TANH:      return LIBM(tanh, a);
    case OP_ERF:       return LIBM(erf, a);
    case OP_SIN:       return LIBM(sin, a);
    case OP_COS:       return LIBM(cos, a);
    case OP_EXPM1:     return LIBM(expm1, a);
    case OP_LOG1P:     return LIBM(log1p, a);
    case OP_EXP2:      return LIBM(exp2, a);
    case OP_LOG2:      return LIBM(log2, a);
    case OP_LOG10:     return LIBM(log10, a);
    case OP_TAN:       return LIBM(tan, a);
    case OP_ASIN:      return LIBM(asin, a);
    case OP_ACOS:      return LIBM(acos, a);
    case OP_ATAN:      return LIBM(atan, a);
    case OP_SINH:      return LIBM(sinh, a);
    case OP_COSH:      return LIBM(cosh, a);
    case OP_ASINH:     return LIBM(asinh, a);
    case OP_ACOSH:     return LIBM(acosh, a);
    case OP_ATANH:     return LIBM(atanh, a);
    case OP_ERFC:      return LIBM(erfc, a);
    case OP_POW:       return LIBM(pow, a, b);
    case OP_ATAN2:     return LIBM(atan2, a, b);
    case OP_HYPOT:     return LIBM(hypot, a, b);
    case OP_NEXTAFTER: return LIBM(nextafter, a, b);
    case OP_LGAMMA:    return single ? lgammaf_r((float)a, &sign) : lgamma_r(a, &sign);
    default:           return apply_special(op, a, b);
    }
    // clang-format on
}

Scalar scalar_apply(Op op, Dtype dtype, const Scalar *operands) {
    Scalar a = operands[0], b = operands[ops[op].arity > 1], c = operands[ops[op].arity - 1];
    if (!dtype_is_float(dtype))
        return integer(wrap(apply_integer(op, dtype, (uint64_t)a.integer, (uint64_t)b.integer), dtype));
    if (op_is_comparison(op))
        return integer(op == OP_EQ   ? a.real == b.real
                       : op == OP_NE ? a.real != b.real
                       : op == OP_LT ? a.real < b.real
                                     : a.real <= b.real);
    double result = apply_float(op, dtype == DTYPE_F32, a.real, b.real, c.real);
    return real(dtype == DTYPE_F32 ? (float)result : result);
}

// ---- floats narrower than float64 ----

typedef struct FloatFormat {
    int fraction_bits, bias;
    // The largest finite value, and what anything that rounds past it becomes.
    double largest, overflow;
    // The fraction of the NaN that a cast makes.
    uint32_t quiet_nan;
} FloatFormat;

static const FloatFormat formats[] = {
    [DTYPE_F8E4M3] = {3, 7, 448, 448, 0x7},
    [DTYPE_F8E5M2] = {2, 15, 57344, INFINITY, 0x3},
    [DTYPE_F16] = {10, 15, 65504, INFINITY, 0x200},
    [DTYPE_BF16] = {7, 127, 0x1.fep127, INFINITY, 0x40},
    [DTYPE_F32] = {23, 127, 0x1.fffffep127, INFINITY, 0x400000},
};

// The exponent of the last digit that the format keeps of `value`.
static int last_place(double value, const FloatFormat *format) {
    int lowest = 1 - format->bias;
    return (value == 0 || ilogb(value) < lowest ? lowest : ilogb(value)) - format->fraction_bits;
}

// Infinity, or a NaN whose payload is kept so that bit casts can get it back.
static double not_finite(uint64_t fraction, const FloatFormat *format) {
    return integer((int64_t)(0x7ffULL << 52 | fraction << (52 - format->fraction_bits))).real;
}

static double round_float(float value, const FloatFormat *format) {
    if (isnan(value))
        return copysign(not_finite(format->quiet_nan, format), value);
    if (isinf(value))
        return copysign(format->overflow, value);
    int place = last_place(value, format);
    double rounded = ldexp(rint(ldexp(value, -place)), place);
    return fabs(rounded) > format->largest ? copysign(format->overflow, value) : rounded;
}

static double decode_float(uint64_t bits, Dtype dtype) {
    const FloatFormat *format = &formats[dtype];
    uint64_t sign = 1ULL << (8 * dtype_bytes(dtype) - 1), one = 1ULL << format->fraction_bits;
    uint64_t fraction = bits & (one - 1);
    int exponent = (int)((bits & (sign - 1)) >> format->fraction_bits);
    double value = ldexp((double)(exponent ? one + fraction : fraction),
                         (exponent ? exponent : 1) - format->bias - format->fraction_bits);
    return copysign(value > format->largest ? not_finite(fraction, format) : value, bits & sign ? -1 : 1);
}

static uint64_t encode_float(double value, Dtype dtype) {
    const FloatFormat *format = &formats[dtype];
    uint64_t sign = 1ULL << (8 * dtype_bytes(dtype) - 1), one = 1ULL << format->fraction_bits, bits;
    if (isfinite(value)) {
        // A normal number's leading one carries into the exponent.
        int place = last_place(value, format);
        bits = (uint64_t)(place + format->fraction_bits + format->bias - 1) * one +
               (uint64_t)ldexp(fabs(value), -place);
    } else if (!isinf(format->overflow)) {
        bits = sign - 1; // the format's one NaN
    } else {
        bits = (sign - one) | ((uint64_t)real(value).integer >> (52 - format->fraction_bits) & (one - 1));
    }
    return signbit(value) ? bits | sign : bits;
}

// ---- casts and memory ----

// What does not fit, NaN included, gives the lowest value, as on x86.
static int64_t truncate_to(double value, int64_t lowest) {
    return value > (double)lowest && value < -(double)lowest ? (int64_t)value : lowest;
}

static uint64_t integer_from_float(double value, Dtype to) {
    if (to == DTYPE_BOOL)
        return value != 0;
    if (to == DTYPE_U64 && value >= 0x1p63)
        return value < 0x1p64 ? (uint64_t)value : 0;
    return (uint64_t)truncate_to(value, dtype_bytes(to) == 8 || to == DTYPE_U32 ? INT64_MIN : INT32_MIN);
}

Scalar scalar_cast(Scalar value, Dtype from, Dtype to) {
    if (from == to)
        return value;
    bool is_float = dtype_is_float(from);
    uint64_t bits = (uint64_t)value.integer;
    if (!dtype_is_float(to))
        return integer(wrap(is_float ? integer_from_float(value.real, to) : bits, to));
    if (to == DTYPE_F64)
        return real(is_float ? value.real : from == DTYPE_U64 ? (double)bits : (double)value.integer);
    if (from == DTYPE_F64 && to != DTYPE_F32) {
        uint64_t low = bits & STICKY_DIGITS;
        value.integer = (int64_t)((bits | (low + STICKY_DIGITS)) & ~(uint64_t)STICKY_DIGITS);
    }
    float single = is_float ? (float)value.real : from == DTYPE_U64 ? (float)bits : (float)value.integer;
    return real(to == DTYPE_F32 ? single : round_float(single, &formats[to]));
}

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "an element is taken as a word's first bytes");

Scalar scalar_read(const void *element, Dtype dtype) {
    uint64_t bits = 0;
    memcpy(&bits, element, (size_t)dtype_bytes(dtype));
    if (dtype_is_float(dtype) && dtype != DTYPE_F64)
        return real(decode_float(bits, dtype));
    return integer(wrap(bits, dtype));
}

void scalar_write(void *element, Dtype dtype, Scalar value) {
    bool is_narrow_float = dtype_is_float(dtype) && dtype != DTYPE_F64;
    uint64_t bits = is_narrow_float ? encode_float(value.real, dtype) : (uint64_t)value.integer;
    memcpy(element, &bits, (size_t)dtype_bytes(dtype));
}

Scalar scalar_identity(Op op, Dtype dtype) {
    // Zero is positive, because eager's sums of nothing and of -0 are.
    if (op == OP_ADD || op == OP_MUL)
        return dtype_is_float(dtype) ? real(op == OP_MUL) : integer(op == OP_MUL);
    if (dtype_is_float(dtype))
        return scalar_cast(real(op == OP_MIN ? INFINITY : -INFINITY), DTYPE_F64, dtype);
    uint64_t lowest = dtype_kind(dtype) == KIND_SIGNED ? 1ULL << (8 * dtype_bytes(dtype) - 1) : 0;
    return integer(wrap(op == OP_MAX ? lowest : lowest - 1, dtype));
}
