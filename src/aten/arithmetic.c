// Elementwise arithmetic on two or more tensors.
#include "aten/call.h"
#include "aten/shapes.h"

#include <math.h>
#include <string.h>

static Expr *apply(Call *call) {
    return expr_binary((Op)call->variant, call_operand(call, "self"), call_operand(call, "other"));
}

static bool is_gpu_number(const Call *call, const char *name) {
    return call->operation->on_gpu && dtype_is_float(call->dtype) && call_is_number(call, name);
}

// Eager's CUDA kernels do not round a number to a narrow float.
static Expr *other_operand(const Call *call) {
    return is_gpu_number(call, "other") ? call_number(call, "other", call->math, 0)
                                        : call_operand(call, "other");
}

// a + alpha * b, or a - alpha * b.
static Expr *add_scaled(const Call *call, Expr *a, Expr *b) {
    Expr *alpha = widen(call_number(call, "alpha", call->operation->on_gpu ? call->math : call->dtype, 1));
    if (is_real_constant(alpha, 1))
        return expr_binary((Op)call->variant, a, b);
    if (call->variant == OP_SUB)
        alpha = negate(alpha);
    return dtype_is_float(a->dtype) ? expr_fma(b, alpha, a) : add(a, multiply(b, alpha));
}

static Expr *add_or_subtract(Call *call) {
    return add_scaled(call, call_operand(call, "self"), other_operand(call));
}

static Expr *subtract_from(Call *call) {
    return add_scaled(call, other_operand(call), call_operand(call, "self"));
}

// On the CPU, eager does not round a lone multiplier or divisor to a narrow float.
static Expr *factor(const Call *call) {
    Node *other = call_node(call, "other");
    if (!call->operation->on_gpu && expr_is(dims_product(call->pool, &other->sizes), 1))
        return expr_cast(call_element(call, "other"), call->math);
    return other_operand(call);
}

static Expr *product(Call *call) {
    return multiply(call_operand(call, "self"), factor(call));
}

static Expr *nonzero_divisor(const Call *call, Expr *divisor) {
    call_require(call, divisor->dtype != DTYPE_BOOL, "it divides bools");
    if (dtype_is_float(divisor->dtype))
        return divisor;
    return call_check(call, divisor, is_zero(divisor), BRAZE_DIVISION_BY_ZERO, "integer division by zero");
}

// Whether a remainder that has the dividend's sign lacks the divisor's.
static Expr *has_wrong_sign(Expr *remainder, Expr *divisor) {
    return both(invert(is_zero(remainder)), unequal(is_negative(remainder), is_negative(divisor)));
}

// floor(a / b) could be one too many, so the quotient is rebuilt from the exact remainder.
static Expr *floor_divide_reals(Expr *a, Expr *b) {
    Expr *remainder = expr_binary(OP_REM, a, b), *near = divide(subtract(a, remainder), b);
    near = expr_select(has_wrong_sign(remainder, b), plus(near, -1), near);
    Expr *whole = expr_unary(OP_FLOOR, near), *plain = divide(a, b);
    whole = expr_select(less(like(a, 0.5), subtract(near, whole)), plus(whole, 1), whole);
    whole = expr_select(is_zero(near), expr_binary(OP_COPYSIGN, like(a, 0), plain), whole);
    return expr_select(is_zero(b), plain, whole);
}

static Expr *floor_quotient(Call *call) {
    Expr *a = call_operand(call, "self"), *b = nonzero_divisor(call, factor(call));
    return dtype_is_float(a->dtype) ? floor_divide_reals(a, b) : floor_divide(a, b);
}

static Expr *quotient(Call *call) {
    const char *mode = call_string(call, "rounding_mode", "");
    if (strcmp(mode, "floor") == 0)
        return floor_quotient(call);
    // Eager's CUDA kernels multiply by a number's reciprocal.
    Expr *result = is_gpu_number(call, "other")
                       ? multiply(call_operand(call, "self"),
                                  expr_cast(reciprocal(call_number(call, "other", DTYPE_F64, 1)), call->math))
                       : divide(call_operand(call, "self"), nonzero_divisor(call, factor(call)));
    if (!*mode || !dtype_is_float(call->dtype))
        return result;
    bool lone = expr_is(dims_product(call->pool, &call_node(call, "other")->sizes), 1);
    return expr_unary(OP_TRUNC, lone ? result : round_to(result, call->dtype));
}

static Expr *division_remainder(Call *call) {
    Expr *a = call_operand(call, "self"), *b = nonzero_divisor(call, call_operand(call, "other"));
    if (call->variant == OP_REM || !dtype_is_float(a->dtype))
        return expr_binary((Op)call->variant, a, b);
    Expr *remainder = expr_binary(OP_REM, a, b);
    return expr_select(has_wrong_sign(remainder, b), add(remainder, b), remainder);
}

