#include "aten/call.h"
#include "aten/shapes.h"

#include <math.h>
#include <string.h>

static Expr *input(const Call *call) {
    return call_operand(call, "self");
}

static Expr *parameter(const Call *call, const char *name, double absent) {
    return call_number(call, name, call->math, absent);
}

// A parameter that eager rounds to the tensor's dtype.
static Expr *limit(const Call *call, const char *name, double absent) {
    return widen(call_number(call, name, call->dtype, absent));
}

static Expr *sigmoid_denominator(Expr *x) {
    return plus(expr_unary(OP_EXP, negate(x)), 1);
}

static Expr *log_one_plus_exp(Expr *x) {
    return expr_unary(OP_LOG1P, expr_unary(OP_EXP, x));
}

static Expr *relu(Call *call) {
    Expr *x = input(call);
    return maximum(x, like(x, 0));
}

static Expr *sigmoid(Call *call) {
    return logistic(input(call));
}

static Expr *silu(Call *call) {
    Expr *x = input(call);
    return divide(x, sigmoid_denominator(x));
}

static Expr *gelu(Call *call) {
    Expr *x = input(call);
    if (strcmp(call_string(call, "approximate", "none"), "tanh") != 0)
        return multiply(times(x, 0.5), plus(expr_unary(OP_ERF, times(x, M_SQRT1_2)), 1));
    Expr *cubic = expr_fma(like(x, 0.044715), multiply(square(x), x), x);
    return multiply(times(x, 0.5), plus(expr_unary(OP_TANH, times(cubic, M_2_SQRTPI * M_SQRT1_2)), 1));
}

static Expr *relu6(Call *call) {
    Expr *x = input(call);
    return clamp(x, like(x, 0), like(x, 6));
}

static Expr *hard_gate(Expr *x) {
    return clamp(plus(x, 3), like(x, 0), like(x, 6));
}

// Eager's CUDA kernels multiply by a float32 sixth, in float64 too.
static Expr *sixth(const Call *call, Expr *x) {
    return call->operation->on_gpu ? times(x, 1.0F / 6) : divide(x, like(x, 6));
}

static Expr *hardsigmoid(Call *call) {
    return sixth(call, hard_gate(input(call)));
}

static Expr *hardswish(Call *call) {
    Expr *x = input(call);
    return sixth(call, multiply(x, hard_gate(x)));
}

static Expr *leaky_relu(Call *call) {
    Expr *x = input(call);
    return expr_select(is_positive(x), x, multiply(x, parameter(call, "negative_slope", 0.01)));
}

static Expr *prelu(Call *call) {
    Expr *x = input(call);
    return expr_select(is_positive(x), x, multiply(x, call_operand(call, "weight")));
}

// There is one slope, or one for each channel.
static Expr *prelu_by_channel(Call *call) {
    Node *slopes = shape_flatten(call_node(call, "weight"));
    Dims channels = {1, {call->sizes.rank > 1 ? call->sizes.at[1] : expr_index(call->pool, 1)}};
    Dims channel = {1, {call->sizes.rank > 1 ? call->index.at[1] : expr_index(call->pool, 0)}};
    Expr *x = input(call), *slope = round_to(shape_broadcast_load(slopes, &channels, &channel), call->dtype);
    return expr_select(is_positive(x), x, multiply(x, slope));
}

static Expr *exponential_linear(Expr *x, Expr *alpha, Expr *scale, Expr *input_scale) {
    Expr *negative = multiply(expr_unary(OP_EXPM1, multiply(x, input_scale)), multiply(alpha, scale));
    return expr_select(is_positive(x), multiply(x, scale), negative);
}

static Expr *elu(Call *call) {
    return exponential_linear(input(call), parameter(call, "alpha", 1), parameter(call, "scale", 1),
                              parameter(call, "input_scale", 1));
}

static Expr *celu(Call *call) {
    Expr *alpha = parameter(call, "alpha", 1);
    return exponential_linear(input(call), alpha, like(alpha, 1), reciprocal(alpha));
}

static Expr *selu(Call *call) {
    Expr *x = input(call);
    return exponential_linear(x, like(x, 1.6732632423543772), like(x, 1.0507009873554805), like(x, 1));
}

static Expr *softplus(Call *call) {
    Expr *x = input(call), *beta = parameter(call, "beta", 1), *scaled = multiply(x, beta);
    return expr_select(less(parameter(call, "threshold", 20), scaled), x,
                       divide(log_one_plus_exp(scaled), beta));
}

static Expr *mish(Call *call) {
    Expr *x = input(call);
    return multiply(x, expr_unary(OP_TANH, log_one_plus_exp(x)));
}

static Expr *threshold(Call *call) {
    Expr *x = input(call);
    return expr_select(at_most(x, parameter(call, "threshold", 0)), limit(call, "value", 0), x);
}

static Expr *hardshrink(Call *call) {
    Expr *x = input(call);
    return expr_select(at_most(magnitude(x), limit(call, "lambd", 0.5)), like(x, 0), x);
}

static Expr *hardshrink_backward(Call *call) {
    Expr *x = input(call);
    return expr_select(at_most(magnitude(x), limit(call, "lambd", 0.5)), like(x, 0),
                       call_operand(call, "grad_out"));
}

static Expr *softshrink(Call *call) {
    Expr *x = input(call), *width = limit(call, "lambd", 0.5);
    return expr_select(at_most(magnitude(x), width), like(x, 0),
                       subtract(x, expr_binary(OP_COPYSIGN, width, x)));
}

static Expr *glu(Call *call) {
    Node *self = call_node_of_rank(call, "self", 1, call->sizes.rank);
    int dimension = call_dimension(call, "dim", self->sizes.rank, -1);
    Dims gate =
        shape_replace(&call->index, dimension, add(call->index.at[dimension], call->sizes.at[dimension]));
    return divide(widen(node_load(self, &call->index)), sigmoid_denominator(widen(node_load(self, &gate))));
}

// The second result is kept for the backward pass.
static void log_sigmoid(Call *call) {
    Expr *x = input(call), *decay = expr_unary(OP_EXP, negate(magnitude(x)));
    Expr *result = subtract(minimum(x, like(x, 0)), expr_unary(OP_LOG1P, decay));
    call_return_element(call, 0, result);
    call_return_element(call, 1, decay);
}

const Lowering activation_lowerings[] = {
    {"relu", .element = relu},
    {"sigmoid", .element = sigmoid},
    {"silu", .element = silu},
    {"gelu", .element = gelu},
    {"hardsigmoid", .element = hardsigmoid},
    {"hardswish", .element = hardswish},
    {"leaky_relu", .element = leaky_relu},
    {"_prelu_kernel", .element = prelu},
    {"elu", .element = elu},
    {"celu", .element = celu},
    {"softplus", .element = softplus},
    {"mish", .element = mish},
    {"threshold", .element = threshold},
    {"hardshrink", .element = hardshrink},
    {"hardshrink_backward", .element = hardshrink_backward},
    {"softshrink", .element = softshrink},
    {"glu", .element = glu},
    {"log_sigmoid_forward", .lower = log_sigmoid},
    {"log_sigmoid", .lower = log_sigmoid},
    {"relu6", .element = relu6},
    {"prelu", .element = prelu_by_channel},
    {"selu", .element = selu},
    {"special_expit", .element = sigmoid},
    {0},
};
