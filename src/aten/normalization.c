// Softmax and the norms. Each is a few reductions over the same rows, which the schedule fuses.
#include "aten/normalization.h"

#include "aten/aliasing.h"
#include "aten/shapes.h"

#include <float.h>
#include <math.h>

Node *softmax_of(Node *self, int dimension, Dtype dtype, Softmax kind) {
    Rows rows = rows_along(self->graph, &self->sizes, 1U << dimension);
    Expr *x = round_to(rows_element(&rows, self), dtype), *largest = rows_reduce(&rows, OP_MAX, x);
    Expr *shifted = subtract(x, largest);
    Expr *weight = rows_element(&rows, rows_map(&rows, expr_unary(OP_EXP, shifted)));
    Expr *sum = rows_reduce(&rows, OP_ADD, weight);
    Expr *result = kind == SOFTMAX_LOGARITHM ? subtract(shifted, rows_share(&rows, expr_unary(OP_LOG, sum)))
                                             : multiply(weight, rows_share(&rows, reciprocal(sum)));
    if (kind == SOFTMAX_SAFE)
        result = expr_select(equal(largest, like(x, -INFINITY)), like(x, 0), result);
    return rows_map(&rows, result);
}

static void softmax(Call *call) {
    Node *self = call_node(call, "self");
    int dimension = call_dimension(call, "dim", self->sizes.rank, -1);
    call_return(call, 0, softmax_of(self, dimension, call->dtype, (Softmax)call->variant));
}

// Of each row. Two passes keep the variance accurate far from zero.
typedef struct Moments {
    Expr *mean, *variance, *inverse_deviation;
} Moments;

static Moments moments_of(const Call *call, const Rows *rows, Expr *x) {
    Moments moments = {.mean = rows_share(rows, rows_mean(rows, x))};
    moments.variance = rows_mean(rows, square(subtract(x, moments.mean)));
    moments.inverse_deviation =
        rows_share(rows, reciprocal_root(add(moments.variance, call_number(call, "eps", call->math, 1e-5))));
    return moments;
}

// The element of "weight", "bias" or the like, seen as having `sizes`. NULL if there is no such tensor.
static Expr *parameter(const Call *call, const char *name, const Dims *sizes, const Dims *index) {
    if (!call_has(call, name))
        return NULL;
    return expr_cast(node_load(shape_reshape(call_node(call, name), sizes), index), call->math);
}

// The parameters span the dimensions of the rows' tensor from `begin` to `end`.
static Expr *scale_and_shift(const Call *call, Expr *x, const Rows *rows, const Dims *whole, int begin,
                             int end) {
    Dims sizes = dims_slice(whole, begin, end), index = dims_slice(&rows->index, begin, end);
    Expr *weight = parameter(call, "weight", &sizes, &index), *bias = parameter(call, "bias", &sizes, &index);
    return weight && bias ? expr_fma(x, weight, bias)
           : weight       ? multiply(x, weight)
           : bias         ? add(x, bias)
                          : x;
}

// Returns the normalized tensor, the means and the inverse deviations.
static Moments standardize(Call *call, Node *input, const Rows *rows, int begin, int end) {
    Expr *x = widen(rows_element(rows, input));
    Moments moments = moments_of(call, rows, x);
    Expr *standard = multiply(subtract(x, moments.mean), moments.inverse_deviation);
    call_return(call, 0, rows_map(rows, scale_and_shift(call, standard, rows, &input->sizes, begin, end)));
    call_return(call, 1, rows_node(rows, moments.mean));
    call_return(call, 2, rows_node(rows, moments.inverse_deviation));
    return moments;
}

int first_normalized(const Call *call, const Node *input) {
    int first = input->sizes.rank - call_length(call, "normalized_shape");
    call_require(call, first >= 0, "its input has too few dimensions");
    return first;
}

static void layer_norm(Call *call) {
    Node *input = call_node(call, "input");
    int first = first_normalized(call, input);
    Rows rows = rows_along(call->graph, &input->sizes, UINT32_MAX << first);
    standardize(call, input, &rows, first, input->sizes.rank);
}

