// Operations on element values. Every rewrite here is exact, for NaN, infinity and signed zero too.
#include "ir/expr_internal.h"

#include <math.h>

static void require(bool holds, const char *operation, const Expr *a, const Expr *b) {
    if (!holds)
        arena_fail(a->pool->arena, BRAZE_INTERNAL_ERROR, "%s does not take %s%s%s", operation,
                   dtype_name(a->dtype), b ? " and " : "", b ? dtype_name(b->dtype) : "");
}

static bool is_number(const Expr *expr, int value) {
    if (expr->op != OP_CONSTANT)
        return false;
    return dtype_is_float(expr->dtype) ? expr->value.real == value : expr->integer == value;
}

// The index that an int64 value equals, or NULL. Arithmetic on ranges (arange, masks, positions) is done on
// indices, where bounds remove checks and loads stay contiguous.
static Expr *as_index(Expr *value) {
    if (value->dtype != DTYPE_I64)
        return NULL;
    if (value->op == OP_CAST && value->args[0]->dtype == DTYPE_INDEX)
        return value->args[0];
    bool small = value->op == OP_CONSTANT && value->integer > INT32_MIN && value->integer < INT32_MAX;
    return small ? expr_index(value->pool, value->integer) : NULL;
}

// Values wrap and indices do not, so they agree only far from overflow. An axis counts elements that exist,
// but a symbol can be any integer.
static bool is_modest(const Expr *index) {
    if ((index->low > INT32_MIN && index->high < INT32_MAX) || index->op == OP_AXIS)
        return true;
    bool modest = index->op == OP_PRODUCT
                      ? index->count == 1 && index->integer > INT16_MIN && index->integer < INT16_MAX
                      : index->count > 0 && index->integer > INT32_MIN && index->integer < INT32_MAX;
    for (int i = 0; modest && i < index->count; i++)
        modest = is_modest(index->args[i]);
    return modest;
}

static Expr *lift_to_indices(Op op, Expr *a, Expr *b) {
    enum { MAX_DEPTH = 8 };
    Expr *left = as_index(a);
    Expr *right = as_index(b);
    if (!left || !right || !op_accepts(op, DTYPE_INDEX) || left->depth > MAX_DEPTH ||
        right->depth > MAX_DEPTH || !is_modest(left) || !is_modest(right))
        return NULL;
    if ((op == OP_FLOORDIV || op == OP_MOD) && right->low < 1)
        return NULL;
    if (op == OP_MUL && left->op != OP_CONSTANT && right->op != OP_CONSTANT)
        return NULL;
    Expr *result = index_binary(op, left, right);
    if (op_is_comparison(op))
        return result;
    return is_modest(result) ? expr_cast(result, DTYPE_I64) : NULL;
}

Expr *expr_unary(Op op, Expr *a) {
    require(op_info(op)->arity == 1 && op_accepts(op, a->dtype), op_info(op)->name, a, NULL);
    if (a->dtype == DTYPE_INDEX) {
        Expr *negated = index_binary(OP_MUL, a, expr_index(a->pool, -1));
        return op == OP_NEG ? negated : index_binary(OP_MAX, a, negated);
    }
    if (a->op == OP_CONSTANT)
        return expr_constant(a->pool, a->dtype, scalar_apply(op, a->dtype, &a->value));
    if ((op == OP_NEG || op == OP_NOT) && a->op == op)
        return a->args[0];
    if (op == OP_NEG && as_index(a))
        return expr_sub(expr_integer(a->pool, a->dtype, 0), a);
    return expr_make(op, a->dtype, a, NULL);
}

static Expr *simplify_logic(Op op, Expr *a, Expr *b) {
    if (op != OP_AND && op != OP_OR)
        return NULL;
    bool absorbing = op == OP_OR;
    if (a == b || expr_is(a, absorbing) || expr_is(b, !absorbing))
        return a;
    if (expr_is(b, absorbing) || expr_is(a, !absorbing))
        return b;
    return b->op == op && b->args[0] == a ? b : NULL;
}

static bool has_exact_reciprocal(const Expr *value) {
    int exponent;
    return value->op == OP_CONSTANT && dtype_is_float(value->dtype) &&
           fabs(frexp(value->value.real, &exponent)) == 0.5 && exponent > -100 && exponent < 100;
}

static Expr *simplify_arithmetic(Op op, Expr *a, Expr *b) {
    bool integer = dtype_is_integer(a->dtype);
    if (is_number(b, 1) && (op == OP_MUL || op == OP_DIV || op == OP_FLOORDIV))
        return a;
    if (is_number(a, 1) && op == OP_MUL)
        return b;
    if (integer && is_number(b, 0) && (op == OP_ADD || op == OP_SUB || op == OP_OR || op == OP_XOR))
        return a;
    if (integer && is_number(a, 0) && op == OP_ADD)
        return b;
    if (a == b && (op == OP_MIN || op == OP_MAX))
        return a;
    if (op == OP_DIV && has_exact_reciprocal(b))
        return expr_mul(a, expr_real(a->pool, a->dtype, 1 / b->value.real));
    return lift_to_indices(op, a, b);
}

Expr *expr_binary(Op op, Expr *a, Expr *b) {
    require(op_info(op)->arity == 2 && a->dtype == b->dtype && op_accepts(op, a->dtype), op_info(op)->name, a,
            b);
    Dtype dtype = op_is_comparison(op) ? DTYPE_BOOL : a->dtype;
    if (a->op == OP_CONSTANT && b->op == OP_CONSTANT)
        return expr_constant(a->pool, dtype, scalar_apply(op, a->dtype, (Scalar[]){a->value, b->value}));
    if (a->dtype == DTYPE_INDEX)
        return index_binary(op, a, b);
    if (a->dtype == DTYPE_BOOL && (op == OP_ADD || op == OP_MAX))
        op = OP_OR;
    else if (a->dtype == DTYPE_BOOL && (op == OP_MUL || op == OP_MIN))
        op = OP_AND;
    Expr *simpler = a->dtype == DTYPE_BOOL ? simplify_logic(op, a, b) : simplify_arithmetic(op, a, b);
    return simpler ? simpler : expr_make(op, dtype, a, b);
}

