// The scalar operations, and their meaning. Constant folding and the interpreter use these functions;
// generated code must agree with them, exactly except for the transcendental functions.
#ifndef BRAZE_IR_SCALAR_H
#define BRAZE_IR_SCALAR_H

#include "ir/dtype.h"

// The operand types that an operation takes. ON_FLOAT is float32 and float64 alone: narrower floats are
// cast first, so that every rounding is visible.
enum {
    ON_BOOL = 1,
    ON_INTEGER = 2,
    ON_FLOAT = 4,
    ON_INDEX = 8,
    ON_INT64 = 16,
    ON_FLOAT64 = 32,
    ON_BITS = ON_BOOL | ON_INTEGER,
    ON_NUMBER = ON_INTEGER | ON_FLOAT,
    ON_ANY = ON_BOOL | ON_NUMBER | ON_INDEX,
};

// X(id, name, arity, operand types, rough cost in vector instructions). All operands have one type, which
// is also the result's, except that comparisons give bool.
//   Integers wrap. A zero integer divisor gives 0. A shift by a negative count or by the width or more
//   shifts every bit out. On bool, add and max are "or", and mul and min are "and".
//   div and rem truncate (rem is fmod on floats); floordiv and mod round down.
//   min and max propagate NaN, and give the first of two equal operands. round goes to even. Floats follow
//   libm's function of the same name, and those named special_ are in ir/special/.
#define SCALAR_OPS(X)                                         \
    X(ADD, "add", 2, ON_ANY, 1)                               \
    X(SUB, "sub", 2, ON_NUMBER | ON_INDEX, 1)                 \
    X(MUL, "mul", 2, ON_ANY, 1)                               \
    X(DIV, "div", 2, ON_NUMBER, 6)                            \
    X(REM, "rem", 2, ON_NUMBER, 100)                          \
    X(FLOORDIV, "floordiv", 2, ON_INTEGER | ON_INDEX, 20)     \
    X(MOD, "mod", 2, ON_INTEGER | ON_INDEX, 20)               \
    X(MIN, "min", 2, ON_ANY, 1)                               \
    X(MAX, "max", 2, ON_ANY, 1)                               \
    X(NEG, "neg", 1, ON_NUMBER | ON_INDEX, 1)                 \
    X(ABS, "abs", 1, ON_NUMBER | ON_INDEX, 1)                 \
    X(FMA, "fma", 3, ON_FLOAT, 1)                             \
    X(EQ, "eq", 2, ON_ANY, 1)                                 \
    X(NE, "ne", 2, ON_ANY, 1)                                 \
    X(LT, "lt", 2, ON_ANY, 1)                                 \
    X(LE, "le", 2, ON_ANY, 1)                                 \
    X(AND, "and", 2, ON_BITS, 1)                              \
    X(OR, "or", 2, ON_BITS, 1)                                \
    X(XOR, "xor", 2, ON_BITS, 1)                              \
    X(NOT, "not", 1, ON_BITS, 1)                              \
    X(SHL, "shl", 2, ON_INTEGER, 2)                           \
    X(SHR, "shr", 2, ON_INTEGER, 2)                           \
    X(FLOOR, "floor", 1, ON_FLOAT, 1)                         \
    X(CEIL, "ceil", 1, ON_FLOAT, 1)                           \
    X(TRUNC, "trunc", 1, ON_FLOAT, 1)                         \
    X(ROUND, "round", 1, ON_FLOAT, 1)                         \
    X(COPYSIGN, "copysign", 2, ON_FLOAT, 2)                   \
    X(SQRT, "sqrt", 1, ON_FLOAT, 8)                           \
    X(EXP, "exp", 1, ON_FLOAT, 16)                            \
    X(LOG, "log", 1, ON_FLOAT, 24)                            \
    X(TANH, "tanh", 1, ON_FLOAT, 24)                          \
    X(ERF, "erf", 1, ON_FLOAT, 24)                            \
    X(SIN, "sin", 1, ON_FLOAT, 30)                            \
    X(COS, "cos", 1, ON_FLOAT, 30)                            \
    X(EXPM1, "expm1", 1, ON_FLOAT, 30)                        \
    X(LOG1P, "log1p", 1, ON_FLOAT, 30)                        \
    X(EXP2, "exp2", 1, ON_FLOAT, 100)                         \
    X(LOG2, "log2", 1, ON_FLOAT, 100)                         \
    X(LOG10, "log10", 1, ON_FLOAT, 100)                       \
    X(TAN, "tan", 1, ON_FLOAT, 100)                           \
    X(ASIN, "asin", 1, ON_FLOAT, 100)                         \
    X(ACOS, "acos", 1, ON_FLOAT, 100)                         \
    X(ATAN, "atan", 1, ON_FLOAT, 100)                         \
    X(SINH, "sinh", 1, ON_FLOAT, 100)                         \
    X(COSH, "cosh", 1, ON_FLOAT, 100)                         \
    X(ASINH, "asinh", 1, ON_FLOAT, 100)                       \
    X(ACOSH, "acosh", 1, ON_FLOAT, 100)                       \
    X(ATANH, "atanh", 1, ON_FLOAT, 100)                       \
    X(ERFC, "erfc", 1, ON_FLOAT, 100)                         \
    X(LGAMMA, "lgamma", 1, ON_FLOAT, 100)                     \
    X(POW, "pow", 2, ON_FLOAT, 100)                           \
    X(ATAN2, "atan2", 2, ON_FLOAT, 100)                       \
    X(HYPOT, "hypot", 2, ON_FLOAT, 100)                       \
    X(NEXTAFTER, "nextafter", 2, ON_FLOAT, 100)               \
    X(DIGAMMA, "special_digamma", 1, ON_FLOAT64, 400)         \
    X(ERFCX, "special_erfcx", 1, ON_FLOAT64, 400)             \
    X(ERFINV, "special_erfinv", 1, ON_FLOAT64, 400)           \
    X(NDTRI, "special_ndtri", 1, ON_FLOAT64, 400)             \
    X(J0, "special_j0", 1, ON_FLOAT64, 400)                   \
    X(J1, "special_j1", 1, ON_FLOAT64, 400)                   \
    X(Y0, "special_y0", 1, ON_FLOAT64, 400)                   \
    X(Y1, "special_y1", 1, ON_FLOAT64, 400)                   \
    X(I0E, "special_i0e", 1, ON_FLOAT64, 400)                 \
    X(I1E, "special_i1e", 1, ON_FLOAT64, 400)                 \
    X(K0E, "special_k0e", 1, ON_FLOAT64, 400)                 \
    X(K1E, "special_k1e", 1, ON_FLOAT64, 400)                 \
    X(AIRY_AI, "special_airy_ai", 1, ON_FLOAT64, 400)         \
    X(LOGADDEXP, "special_logaddexp", 2, ON_FLOAT64, 400)     \
    X(ZETA, "special_zeta", 2, ON_FLOAT64, 400)               \
    X(IGAMMA, "special_igamma", 2, ON_FLOAT64, 400)           \
    X(IGAMMAC, "special_igammac", 2, ON_FLOAT64, 400)         \
    X(CHEBYSHEV_T, "special_chebyshev_t", 2, ON_FLOAT64, 400) \
    X(CHEBYSHEV_U, "special_chebyshev_u", 2, ON_FLOAT64, 400) \
    X(HERMITE_H, "special_hermite_h", 2, ON_FLOAT64, 400)     \
    X(HERMITE_HE, "special_hermite_he", 2, ON_FLOAT64, 400)   \
    X(LAGUERRE, "special_laguerre", 2, ON_FLOAT64, 400)       \
    X(LEGENDRE, "special_legendre", 2, ON_FLOAT64, 400)       \
    X(GCD, "special_gcd", 2, ON_INT64, 400)