static void rms_norm(Call *call) {
    Node *input = call_node(call, "input");
    int first = first_normalized(call, input);
    Rows rows = rows_along(call->graph, &input->sizes, UINT32_MAX << first);
    Expr *x = widen(rows_element(&rows, input));
    Expr *epsilon = call_number(call, "eps", call->math, call->math == DTYPE_F64 ? DBL_EPSILON : FLT_EPSILON);
    Expr *scale = rows_share(&rows, reciprocal_root(add(rows_mean(&rows, square(x)), epsilon)));
    call_return(call, 0,
                rows_map(&rows, scale_and_shift(call, multiply(x, scale), &rows, &input->sizes, first,
                                                input->sizes.rank)));
    call_return(call, 1, rows_node(&rows, scale));
}

static void group_norm(Call *call) {
    Node *input = call_node_of_rank(call, "input", 2, BRAZE_MAX_RANK);
    Expr *groups = call_size(call, call_has(call, "group") ? "group" : "num_groups", 1);
    Dims sizes = shape_split(&input->sizes, 1, groups);
    Rows rows = rows_along(call->graph, &sizes, UINT32_MAX << 2);
    standardize(call, shape_reshape(input, &sizes), &rows, 1, 3);
}

static Rows channel_rows(const Call *call, const Node *input) {
    return rows_along(call->graph, &input->sizes, ~(1U << 1));
}

static Expr *running(const Call *call, const Rows *channels, const char *name) {
    call_require(call, call_has(call, name), "it lacks running statistics");
    return parameter(call, name, &channels->sizes, &channels->row);
}

// One multiply-add for each element, with factors that depend on the channel alone.
static void batch_norm_inference(Call *call) {
    Node *input = call_node_of_rank(call, "input", 2, BRAZE_MAX_RANK);
    Rows channels = channel_rows(call, input);
    Expr *mean = running(call, &channels, "running_mean");
    Expr *inverse_deviation = reciprocal_root(
        add(running(call, &channels, "running_var"), call_number(call, "eps", call->math, 1e-5)));
    Expr *weight = parameter(call, "weight", &channels.sizes, &channels.row);
    Expr *bias = parameter(call, "bias", &channels.sizes, &channels.row);
    Expr *scale = rows_share(&channels, weight ? multiply(inverse_deviation, weight) : inverse_deviation);
    Expr *shift = rows_share(&channels, expr_fma(negate(mean), scale, bias ? bias : like(mean, 0)));
    call_return(call, 0, rows_map(&channels, expr_fma(widen(rows_element(&channels, input)), scale, shift)));
    call_return(call, 1, rows_node(&channels, mean));
    call_return(call, 2, rows_node(&channels, inverse_deviation));
}

static Node *moving_average(const Call *call, const Rows *channels, const char *name, Expr *latest) {
    Expr *momentum = call_number(call, "momentum", call->math, 0.1);
    Expr *kept = multiply(subtract(like(momentum, 1), momentum), running(call, channels, name));
    return rows_node(channels, expr_fma(momentum, latest, kept));
}

static Expr *unbiased_variance(const Rows *rows, const Moments *moments) {
    Expr *count = expr_cast(rows->length, moments->variance->dtype);
    return multiply(moments->variance, divide(count, plus(count, -1)));
}

enum { KEEPS_STATISTICS, RETURNS_STATISTICS, UPDATES_STATISTICS };

// The functional forms end their results with the new running mean and variance.
static void batch_norm(Call *call) {
    int statistics = call->result_count - 2;
    call_require(call, call->variant != RETURNS_STATISTICS || statistics > 0, "it has too few results");
    if (!call_flag(call, "training", true)) {
        batch_norm_inference(call);
        if (call->variant == RETURNS_STATISTICS) {
            call_return(call, statistics, call_node(call, "running_mean"));
            call_return(call, statistics + 1, call_node(call, "running_var"));
        }
        return;
    }
    Node *input = call_node_of_rank(call, "input", 2, BRAZE_MAX_RANK);
    Rows channels = channel_rows(call, input);
    Moments moments = standardize(call, input, &channels, 1, 2);
    if (call->variant == KEEPS_STATISTICS) {
        call_require(call, !call_has(call, "running_mean"), "it updates its statistics in place");
        return;
    }
    if (call->variant == UPDATES_STATISTICS && !call_has(call, "running_mean"))
        return;
    Node *mean = moving_average(call, &channels, "running_mean", moments.mean);
    Node *variance = moving_average(call, &channels, "running_var", unbiased_variance(&channels, &moments));
    if (call->variant == UPDATES_STATISTICS) {
        alias_write(call, call_tensor(call, "running_mean"), mean);
        alias_write(call, call_tensor(call, "running_var"), variance);
    } else {
        call_return(call, statistics, mean);
        call_return(call, statistics + 1, variance);
    }
}

