// Elementwise functions of one tensor.
#include "aten/call.h"

#include <float.h>
#include <math.h>

static Expr *apply(Call *call) {
    return expr_unary((Op)call->variant, call_operand(call, "self"));
}

static Expr *round_to_integer(Call *call) {
    return dtype_is_float(call->dtype) ? apply(call) : call_element(call, "self");
}

static Expr *round_to_decimals(Call *call) {
    int64_t decimals = call_integer(call, "decimals", 0);
    if (!decimals && !dtype_is_float(call->dtype))
        return call_element(call, "self");
    call_require(call, dtype_is_float(call->dtype), "it rounds integers");
    Expr *x = call_operand(call, "self"), *scale = like(x, pow(10, fabs((double)decimals)));
    return decimals < 0 ? multiply(expr_unary(OP_ROUND, divide(x, scale)), scale)
                        : divide(expr_unary(OP_ROUND, multiply(x, scale)), scale);
}

static Expr *absolute(Call *call) {
    return call->dtype == DTYPE_BOOL ? call_element(call, "self") : apply(call);
}

static Expr *logical_not(Call *call) {
    return invert(expr_cast(call_element(call, "self"), DTYPE_BOOL));
}

static Expr *inverse(Call *call) {
    return reciprocal(call_operand(call, "self"));
}

static Expr *inverse_root(Call *call) {
    return reciprocal_root(call_operand(call, "self"));
}

static Expr *fraction(Call *call) {
    Expr *x = call_operand(call, "self");
    return subtract(x, expr_unary(OP_TRUNC, x));
}

// Zero for NaN.
static Expr *sign(Call *call) {
    Expr *x = call_operand(call, "self");
    return expr_select(is_negative(x), like(x, -1), expr_cast(is_positive(x), x->dtype));
}

static Expr *sign_bit(Call *call) {
    Expr *x = widen(call_element(call, "self"));
    return is_negative(dtype_is_float(x->dtype) ? expr_binary(OP_COPYSIGN, like(x, 1), x) : x);
}

static Expr *test_nan(Call *call) {
    return is_nan(widen(call_element(call, "self")));
}

// The variant is the sign to look for, or 0 for both.
static Expr *test_infinity(Call *call) {
    Expr *x = widen(call_element(call, "self"));
    if (!dtype_is_float(x->dtype))
        return expr_bool(call->pool, false);
    return equal(call->variant ? x : magnitude(x), like(x, call->variant < 0 ? -INFINITY : INFINITY));
}

static Expr *test_finite(Call *call) {
    return invert(either(test_nan(call), test_infinity(call)));
}

static Expr *replace_non_finite(Call *call) {
    static const double largest[] = {
        [DTYPE_F8E4M3] = 448,      [DTYPE_F8E5M2] = 57344, [DTYPE_F16] = 65504,
        [DTYPE_BF16] = 0x1.fep127, [DTYPE_F32] = FLT_MAX,  [DTYPE_F64] = DBL_MAX,
    };
    Expr *x = call_operand(call, "self");
    if (!dtype_is_float(x->dtype))
        return x;
    Expr *high = call_number(call, "posinf", x->dtype, largest[call->dtype]);
    Expr *low = call_number(call, "neginf", x->dtype, -largest[call->dtype]);
    Expr *finite =
        expr_select(equal(x, like(x, INFINITY)), high, expr_select(equal(x, like(x, -INFINITY)), low, x));
    return expr_select(is_nan(x), call_number(call, "nan", x->dtype, 0), finite);
}

static Expr *angle(Call *call) {
    Expr *x = call_operand(call, "self");
    return expr_select(is_nan(x), x, expr_select(sign_bit(call), like(x, M_PI), like(x, 0)));
}

enum { TO_RADIANS, TO_DEGREES };

static Expr *convert_angle(Call *call) {
    return times(call_operand(call, "self"), call->variant == TO_RADIANS ? M_PI / 180 : 180 / M_PI);
}

// Reads the fields of a float64, in which every narrower float is normal.
static void split_exponent(Call *call) {
    enum { FRACTION_BITS = 52, EXPONENT_MASK = 0x7ff, EXPONENT_OF_HALF = 1022, LIFT = 64 };
    Expr *x = expr_cast(call_element(call, "self"), DTYPE_F64);
    Expr *is_subnormal = less(magnitude(x), like(x, DBL_MIN));
    Expr *bits = expr_bitcast(expr_select(is_subnormal, times(x, ldexp(1, LIFT)), x), DTYPE_I64);
    Expr *field = both(expr_binary(OP_SHR, bits, like(bits, FRACTION_BITS)), like(bits, EXPONENT_MASK));
    Expr *has_none = either(is_zero(field), equal(field, like(field, EXPONENT_MASK)));
    Expr *exponent = expr_select(has_none, like(field, 0), plus(field, -EXPONENT_OF_HALF));
    Expr *mantissa = subtract(bits, expr_binary(OP_SHL, exponent, like(bits, FRACTION_BITS)));
    call_return_element(call, 0, expr_bitcast(mantissa, DTYPE_F64));
    call_return_element(call, 1,
                        expr_select(both(is_subnormal, invert(has_none)), plus(exponent, -LIFT), exponent));
}

