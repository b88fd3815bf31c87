// The backward operators of softmax, the norms, the likelihood loss and convolution. Those of attention and
// pooling stand beside their forward operators, and the elementwise ones are PyTorch's decompositions.
#include "ir/gradients.h"

#include "aten/convolution.h"
#include "aten/indexing.h"
#include "aten/losses.h"
#include "aten/normalization.h"
#include "aten/shapes.h"

// Which result is the gradient at that position of "output_mask", or -1 for none. An unwanted one is None.
static int wanted_result(const Call *call, int position) {
    if (call->result_count == call_length(call, "output_mask"))
        return position;
    int number = 0;
    for (int i = 0; i < position; i++)
        number += call_integer_at(call, "output_mask", i, 0) != 0;
    return call_integer_at(call, "output_mask", position, 0) ? number : -1;
}

// ---- softmax and the loss ----

enum { PLAIN, LOGARITHM };

static void softmax_backward(Call *call) {
    const Tensor *gradient = call_tensor(call, "grad_output");
    int dimension = call_dimension(call, "dim", call->sizes.rank, -1);
    Rows rows = rows_along(call->graph, &call->sizes, 1U << dimension);
    Expr *slope = widen(rows_element(&rows, gradient->node));
    Expr *y = widen(rows_element(&rows, call_node(call, "output")));
    if (call->variant == PLAIN) {
        Expr *expected = rows_reduce(&rows, OP_ADD, multiply(slope, y));
        call_return(call, 0, rows_map(&rows, multiply(y, subtract(slope, expected))));
        return;
    }
    // After the likelihood loss this leaves cross-entropy's gradient as one map.
    bool summed = gradient->sums && gradient->summed_dimension == dimension;
    Expr *sum = summed ? widen(node_element(gradient->sums)) : rows_reduce(&rows, OP_ADD, slope);
    call_return(call, 0, rows_map(&rows, subtract(slope, multiply(expr_unary(OP_EXP, y), sum))));
}

static void negative_log_likelihood_backward(Call *call) {
    call_require(call, call->sizes.rank > 0, "it has no classes");
    int classes = call->sizes.rank > 1;
    int64_t reduction = call_integer(call, "reduction", REDUCTION_MEAN);
    Rows rows = rows_along(call->graph, &call->sizes, 1U << classes);
    Expr *target = expr_cast(node_element(shape_reshape(call_node(call, "target"), &rows.sizes)), DTYPE_I64);
    Dims seen_as = reduction == REDUCTION_NONE ? rows.sizes : (Dims){0};
    Expr *slope = negate(widen(node_element(shape_reshape(call_node(call, "grad_output"), &seen_as))));
    if (reduction == REDUCTION_MEAN)
        slope = divide(slope, widen(node_element(shape_reshape(call_node(call, "total_weight"), &seen_as))));
    if (call_has(call, "weight")) {
        Lookup class = {.index = {.rank = 1}};
        lookup_set(&class, 0, target, call->sizes.at[classes], false);
        slope = multiply(slope, widen(node_load_if(shape_flatten(call_node(call, "weight")), &class.index,
                                                   class.nonempty)));
    }
    Expr *ignored = equal(target, call_number(call, "ignore_index", DTYPE_I64, -100));
    Node *sums = rows_node(&rows, expr_cast(expr_select(ignored, like(slope, 0), slope), call->dtype));
    // The forward pass has checked the targets, and narrower lanes compare more classes at once.
    Dtype lanes = call->sizes.at[classes]->high <= INT32_MAX ? DTYPE_I32 : DTYPE_I64;
    Expr *is_target = equal(expr_cast(rows.index.at[classes], lanes), expr_cast(target, lanes));
    call_return(call, 0,
                rows_map(&rows, expr_select(is_target, node_element(sums),
                                            expr_integer(call->pool, call->dtype, 0))));
    call->results->sums = sums;
    call->results->summed_dimension = classes;
}

// ---- the norms ----

// All but `rows` are seen with the input's sizes. The mean and the weight may be NULL.
typedef struct Norm {
    Rows rows;
    Node *input, *gradient, *mean, *inverse_deviation, *weight;
    // A bit for each dimension that the parameters span.
    uint32_t parameters;
    // Whether the statistics were given, and so do not depend on the input.
    bool is_fixed;
} Norm;

// A tensor with an element for each row, repeated along the rows.
static Node *along_rows(const Rows *rows, Node *node) {
    return rows_map(rows, node_element(shape_reshape(node, &rows->sizes)));
}