// By repeated squaring. A negative exponent leaves nothing of any base but 1 and -1.
static Expr *integer_power(Expr *base, Expr *exponent) {
    if (base->dtype == DTYPE_BOOL)
        return either(base, invert(exponent));
    Expr *one = like(base, 1), *result = one, *repeated = base;
    for (int bit = 0; bit < 8 * dtype_bytes(base->dtype); bit++) {
        Expr *is_set = equal(both(expr_binary(OP_SHR, exponent, like(base, bit)), one), one);
        result = expr_select(is_set, multiply(result, repeated), result);
        repeated = square(repeated);
    }
    return expr_select(both(is_negative(exponent), unequal(magnitude(base), one)), like(base, 0), result);
}

static Expr *power(Call *call) {
    Expr *base = call_operand(call, "self"), *exponent = call_operand(call, "exponent");
    return dtype_is_float(call->dtype) ? expr_binary(OP_POW, base, exponent) : integer_power(base, exponent);
}

// The exponents for which eager avoids pow, whose result differs at zero and infinity.
static Expr *power_of_number(Call *call) {
    Expr *x = call_operand(call, "self"), *exponent = call_number(call, "exponent", DTYPE_F64, 1);
    if (!dtype_is_float(call->dtype))
        return call_check(call, power(call), is_negative(exponent), BRAZE_ASSERTION_FAILED,
                          "an integer cannot be raised to a negative integer power");
    if (is_real_constant(exponent, 0))
        return like(x, 1);
    if (is_real_constant(exponent, 1))
        return x;
    if (is_real_constant(exponent, 2))
        return square(x);
    if (is_real_constant(exponent, 3))
        return multiply(square(x), x);
    if (is_real_constant(exponent, 0.5))
        return expr_unary(OP_SQRT, x);
    if (is_real_constant(exponent, -0.5))
        return reciprocal_root(x);
    if (is_real_constant(exponent, -1))
        return reciprocal(x);
    if (is_real_constant(exponent, -2))
        return reciprocal(square(x));
    return power(call);
}

static Expr *squared(Call *call) {
    return square(call_operand(call, "self"));
}

static Expr *scale_by_power_of_two(Call *call) {
    Expr *x = call_operand(call, "self"), *exponent = call_element(call, "other");
    if (dtype_is_float(exponent->dtype))
        return multiply(
            x, round_to(round_to(expr_unary(OP_EXP2, widen(exponent)), exponent->dtype), call->dtype));
    // Three steps in float64 span every exponent that can give a finite result, and none overflows alone.
    Expr *result = expr_cast(x, DTYPE_F64), *left = expr_cast(exponent, DTYPE_F64);
    for (int steps = call->dtype == DTYPE_F64 ? 3 : 1; steps > 0; steps--) {
        Expr *step = clamp(left, like(left, -1000), like(left, 1000));
        result = multiply(result, expr_unary(OP_EXP2, step));
        left = subtract(left, step);
    }
    return result;
}

// Floats of one sign are in the order of their bits.
static Expr *next_after(Call *call) {
    if (call->dtype == call->math)
        return apply(call);
    call_require(call, dtype_bytes(call->dtype) == 2, "it steps through 8-bit floats");
    Expr *a = call_operand(call, "self"), *b = call_operand(call, "other");
    Expr *start = expr_select(is_zero(a), expr_binary(OP_COPYSIGN, a, b), a);
    Expr *bits = expr_bitcast(expr_cast(start, call->dtype), DTYPE_I16);
    Expr *grows = either(is_zero(a), equal(less(a, b), is_positive(a)));
    Expr *next =
        widen(expr_bitcast(add(bits, expr_select(grows, like(bits, 1), like(bits, -1))), call->dtype));
    return expr_select(is_nan(a), a, expr_select(either(is_nan(b), equal(a, b)), b, next));
}

static Expr *common_divisor(Call *call) {
    call_require(call, dtype_is_integer(call->dtype), "it is not of integers");
    return expr_binary(OP_GCD, expr_cast(call_operand(call, "self"), DTYPE_I64),
                       expr_cast(call_operand(call, "other"), DTYPE_I64));
}

// C computes on narrow integers as int32, so the sign is dropped before the product wraps.
static Expr *common_multiple(Call *call) {
    Dtype dtype = dtype_bytes(call->dtype) < 4 ? DTYPE_I32 : call->dtype;
    Expr *divisor = expr_cast(common_divisor(call), dtype);
    return magnitude(multiply(divide(expr_cast(call_operand(call, "self"), dtype), divisor),
                              expr_cast(call_operand(call, "other"), dtype)));
}

static Expr *step_function(Call *call) {
    Expr *x = call_operand(call, "self");
    return expr_select(is_zero(x), call_operand(call, "values"), expr_cast(is_positive(x), x->dtype));
}

