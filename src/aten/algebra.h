// Short names for building expressions, so that a lowering reads like its formula.
#ifndef BRAZE_ATEN_ALGEBRA_H
#define BRAZE_ATEN_ALGEBRA_H

#include "ir/expr.h"

#define ALGEBRA_BINARY(name, op)                 \
    static inline Expr *name(Expr *a, Expr *b) { \
        return expr_binary(op, a, b);            \
    }
ALGEBRA_BINARY(add, OP_ADD)
ALGEBRA_BINARY(subtract, OP_SUB)
ALGEBRA_BINARY(multiply, OP_MUL)
ALGEBRA_BINARY(divide, OP_DIV)
ALGEBRA_BINARY(floor_divide, OP_FLOORDIV)
ALGEBRA_BINARY(modulo, OP_MOD)
ALGEBRA_BINARY(minimum, OP_MIN)
ALGEBRA_BINARY(maximum, OP_MAX)
ALGEBRA_BINARY(equal, OP_EQ)
ALGEBRA_BINARY(unequal, OP_NE)
ALGEBRA_BINARY(less, OP_LT)
ALGEBRA_BINARY(at_most, OP_LE)
ALGEBRA_BINARY(both, OP_AND)
ALGEBRA_BINARY(either, OP_OR)
#undef ALGEBRA_BINARY

// A constant with the dtype of `model`.
static inline Expr *like(const Expr *model, double value) {
    return model->dtype == DTYPE_INDEX ? expr_index(model->pool, (int64_t)value)
                                       : expr_real(model->pool, model->dtype, value);
}

static inline Expr *plus(Expr *x, double constant) {
    return add(x, like(x, constant));
}

static inline Expr *times(Expr *x, double constant) {
    return multiply(x, like(x, constant));
}

static inline Expr *negate(Expr *x) {
    return expr_unary(OP_NEG, x);
}

static inline Expr *invert(Expr *x) {
    return expr_unary(OP_NOT, x);
}

static inline Expr *magnitude(Expr *x) {
    return expr_unary(OP_ABS, x);
}

static inline Expr *square(Expr *x) {
    return multiply(x, x);
}

static inline Expr *reciprocal(Expr *x) {
    return divide(like(x, 1), x);
}

static inline Expr *reciprocal_root(Expr *x) {
    return reciprocal(expr_unary(OP_SQRT, x));
}

static inline Expr *logistic(Expr *x) {
    return reciprocal(plus(expr_unary(OP_EXP, negate(x)), 1));
}

// sin(x) / x, which is 1 at zero.
static inline Expr *sine_over(Expr *x) {
    return expr_select(equal(x, like(x, 0)), like(x, 1), divide(expr_unary(OP_SIN, x), x));
}

static inline Expr *clamp(Expr *x, Expr *low, Expr *high) {
    return minimum(maximum(x, low), high);
}

// Starts from the nearer end, so that weights of 0 and 1 are exact.
static inline Expr *interpolate_between(Expr *start, Expr *end, Expr *weight) {
    Expr *near_start = less(magnitude(weight), like(weight, 0.5));
    return expr_fma(expr_select(near_start, weight, plus(weight, -1)), subtract(end, start),
                    expr_select(near_start, start, end));
}

static inline Expr *is_negative(Expr *x) {
    return less(x, like(x, 0));
}

static inline Expr *is_positive(Expr *x) {
    return less(like(x, 0), x);
}

static inline Expr *is_zero(Expr *x) {
    return equal(x, like(x, 0));
}

static inline Expr *is_nan(Expr *x) {
    return dtype_is_float(x->dtype) ? unequal(x, x) : expr_bool(x->pool, false);
}

// The same value in a dtype that arithmetic accepts.
static inline Expr *widen(Expr *x) {
    return expr_cast(x, dtype_for_arithmetic(x->dtype));
}

// Eager accumulates variances and scans of float32 in float64.
static inline Dtype wide_accumulator(Dtype dtype) {
    return dtype == DTYPE_F32 ? DTYPE_F64 : dtype_for_arithmetic(dtype);
}

// The value that a tensor of `dtype` would hold, ready for arithmetic.
static inline Expr *round_to(Expr *x, Dtype dtype) {
    return widen(expr_cast(x, dtype));
}

// Point `i` of `count`, with the step rounded to `dtype`. Each half is counted from its own end, so both ends
// are exact.
static inline Expr *evenly_spaced(Expr *start, Expr *end, Expr *i, Expr *count, Dtype dtype) {
    Expr *last = plus(count, -1);
    Expr *step = round_to(divide(subtract(end, start), expr_cast(last, end->dtype)), dtype);
    Expr *value =
        expr_select(less(i, floor_divide(count, like(i, 2))), expr_fma(step, expr_cast(i, end->dtype), start),
                    expr_fma(step, expr_cast(subtract(i, last), end->dtype), end));
    return expr_select(is_zero(last), start, value);
}

// Whether a condition holds at every value of the symbols.
static inline bool proven(const Expr *condition) {
    return expr_is(condition, true);
}

static inline bool is_real_constant(const Expr *x, double value) {
    return x->op == OP_CONSTANT && expr_cast((Expr *)x, DTYPE_F64)->value.real == value;
}

#endif