typedef enum Op {
#define X(id, name, arity, types, cost) OP_##id,
    SCALAR_OPS(X)
#undef X
    // The rest give expressions their structure; ir/expr.h describes them.
    OP_CONSTANT,
    OP_SYMBOL,
    OP_AXIS,
    OP_SUM,
    OP_PRODUCT,
    OP_CAST,
    OP_BITCAST,
    OP_SELECT,
    OP_POSITION,
    OP_CHECK,
    OP_LOAD,
    OP_READ,
} Op;

typedef struct OpInfo {
    const char *name;
    int arity, types, cost;
} OpInfo;

// A float of any width is held exactly in `real`. An integer is sign- or zero-extended, and bool is 0 or 1.
typedef union Scalar {
    int64_t integer;
    double real;
} Scalar;

static inline bool op_is_scalar(Op op) {
    return op < OP_CONSTANT;
}

static inline bool op_is_special(Op op) {
    return op >= OP_DIGAMMA && op <= OP_GCD;
}

static inline bool op_is_comparison(Op op) {
    return op >= OP_EQ && op <= OP_LE;
}

// These three take the operations of SCALAR_OPS alone.
const OpInfo *op_info(Op op);
bool op_accepts(Op op, Dtype dtype);
Scalar scalar_apply(Op op, Dtype dtype, const Scalar *operands);

// A float64 rounds to a narrow float only once. On its way through float32 it drops these digits, and sets
// the next one if any of them was set.
#define STICKY_DIGITS ((INT64_C(1) << 39) - 1)

// As eager PyTorch casts on the CPU. Integers reach narrow floats through float32. Floats round to even;
// f8e4m3 saturates. A float is truncated to int32, or to int64 for the wider integers and u32, and then
// wraps; one that does not fit gives the lowest int32 or int64, as on x86.
Scalar scalar_cast(Scalar value, Dtype from, Dtype to);
// Writing back what was read gives the same bits, a NaN's included.
Scalar scalar_read(const void *element, Dtype dtype);
void scalar_write(void *element, Dtype dtype, Scalar value);
// The value that leaves any other unchanged under OP_ADD, OP_MUL, OP_MIN or OP_MAX.
Scalar scalar_identity(Op op, Dtype dtype);

#endif
