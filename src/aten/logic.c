// Comparisons, operations on bits, and choices between elements.
#include "aten/call.h"

#include <math.h>

static Expr *compare_named(const Call *call, const char *left, const char *right) {
    Dtype common = call_common_dtype(call, left, right);
    return expr_binary((Op)call->variant, round_to(call_element(call, left), common),
                       round_to(call_element(call, right), common));
}

static Expr *compare(Call *call) {
    return compare_named(call, "self", "other");
}

static Expr *compare_reversed(Call *call) {
    return compare_named(call, "other", "self");
}

static Expr *logical(Call *call) {
    return expr_binary((Op)call->variant, expr_cast(call_element(call, "self"), DTYPE_BOOL),
                       expr_cast(call_element(call, "other"), DTYPE_BOOL));
}

static Expr *bitwise(Call *call) {
    call_require(call, op_accepts((Op)call->variant, call->dtype), "it does not take this dtype");
    return expr_binary((Op)call->variant, call_operand(call, "self"), call_operand(call, "other"));
}

static Expr *as_result(const Call *call, const char *name) {
    return expr_cast(call_element(call, name), call->dtype);
}

static Expr *where(Call *call) {
    return expr_select(expr_cast(call_element(call, "condition"), DTYPE_BOOL), as_result(call, "self"),
                       as_result(call, "other"));
}

static Expr *masked_fill(Call *call) {
    return expr_select(expr_cast(call_element(call, "mask"), DTYPE_BOOL), as_result(call, "value"),
                       as_result(call, "self"));
}

// A number beyond the end of an integer dtype clamps nothing, where a tensor would wrap around.
static Expr *bounded(const Call *call, Expr *x, const char *name, Op op) {
    if (!call_has(call, name))
        return x;
    if (!call_is_number(call, name) || !dtype_is_integer(call->dtype) || call->dtype == DTYPE_I64)
        return expr_binary(op, x, call_operand(call, name));
    Expr *bound = call_number(call, name, DTYPE_I64, 0), *narrow = expr_cast(bound, call->dtype);
    Expr *fits = equal(expr_cast(narrow, DTYPE_I64), bound);
    Expr *is_idle = op == OP_MAX ? is_negative(bound) : is_positive(bound);
    fits = call->dtype == DTYPE_U64 ? invert(is_negative(bound)) : fits;
    return call_check(call, expr_select(fits, expr_binary(op, x, narrow), x), invert(either(fits, is_idle)),
                      BRAZE_ASSERTION_FAILED, "a bound is outside the range of the tensor's dtype");
}

static Expr *clamp_between(Call *call) {
    return bounded(call, bounded(call, call_operand(call, "self"), "min", OP_MAX), "max", OP_MIN);
}

static Expr *hardtanh(Call *call) {
    Expr *x = call_operand(call, "self");
    x = call_has(call, "min_val") ? bounded(call, x, "min_val", OP_MAX) : maximum(x, like(x, -1));
    return call_has(call, "max_val") ? bounded(call, x, "max_val", OP_MIN) : minimum(x, like(x, 1));
}

// The variant is 1 to keep the upper triangle and -1 for the lower.
static Expr *triangle(Call *call) {
    int rank = call->sizes.rank;
    call_require(call, rank >= 2, "it needs a matrix");
    Expr *diagonal = subtract(call->index.at[rank - 1], call->index.at[rank - 2]);
    Expr *limit = call_size(call, "diagonal", 0), *x = call_element(call, "self");
    return expr_select(call->variant > 0 ? at_most(limit, diagonal) : at_most(diagonal, limit), x,
                       like(x, 0));
}

static Expr *fill_diagonal(Call *call) {
    call_require(call, call->sizes.rank >= 2 && !call_flag(call, "wrap", false), "it wraps around");
    Expr *on_diagonal = expr_bool(call->pool, true);
    for (int i = 1; i < call->sizes.rank; i++)
        on_diagonal = both(on_diagonal, equal(call->index.at[0], call->index.at[i]));
    return expr_select(on_diagonal, as_result(call, "fill_value"), as_result(call, "self"));
}

