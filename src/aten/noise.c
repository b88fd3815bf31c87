// Layers that are random only in training, other than plain dropout.
#include "aten/compose.h"
#include "aten/shapes.h"

// A bit each: whether a whole channel is dropped at once, and whether the mean and variance of SELU are kept.
enum { BY_CHANNEL = 1, SELF_NORMALIZING = 2 };

static Expr *structured_dropout(Call *call) {
    const double saturation = -1.7580993408473766;
    const char *input = call_has(call, "input") ? "input" : "self";
    Expr *dropped = call_number(call, "p", DTYPE_F64, 0), *kept = subtract(like(dropped, 1), dropped);
    if (!call_flag(call, "train", true) || is_real_constant(dropped, 0))
        return call_element(call, input);
    call_require(call, dtype_is_float(call->dtype), "its input is not a float");
    Dims sizes = call->sizes;
    for (int i = 2; call->variant & BY_CHANNEL && i < sizes.rank; i++)
        sizes.at[i] = expr_index(call->pool, 1);
    Node *draws = compose(call, "aten.bernoulli.p", &sizes, (Operand[]){{"p", .number = kept}, {0}});
    Expr *x = call_operand(call, input), *mask = widen(node_element(shape_broadcast(draws, &call->sizes)));
    Expr *scale = reciprocal(kept), *shift = like(x, 0);
    if (call->variant & SELF_NORMALIZING) {
        scale = reciprocal_root(multiply(plus(times(dropped, saturation * saturation), 1), kept));
        shift = times(subtract(expr_cast(kept, call->math), mask), saturation);
    }
    scale = expr_cast(expr_select(is_zero(kept), like(kept, 0), scale), call->math);
    return multiply(expr_fma(x, mask, shift), scale);
}

static Expr *least_slope(const Call *call) {
    return call_number(call, "lower", DTYPE_F64, 1.0 / 8);
}

static Expr *greatest_slope(const Call *call) {
    return call_number(call, "upper", DTYPE_F64, 1.0 / 3);
}

static Expr *mean_slope(const Call *call) {
    return expr_cast(times(add(least_slope(call), greatest_slope(call)), 0.5), call->math);
}

// The second result is the slope that each element got, which only training sets.
static void randomized_leaky_relu(Call *call) {
    Expr *x = call_operand(call, "self"), *slope = mean_slope(call);
    bool trains = call_flag(call, "training", false);
    if (trains) {
        Operand bounds[] = {
            {"from", .number = least_slope(call)}, {"to", .number = greatest_slope(call)}, {0}};
        slope = widen(node_element(compose(call, "aten.uniform.default", &call->sizes, bounds)));
    }
    slope = expr_select(at_most(x, like(x, 0)), slope, like(x, 1));
    call_return_element(call, 0, multiply(x, slope));
    if (call->result_count > 1)
        call_return_element(call, 1, trains ? slope : call_element(call, "noise"));
}

static Expr *randomized_leaky_relu_backward(Call *call) {
    Expr *gradient = call_operand(call, "grad_output");
    if (call_flag(call, "training", false))
        return multiply(gradient, call_operand(call, "noise"));
    return expr_select(is_positive(call_operand(call, "self")), gradient,
                       multiply(gradient, mean_slope(call)));
}

const Lowering noise_lowerings[] = {
    {"feature_dropout", .element = structured_dropout, .variant = BY_CHANNEL, .shares = SHARES_UNLESS_RANDOM,
     .is_random = true},
    {"alpha_dropout", .element = structured_dropout, .variant = SELF_NORMALIZING,
     .shares = SHARES_UNLESS_RANDOM, .is_random = true},
    {"feature_alpha_dropout", .element = structured_dropout, .variant = BY_CHANNEL | SELF_NORMALIZING,
     .shares = SHARES_UNLESS_RANDOM, .is_random = true},
    {"rrelu", .lower = randomized_leaky_relu, .is_random = true},
    {"rrelu_with_noise_functional", .lower = randomized_leaky_relu, .is_random = true},
    {"rrelu_with_noise_backward", .element = randomized_leaky_relu_backward},
    {0},
};