static void instance_norm(Call *call) {
    if (!call_flag(call, "use_input_stats", true)) {
        batch_norm_inference(call);
        return;
    }
    Node *input = call_node_of_rank(call, "input", 2, BRAZE_MAX_RANK);
    Rows rows = rows_along(call->graph, &input->sizes, UINT32_MAX << 2);
    Moments moments = standardize(call, input, &rows, 1, 2);
    if (!call_has(call, "running_mean"))
        return;
    Rows channels = rows_along(call->graph, &rows.sizes, 1U << 0);
    Expr *latest[] = {moments.mean, unbiased_variance(&rows, &moments)};
    const char *const names[] = {"running_mean", "running_var"};
    for (int i = 0; i < 2; i++) {
        Expr *average = rows_mean(&channels, rows_element(&channels, rows_node(&rows, latest[i])));
        alias_write(call, call_tensor(call, names[i]), moving_average(call, &channels, names[i], average));
    }
}

static void weight_norm(Call *call) {
    Node *direction = call_node_of_rank(call, "v", 1, BRAZE_MAX_RANK);
    // Here -1 stands for no dimension.
    uint32_t kept =
        call_integer(call, "dim", 0) == -1 ? 0 : 1U << call_dimension(call, "dim", direction->sizes.rank, 0);
    Rows rows = rows_along(call->graph, &direction->sizes, ~kept);
    Expr *x = widen(rows_element(&rows, direction));
    Expr *norm = rows_share(&rows, expr_unary(OP_SQRT, rows_reduce(&rows, OP_ADD, square(x))));
    Expr *length = expr_cast(node_element(shape_reshape(call_node(call, "g"), &rows.sizes)), call->math);
    call_return(call, 0, rows_map(&rows, multiply(x, rows_share(&rows, divide(length, norm)))));
    call_return(call, 1, rows_node(&rows, norm));
}

const Lowering normalization_lowerings[] = {
    {"_softmax", .lower = softmax, .variant = SOFTMAX_PLAIN},
    {"_safe_softmax", .lower = softmax, .variant = SOFTMAX_SAFE},
    {"_log_softmax", .lower = softmax, .variant = SOFTMAX_LOGARITHM},
    {"softmax.int", .lower = softmax, .variant = SOFTMAX_PLAIN},
    {"special_softmax", .lower = softmax, .variant = SOFTMAX_PLAIN},
    {"log_softmax.int", .lower = softmax, .variant = SOFTMAX_LOGARITHM},
    {"special_log_softmax", .lower = softmax, .variant = SOFTMAX_LOGARITHM},
    {"layer_norm", .lower = layer_norm},
    {"rms_norm", .lower = rms_norm},
    {"group_norm", .lower = group_norm},
    {"instance_norm", .lower = instance_norm},
    {"batch_norm", .lower = batch_norm, .variant = UPDATES_STATISTICS},
    {"_native_batch_norm_legit", .lower = batch_norm, .variant = UPDATES_STATISTICS},
    {"_weight_norm", .lower = weight_norm},
    {"native_layer_norm", .lower = layer_norm},
    {"_fused_rms_norm", .lower = rms_norm},
    {"native_group_norm", .lower = group_norm},
    {"_native_batch_norm_legit_no_training", .lower = batch_norm_inference},
    {"_batch_norm_no_update", .lower = batch_norm_inference},
    {"native_batch_norm", .lower = batch_norm, .variant = KEEPS_STATISTICS},
    {"_native_batch_norm_legit.no_stats", .lower = batch_norm, .variant = KEEPS_STATISTICS},
    {"_native_batch_norm_legit_functional", .lower = batch_norm, .variant = RETURNS_STATISTICS},
    {"_batch_norm_with_update_functional", .lower = batch_norm, .variant = RETURNS_STATISTICS},
    {"_weight_norm_interface", .lower = weight_norm},
    {0},
};