// Integers are compared exactly, but their distance is a float32.
static Expr *is_close(Call *call) {
    Dtype dtype = call_common_dtype(call, "self", "other");
    Expr *a = round_to(call_element(call, "self"), dtype), *b = round_to(call_element(call, "other"), dtype);
    Expr *same = equal(a, b);
    if (call_flag(call, "equal_nan", false))
        same = either(same, both(is_nan(a), is_nan(b)));
    dtype = dtype_is_float(dtype) ? dtype : DTYPE_F32;
    a = round_to(a, dtype);
    b = round_to(b, dtype);
    Expr *distance = magnitude(round_to(subtract(a, b), dtype));
    Expr *relative = magnitude(round_to(multiply(b, call_number(call, "rtol", b->dtype, 1e-5)), dtype));
    Expr *allowed = round_to(add(relative, widen(call_number(call, "atol", dtype, 1e-8))), dtype);
    return either(same, both(less(distance, like(a, INFINITY)), at_most(distance, allowed)));
}

const Lowering logic_lowerings[] = {
    {"eq.Tensor,Scalar", .element = compare, .variant = OP_EQ},
    {"ne.Tensor,Scalar", .element = compare, .variant = OP_NE},
    {"lt.Tensor,Scalar", .element = compare, .variant = OP_LT},
    {"le.Tensor,Scalar", .element = compare, .variant = OP_LE},
    {"gt.Tensor,Scalar", .element = compare_reversed, .variant = OP_LT},
    {"ge.Tensor,Scalar", .element = compare_reversed, .variant = OP_LE},
    {"not_equal.Tensor,Scalar", .element = compare, .variant = OP_NE},
    {"less.Tensor,Scalar", .element = compare, .variant = OP_LT},
    {"less_equal.Tensor,Scalar", .element = compare, .variant = OP_LE},
    {"greater.Tensor,Scalar", .element = compare_reversed, .variant = OP_LT},
    {"greater_equal.Tensor,Scalar", .element = compare_reversed, .variant = OP_LE},
    {"logical_and", .element = logical, .variant = OP_AND},
    {"logical_or", .element = logical, .variant = OP_OR},
    {"logical_xor", .element = logical, .variant = OP_XOR},
    {"bitwise_and.Tensor,Scalar,Scalar_Tensor", .element = bitwise, .variant = OP_AND},
    {"bitwise_or.Tensor,Scalar,Scalar_Tensor", .element = bitwise, .variant = OP_OR},
    {"bitwise_xor.Tensor,Scalar,Scalar_Tensor", .element = bitwise, .variant = OP_XOR},
    {"bitwise_left_shift.Tensor,Tensor_Scalar,Scalar_Tensor", .element = bitwise, .variant = OP_SHL},
    {"bitwise_right_shift.Tensor,Tensor_Scalar,Scalar_Tensor", .element = bitwise, .variant = OP_SHR},
    {"__and__.Tensor,Scalar", .element = bitwise, .variant = OP_AND},
    {"__or__.Tensor,Scalar", .element = bitwise, .variant = OP_OR},
    {"__xor__.Tensor,Scalar", .element = bitwise, .variant = OP_XOR},
    {"__lshift__.Tensor,Scalar", .element = bitwise, .variant = OP_SHL},
    {"__rshift__.Tensor,Scalar", .element = bitwise, .variant = OP_SHR},
    {"where.self,ScalarSelf,ScalarOther,Scalar", .element = where},
    {"masked_fill.Tensor,Scalar", .element = masked_fill},
    {"clamp.default,Tensor", .element = clamp_between},
    {"clip.default,Tensor", .element = clamp_between},
    {"clamp_min.default,Tensor", .element = clamp_between},
    {"clamp_max.default,Tensor", .element = clamp_between},
    {"hardtanh", .element = hardtanh},
    {"triu", .element = triangle, .variant = 1},
    {"tril", .element = triangle, .variant = -1},
    {"fill_diagonal_", .element = fill_diagonal},
    {"isclose", .element = is_close},
    {0},
};