const Lowering unary_lowerings[] = {
    {"neg", .element = apply, .variant = OP_NEG},
    {"abs", .element = absolute, .variant = OP_ABS},
    {"bitwise_not", .element = apply, .variant = OP_NOT},
    {"logical_not", .element = logical_not},
    {"sign", .element = sign},
    {"sgn", .element = sign},
    {"signbit", .element = sign_bit},
    {"isnan", .element = test_nan},
    {"isinf", .element = test_infinity},
    {"isfinite", .element = test_finite},
    {"isposinf", .element = test_infinity, .variant = 1},
    {"isneginf", .element = test_infinity, .variant = -1},
    {"nan_to_num", .element = replace_non_finite},
    {"floor", .element = round_to_integer, .variant = OP_FLOOR},
    {"ceil", .element = round_to_integer, .variant = OP_CEIL},
    {"trunc", .element = round_to_integer, .variant = OP_TRUNC},
    {"round", .element = round_to_integer, .variant = OP_ROUND},
    {"round.decimals", .element = round_to_decimals},
    {"frac", .element = fraction},
    {"reciprocal", .element = inverse},
    {"rsqrt", .element = inverse_root},
    {"sqrt", .element = apply, .variant = OP_SQRT},
    {"exp", .element = apply, .variant = OP_EXP},
    {"exp2", .element = apply, .variant = OP_EXP2},
    {"expm1", .element = apply, .variant = OP_EXPM1},
    {"log", .element = apply, .variant = OP_LOG},
    {"log2", .element = apply, .variant = OP_LOG2},
    {"log10", .element = apply, .variant = OP_LOG10},
    {"log1p", .element = apply, .variant = OP_LOG1P},
    {"sin", .element = apply, .variant = OP_SIN},
    {"cos", .element = apply, .variant = OP_COS},
    {"tan", .element = apply, .variant = OP_TAN},
    {"asin", .element = apply, .variant = OP_ASIN},
    {"acos", .element = apply, .variant = OP_ACOS},
    {"atan", .element = apply, .variant = OP_ATAN},
    {"sinh", .element = apply, .variant = OP_SINH},
    {"cosh", .element = apply, .variant = OP_COSH},
    {"tanh", .element = apply, .variant = OP_TANH},
    {"asinh", .element = apply, .variant = OP_ASINH},
    {"acosh", .element = apply, .variant = OP_ACOSH},
    {"atanh", .element = apply, .variant = OP_ATANH},
    {"erf", .element = apply, .variant = OP_ERF},
    {"erfc", .element = apply, .variant = OP_ERFC},
    {"lgamma", .element = apply, .variant = OP_LGAMMA},
    {"angle", .element = angle},
    {"deg2rad", .element = convert_angle, .variant = TO_RADIANS},
    {"rad2deg", .element = convert_angle, .variant = TO_DEGREES},
    {"frexp.Tensor", .lower = split_exponent},
    // Synonyms, which only exported programs keep.
    {"negative", .element = apply, .variant = OP_NEG},
    {"absolute", .element = absolute, .variant = OP_ABS},
    {"fix", .element = round_to_integer, .variant = OP_TRUNC},
    {"arcsin", .element = apply, .variant = OP_ASIN},
    {"arccos", .element = apply, .variant = OP_ACOS},
    {"arctan", .element = apply, .variant = OP_ATAN},
    {"arcsinh", .element = apply, .variant = OP_ASINH},
    {"arccosh", .element = apply, .variant = OP_ACOSH},
    {"arctanh", .element = apply, .variant = OP_ATANH},
    {"special_erf", .element = apply, .variant = OP_ERF},
    {"special_erfc", .element = apply, .variant = OP_ERFC},
    {"special_exp2", .element = apply, .variant = OP_EXP2},
    {"special_expm1", .element = apply, .variant = OP_EXPM1},
    {"special_log1p", .element = apply, .variant = OP_LOG1P},
    {"special_gammaln", .element = apply, .variant = OP_LGAMMA},
    {"special_round", .element = round_to_decimals},
    {0},
};
