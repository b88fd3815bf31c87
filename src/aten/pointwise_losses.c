// Losses that are a formula of single elements. Their backward operators are PyTorch's decompositions.
#include "aten/losses.h"
#include "aten/shapes.h"

#include <math.h>

static Expr *logarithm(Expr *x) {
    return expr_unary(OP_LOG, x);
}

static Expr *error(const Call *call) {
    return subtract(call_operand(call, "self"), call_operand(call, "target"));
}

static Expr *weighted(const Call *call, Expr *loss) {
    return call_has(call, "weight") ? multiply(loss, call_operand(call, "weight")) : loss;
}

static Expr *squared_error(const Call *call) {
    return square(error(call));
}

static Expr *absolute_error(const Call *call) {
    return magnitude(error(call));
}

static Expr *smooth_absolute_error(const Call *call) {
    Expr *size = absolute_error(call), *beta = call_number(call, "beta", call->math, 1);
    return expr_select(less(size, beta), divide(times(square(size), 0.5), beta),
                       subtract(size, times(beta, 0.5)));
}

static Expr *huber(const Call *call) {
    Expr *size = absolute_error(call), *delta = call_number(call, "delta", call->math, 1);
    return expr_select(less(size, delta), times(square(size), 0.5),
                       multiply(delta, subtract(size, times(delta, 0.5))));
}

static Expr *binary_entropy(const Call *call) {
    Expr *x = call_operand(call, "self"), *target = call_operand(call, "target"), *floor = like(x, -100);
    Expr *loss = subtract(multiply(plus(target, -1), maximum(expr_unary(OP_LOG1P, negate(x)), floor)),
                          multiply(target, maximum(logarithm(x), floor)));
    Expr *valid = both(at_most(like(x, 0), minimum(x, target)), at_most(maximum(x, target), like(x, 1)));
    return call_check(call, weighted(call, loss), invert(valid), BRAZE_ASSERTION_FAILED,
                      "all elements of input and target should be between 0 and 1");
}

static Expr *binary_entropy_of_logits(const Call *call) {
    Expr *x = call_operand(call, "self"), *target = call_operand(call, "target");
    Expr *log_sigmoid =
        subtract(minimum(x, like(x, 0)), expr_unary(OP_LOG1P, expr_unary(OP_EXP, negate(magnitude(x)))));
    if (call_has(call, "pos_weight"))
        log_sigmoid =
            multiply(log_sigmoid, plus(multiply(plus(call_operand(call, "pos_weight"), -1), target), 1));
    return weighted(call, subtract(multiply(subtract(like(x, 1), target), x), log_sigmoid));
}

static Expr *divergence(const Call *call) {
    Expr *x = call_operand(call, "self"), *target = call_operand(call, "target");
    if (call_flag(call, "log_target", false))
        return multiply(expr_unary(OP_EXP, target), subtract(target, x));
    return subtract(expr_select(is_zero(target), like(x, 0), multiply(target, logarithm(target))),
                    multiply(target, x));
}

static Expr *poisson(const Call *call) {
    Expr *x = call_operand(call, "input"), *target = call_operand(call, "target");
    Expr *loss =
        call_flag(call, "log_input", true)
            ? subtract(expr_unary(OP_EXP, x), multiply(target, x))
            : subtract(x, multiply(target, logarithm(add(x, call_number(call, "eps", x->dtype, 0)))));
    if (!call_flag(call, "full", false))
        return loss;
    Expr *stirling = add(subtract(multiply(target, logarithm(target)), target),
                         times(logarithm(times(target, 2 * M_PI)), 0.5));
    return add(loss, expr_select(at_most(target, like(x, 1)), like(x, 0), stirling));
}

static Expr *soft_margin(const Call *call) {
    Expr *agreement = multiply(call_operand(call, "self"), call_operand(call, "target"));
    return expr_unary(OP_LOG1P, expr_unary(OP_EXP, negate(agreement)));
}

static Expr *hinge(const Call *call) {
    Expr *x = call_operand(call, "self"), *target = call_operand(call, "target"), *zero = like(x, 0);
    Expr *shortfall = maximum(subtract(call_number(call, "margin", call->math, 1), x), zero);
    return add(expr_select(equal(target, like(x, 1)), zero, shortfall),
               expr_select(equal(target, like(x, -1)), zero, x));
}

static Expr *ranking(const Call *call) {
    Expr *lead = subtract(call_operand(call, "input1"), call_operand(call, "input2"));
    return maximum(
        subtract(call_number(call, "margin", call->math, 0), multiply(call_operand(call, "target"), lead)),
        like(lead, 0));
}

// X(operator, formula)
#define LOSSES(X)                                                 \
    X(mse_loss, squared_error)                                    \
    X(l1_loss, absolute_error)                                    \
    X(smooth_l1_loss, smooth_absolute_error)                      \
    X(huber_loss, huber)                                          \
    X(binary_cross_entropy, binary_entropy)                       \
    X(binary_cross_entropy_with_logits, binary_entropy_of_logits) \
    X(kl_div, divergence)                                         \
    X(poisson_nll_loss, poisson)                                  \
    X(soft_margin_loss, soft_margin)                              \
    X(hinge_embedding_loss, hinge)                                \
    X(margin_ranking_loss, ranking)

// The formula sees the call as an elementwise one, on the sizes that the operands broadcast to.
static void apply(Call *call, Expr *(*formula)(const Call *call)) {
    call_require(call, dtype_is_float(call->dtype), "its result is not a float");
    Dims sizes = {0};
    FOR_EACH (operand, *call->operands)
        sizes = shape_common(&sizes, &call->tensor_table[*operand].sizes);
    Call each = call_with_sizes(call, &sizes);
    loss_return(call, &sizes, formula(&each));
}

#define X(name, formula)           \
    static void name(Call *call) { \
        apply(call, formula);      \
    }
LOSSES(X)
#undef X

const Lowering pointwise_loss_lowerings[] = {
#define X(name, formula) {#name, .lower = (name)},
    LOSSES(X)
#undef X
        {0},
};