static Norm norm_of(const Call *call, const Dims *sizes, uint32_t along, uint32_t parameters) {
    Norm norm = {.rows = rows_along(call->graph, sizes, along),
                 .input = shape_reshape(call_node(call, "input"), sizes),
                 .gradient = shape_reshape(call_node(call, "grad_out"), sizes),
                 .parameters = parameters};
    Rows each = rows_along(call->graph, sizes, ~parameters);
    norm.weight = call_has(call, "weight") ? along_rows(&each, call_node(call, "weight")) : NULL;
    return norm;
}

static Expr *term(const Norm *norm, const Rows *rows, Node *node) {
    return expr_cast(rows_element(rows, node), dtype_for_arithmetic(norm->input->dtype));
}

// Worked out afresh in each loop, since a tensor of it would have to pass through memory.
static Expr *standardized(const Norm *norm, const Rows *rows) {
    Expr *x = term(norm, rows, norm->input);
    return multiply(norm->mean ? subtract(x, term(norm, rows, norm->mean)) : x,
                    term(norm, rows, norm->inverse_deviation));
}

static Node *input_gradient(const Norm *norm) {
    const Rows *rows = &norm->rows;
    Expr *slope = term(norm, rows, norm->gradient), *scale = term(norm, rows, norm->inverse_deviation);
    // A weight for each row stays out of the sums, which are then the parameters' gradients too.
    if (norm->weight && norm->parameters & rows->along)
        slope = multiply(slope, term(norm, rows, norm->weight));
    else if (norm->weight)
        scale = multiply(scale, term(norm, rows, norm->weight));
    if (norm->is_fixed)
        return rows_map(rows, multiply(slope, scale));
    Expr *x = standardized(norm, rows);
    Expr *along_input = multiply(x, rows_share(rows, rows_mean(rows, multiply(slope, x))));
    if (norm->mean)
        slope = subtract(slope, rows_share(rows, rows_mean(rows, slope)));
    return rows_map(rows, multiply(subtract(slope, along_input), scale));
}

static void return_norm_gradients(Call *call, const Norm *norm) {
    Rows each = rows_along(call->graph, &norm->input->sizes, ~norm->parameters);
    Expr *slope = term(norm, &each, norm->gradient);
    for (int position = 0; position < call_length(call, "output_mask"); position++) {
        int number = wanted_result(call, position);
        if (number < 0)
            continue;
        Expr *summand = position == 1 ? multiply(slope, standardized(norm, &each)) : slope;
        call_return(call, number,
                    position ? rows_node(&each, rows_reduce(&each, OP_ADD, summand)) : input_gradient(norm));
    }
}

static void take_statistics(const Call *call, Norm *norm, const char *mean, const char *inverse_deviation) {
    norm->mean = call_has(call, mean) ? along_rows(&norm->rows, call_node(call, mean)) : NULL;
    norm->inverse_deviation = along_rows(&norm->rows, call_node(call, inverse_deviation));
}

// RMS norm is the same without a mean.
static void layer_norm_backward(Call *call) {
    const Node *input = call_node(call, "input");
    uint32_t along = UINT32_MAX << first_normalized(call, input);
    Norm norm = norm_of(call, &input->sizes, along, along);
    take_statistics(call, &norm, "mean", "rstd");
    return_norm_gradients(call, &norm);
}

static void group_norm_backward(Call *call) {
    Expr *groups = call_size(call, "group", 1);
    Dims sizes = shape_split(&call_node_of_rank(call, "input", 2, BRAZE_MAX_RANK)->sizes, 1, groups);
    Norm norm = norm_of(call, &sizes, UINT32_MAX << 2, 1U << 1 | 1U << 2);
    take_statistics(call, &norm, "mean", "rstd");
    return_norm_gradients(call, &norm);
}

static void batch_norm_backward(Call *call) {
    Norm norm =
        norm_of(call, &call_node_of_rank(call, "input", 2, BRAZE_MAX_RANK)->sizes, ~(1U << 1), 1U << 1);
    bool is_native = call_has(call, "train");
    norm.is_fixed = !call_flag(call, is_native ? "train" : "update", true);
    if (norm.is_fixed) {
        Expr *variance = widen(node_element(call_node_of_rank(call, "running_var", 1, 1)));
        Expr *inverse = reciprocal_root(add(variance, call_number(call, "eps", variance->dtype, 1e-5)));
        norm.mean = along_rows(&norm.rows, call_node(call, "running_mean"));
        norm.inverse_deviation = along_rows(&norm.rows, rows_node(&norm.rows, inverse));
    } else {
        // Despite its name, "save_var" holds inverse deviations too.
        take_statistics(call, &norm, "save_mean", is_native ? "save_invstd" : "save_var");
    }
    return_norm_gradients(call, &norm);
}