Expr *expr_fma(Expr *a, Expr *b, Expr *addend) {
    require(a->dtype == b->dtype && op_accepts(OP_FMA, a->dtype), "fma", a, b);
    require(a->dtype == addend->dtype, "fma", a, addend);
    if (is_number(a, 1) || is_number(b, 1))
        return expr_add(expr_mul(a, b), addend);
    if (a->op == OP_CONSTANT && b->op == OP_CONSTANT && addend->op == OP_CONSTANT)
        return expr_constant(a->pool, a->dtype,
                             scalar_apply(OP_FMA, a->dtype, (Scalar[]){a->value, b->value, addend->value}));
    return expr_intern(
        a->pool, &(Expr){.op = OP_FMA, .dtype = a->dtype, .count = 3, .args = (Expr *[]){a, b, addend}});
}

Expr *expr_select(Expr *condition, Expr *yes, Expr *no) {
    require(condition->dtype == DTYPE_BOOL, "select's condition", condition, NULL);
    require(yes->dtype == no->dtype, "select", yes, no);
    if (condition->op == OP_CONSTANT)
        return condition->integer ? yes : no;
    if (yes == no)
        return yes;
    Expr *args[] = {condition, yes, no};
    return expr_intern(yes->pool, &(Expr){.op = OP_SELECT, .dtype = yes->dtype, .count = 3, .args = args});
}

static bool keeps_every_value(Dtype from, Dtype to) {
    if (from == DTYPE_BOOL)
        return true;
    return dtype_kind(from) == dtype_kind(to) && dtype_bytes(from) < dtype_bytes(to);
}

// An 8-bit integer, or the difference of two of one type, which even bfloat16 holds exactly.
static bool is_small_integer(const Expr *value) {
    if (value->op != OP_SUB || value->dtype != DTYPE_F32)
        return dtype_is_integer(value->dtype) && dtype_bytes(value->dtype) == 1;
    const Expr *a = value->args[0], *b = value->args[1];
    return a->op == OP_CAST && b->op == OP_CAST && a->args[0]->dtype == b->args[0]->dtype &&
           dtype_is_integer(a->args[0]->dtype) && dtype_bytes(a->args[0]->dtype) == 1;
}

Expr *expr_cast(Expr *value, Dtype dtype) {
    if (value->dtype == dtype)
        return value;
    require(dtype < DTYPE_OPAQUE && value->dtype != DTYPE_OPAQUE, "this cast", value, NULL);
    if (value->op == OP_CONSTANT)
        return expr_constant(value->pool, dtype, scalar_cast(value->value, value->dtype, dtype));
    if (value->op == OP_CAST) {
        Expr *source = value->args[0];
        bool exact = keeps_every_value(source->dtype, value->dtype) ||
                     (dtype_is_float(value->dtype) && dtype_bytes(value->dtype) > 1 &&
                      dtype_is_float(dtype) && is_small_integer(source));
        // An out-of-range float becomes an integer in a way that depends on the float's width.
        if (as_index(value) || (exact && !(dtype_is_float(source->dtype) && dtype_is_integer(dtype))))
            return expr_cast(source, dtype);
    }
    return expr_make(OP_CAST, dtype, value, NULL);
}

Expr *expr_bitcast(Expr *value, Dtype dtype) {
    if (value->dtype == dtype)
        return value;
    require(dtype_bytes(value->dtype) == dtype_bytes(dtype), "this bitcast", value, NULL);
    if (value->op == OP_BITCAST && value->dtype != DTYPE_BOOL)
        return expr_bitcast(value->args[0], dtype);
    return expr_make(OP_BITCAST, dtype, value, NULL);
}

Expr *expr_position(Expr *value, Expr *size) {
    require(!dtype_is_float(value->dtype) && size->dtype == DTYPE_INDEX, "position", value, size);
    value = expr_cast(value, DTYPE_I64);
    Expr *index = as_index(value);
    if (index && expr_is(expr_within(index, size), true))
        return index;
    return expr_make(OP_POSITION, DTYPE_INDEX, value, size);
}

Expr *expr_check(Expr *value, Expr *failed, const Fault *fault) {
    require(failed->dtype == DTYPE_BOOL, "a check's condition", failed, NULL);
    if (expr_is(failed, false))
        return value;
    Expr check = {
        .op = OP_CHECK, .dtype = value->dtype, .fault = fault, .count = 2, .args = (Expr *[]){value, failed}};
    return expr_intern(value->pool, &check);
}

Expr *expr_add(Expr *a, Expr *b) {
    return expr_binary(OP_ADD, a, b);
}

Expr *expr_sub(Expr *a, Expr *b) {
    return expr_binary(OP_SUB, a, b);
}

Expr *expr_mul(Expr *a, Expr *b) {
    return expr_binary(OP_MUL, a, b);
}

Expr *expr_and(Expr *a, Expr *b) {
    return expr_binary(OP_AND, a, b);
}

Expr *expr_within(Expr *index, Expr *size) {
    Expr *zero = expr_integer(index->pool, index->dtype, 0);
    return expr_and(expr_binary(OP_LE, zero, index), expr_binary(OP_LT, index, size));
}

Expr *expr_ceil_div(Expr *a, Expr *b) {
    return expr_binary(OP_FLOORDIV, expr_add(a, expr_sub(b, expr_index(a->pool, 1))), b);
}