static Expr *extreme_ignoring_nan(Call *call) {
    Expr *a = call_operand(call, "self"), *b = call_operand(call, "other");
    return expr_select(is_nan(a), b, expr_select(is_nan(b), a, apply(call)));
}

static Expr *log_add_exp(Call *call) {
    Expr *a = call_operand(call, "self"), *b = call_operand(call, "other");
    Expr *rest = expr_unary(OP_LOG1P, expr_unary((Op)call->variant, negate(magnitude(subtract(a, b)))));
    Expr *same_infinity = both(equal(a, b), equal(magnitude(a), like(a, INFINITY)));
    return expr_select(same_infinity, a,
                       add(maximum(a, b), call->variant == OP_EXP ? rest : times(rest, M_LOG2E)));
}

static Expr *x_log_y(Call *call) {
    Expr *x = call_operand(call, "self"), *y = call_operand(call, "other");
    return expr_select(both(is_zero(x), invert(is_nan(y))), like(x, 0),
                       multiply(x, expr_unary((Op)call->variant, y)));
}

// self + value * tensor1 (times or over) tensor2
static Expr *add_combination(Call *call) {
    Expr *scaled = multiply(call_number(call, "value", call->math, 1), call_operand(call, "tensor1"));
    return add(call_operand(call, "self"),
               expr_binary((Op)call->variant, scaled, call_operand(call, "tensor2")));
}

static Expr *interpolate(Call *call) {
    Expr *weight = call->variant ? call_operand(call, "weight") : call_number(call, "weight", call->math, 0);
    return interpolate_between(call_operand(call, "self"), call_operand(call, "end"), weight);
}

const Lowering arithmetic_lowerings[] = {
    {"add.Tensor,Scalar", .element = add_or_subtract, .variant = OP_ADD},
    {"sub.Tensor,Scalar", .element = add_or_subtract, .variant = OP_SUB},
    {"subtract.Tensor,Scalar", .element = add_or_subtract, .variant = OP_SUB},
    {"rsub.Tensor,Scalar", .element = subtract_from, .variant = OP_SUB},
    {"mul.Tensor,Scalar", .element = product},
    {"multiply.Tensor,Scalar", .element = product},
    {"div.Tensor,Scalar,Tensor_mode,Scalar_mode", .element = quotient},
    {"divide.Tensor,Scalar,Tensor_mode,Scalar_mode", .element = quotient},
    {"true_divide.Tensor,Scalar", .element = quotient},
    {"floor_divide.default,Scalar,Tensor", .element = floor_quotient},
    {"remainder.Tensor,Scalar,Scalar_Tensor", .element = division_remainder, .variant = OP_MOD},
    {"fmod.Tensor,Scalar", .element = division_remainder, .variant = OP_REM},
    {"pow.Tensor_Tensor,Scalar", .element = power},
    {"pow.Tensor_Scalar", .element = power_of_number},
    {"pow_.Tensor", .element = power},
    {"pow_.Scalar", .element = power_of_number},
    {"square", .element = squared},
    {"ldexp.Tensor", .element = scale_by_power_of_two},
    {"maximum", .element = apply, .variant = OP_MAX},
    {"minimum", .element = apply, .variant = OP_MIN},
    {"max.other", .element = apply, .variant = OP_MAX},
    {"min.other", .element = apply, .variant = OP_MIN},
    {"fmax", .element = extreme_ignoring_nan, .variant = OP_MAX},
    {"fmin", .element = extreme_ignoring_nan, .variant = OP_MIN},
    {"atan2", .element = apply, .variant = OP_ATAN2},
    {"arctan2", .element = apply, .variant = OP_ATAN2},
    {"hypot", .element = apply, .variant = OP_HYPOT},
    {"copysign.Tensor,Scalar", .element = apply, .variant = OP_COPYSIGN},
    {"nextafter", .element = next_after, .variant = OP_NEXTAFTER},
    {"logaddexp", .element = log_add_exp, .variant = OP_EXP},
    {"logaddexp2", .element = log_add_exp, .variant = OP_EXP2},
    {"xlogy.Tensor,Scalar_Self,Scalar_Other", .element = x_log_y, .variant = OP_LOG},
    {"special_xlogy.default,self_scalar,other_scalar", .element = x_log_y, .variant = OP_LOG},
    {"special_xlog1py.default,self_scalar,other_scalar", .element = x_log_y, .variant = OP_LOG1P},
    {"addcmul", .element = add_combination, .variant = OP_MUL},
    {"addcdiv", .element = add_combination, .variant = OP_DIV},
    {"lerp.Scalar", .element = interpolate},
    {"lerp.Tensor", .element = interpolate, .variant = true},
    {"float_power.Tensor_Tensor,Scalar", .element = power},
    {"float_power.Tensor_Scalar", .element = power_of_number},
    {"gcd", .element = common_divisor},
    {"lcm", .element = common_multiple},
    {"heaviside", .element = step_function},
    {0},
};