static void weight_norm_backward(Call *call) {
    Node *direction = call_node_of_rank(call, "saved_v", 1, BRAZE_MAX_RANK);
    int rank = direction->sizes.rank;
    Rows rows = rows_along(call->graph, &direction->sizes, ~(1U << call_dimension(call, "dim", rank, 0)));
    Expr *x = expr_cast(rows_element(&rows, direction), call->math);
    Expr *slope = expr_cast(rows_element(&rows, call_node_of_rank(call, "grad_w", rank, rank)), call->math);
    Expr *length =
        expr_cast(node_element(shape_reshape(call_node(call, "saved_g"), &rows.sizes)), call->math);
    Expr *norm =
        expr_cast(node_element(shape_reshape(call_node(call, "saved_norms"), &rows.sizes)), call->math);
    Expr *along = divide(rows_reduce(&rows, OP_ADD, multiply(slope, x)), norm);
    Expr *across = subtract(slope, multiply(x, rows_share(&rows, divide(along, norm))));
    call_return(call, 0, rows_map(&rows, multiply(across, rows_share(&rows, divide(length, norm)))));
    call_return(call, 1, rows_node(&rows, along));
}

// ---- convolution ----

// A window that is one pixel has nothing to transpose, and a plain convolution of it is a matmul.
static bool is_pointwise(const Window *window, const Node *weights) {
    for (int i = 0; i < 3; i++)
        if (!expr_is(weights->sizes.at[3 + i], 1) || window->stride[i] != 1 || window->padding[i])
            return false;
    return true;
}

static void convolution_backward(Call *call) {
    Node *input = call_node_of_rank(call, "input", 3, 5);
    int rank = input->sizes.rank;
    Node *weight = call_node_of_rank(call, "weight", rank, rank);
    Node *gradient = call_node_of_rank(call, "grad_output", rank, rank);
    call_require(call,
                 dtype_is_float(input->dtype) && input->dtype == weight->dtype &&
                     input->dtype == gradient->dtype,
                 "its operands are not floats of one dtype");
    Window window = convolution_window(call, weight);
    bool transposed = window.transposed;
    input = convolution_image(input);
    gradient = convolution_image(gradient);

    if (wanted_result(call, 0) >= 0) {
        Node *weights = convolution_weights(call, weight, !transposed);
        window.transposed = !transposed && !is_pointwise(&window, weights);
        call_return(call, wanted_result(call, 0),
                    graph_convolution(call->graph, gradient, weights, &window, &input->sizes));
    }
    if (wanted_result(call, 1) >= 0) {
        const Dims *sizes = &convolution_image(weight)->sizes;
        window.transposed = false;
        call_return(call, wanted_result(call, 1),
                    dims_have_zero(&input->sizes) || dims_have_zero(&gradient->sizes)
                        ? graph_zeros(call->graph, input->dtype, sizes)
                        : graph_weight_gradient(call->graph, transposed ? gradient : input,
                                                transposed ? input : gradient, &window, sizes));
    }
    if (wanted_result(call, 2) >= 0)
        call_return(call, wanted_result(call, 2), shape_sum(gradient, ~(1U << 1)));
}

const Lowering gradient_lowerings[] = {
    {"_softmax_backward_data", .lower = softmax_backward, .variant = PLAIN},
    {"_log_softmax_backward_data", .lower = softmax_backward, .variant = LOGARITHM},
    {"nll_loss_backward", .lower = negative_log_likelihood_backward},
    {"nll_loss2d_backward", .lower = negative_log_likelihood_backward},
    {"native_layer_norm_backward", .lower = layer_norm_backward},
    {"_fused_rms_norm_backward", .lower = layer_norm_backward},
    {"native_group_norm_backward", .lower = group_norm_backward},
    {"native_batch_norm_backward", .lower = batch_norm_backward},
    {"batch_norm_backward", .lower = batch_norm_backward},
    {"_weight_norm_interface_backward", .lower = weight_norm_backward},
    {"convolution_backward", .lower = convolution_backward},
    {0},
};
