// The fused operators behind nn.MultiheadAttention and nn.TransformerEncoderLayer in inference, and other
// layers that are made of linear ones.
#include "aten/compose.h"
#include "aten/products.h"
#include "aten/shapes.h"

#include <math.h>

// One of the three equal runs of a tensor along a dimension.
static Node *third(Node *node, int dimension, int which) {
    Expr *size = floor_divide(node->sizes.at[dimension], expr_index(node->graph->pool, 3));
    Dims sizes = shape_replace(&node->sizes, dimension, size), index = dims_axes(&sizes);
    index.at[dimension] = add(index.at[dimension], times(size, which));
    return graph_map(node->graph, &sizes, node_load(node, &index));
}

// [batch, tokens, features] to [batch, heads, tokens, depth].
static Node *split_heads(const Call *call, Node *node) {
    Expr *heads = call_size(call, call_has(call, "num_head") ? "num_head" : "num_heads", 1);
    Dims sizes = shape_split(&node->sizes, 2, heads);
    return shape_transpose(shape_reshape(node, &sizes), 1, 2);
}

static Node *projected(const Call *call, Node *input, int which) {
    return split_heads(call, compose_linear(call, input,
                                            third(call_node_of_rank(call, "qkv_weight", 2, 2), 0, which),
                                            third(call_node_of_rank(call, "qkv_bias", 1, 1), 0, which)));
}

// To be added to the scores, with which it broadcasts. Any element other than zero hides a key.
static Node *mask_of(const Call *call) {
    enum { BY_QUERY_AND_KEY, BY_SAMPLE_AND_KEY };
    if (!call_has(call, "mask"))
        return NULL;
    Node *mask = call_node_of_rank(call, "mask", 2, 4);
    if (mask->sizes.rank == 2 && call_integer(call, "mask_type", BY_QUERY_AND_KEY) == BY_SAMPLE_AND_KEY) {
        Expr *one = expr_index(call->pool, 1);
        mask = shape_reshape(mask, &(Dims){4, {mask->sizes.at[0], one, one, mask->sizes.at[1]}});
    }
    Expr *zero = expr_real(call->pool, call->math, 0);
    return graph_map(call->graph, &mask->sizes,
                     expr_select(expr_cast(node_element(mask), DTYPE_BOOL), like(zero, -INFINITY), zero));
}

// Here a query that sees no key gets NaN, where the IR's attention gives zeros.
static Node *spoil_blind_rows(Node *attended, Node *mask) {
    Rows rows = rows_along(mask->graph, &mask->sizes, 1U << (mask->sizes.rank - 1));
    Node *least_hidden = rows_node(&rows, rows_reduce(&rows, OP_MAX, rows_element(&rows, mask)));
    Dims queries = dims_slice(&attended->sizes, 0, 3);
    Expr *x = node_element(attended),
         *is_blind = is_negative(node_element(shape_broadcast(least_hidden, &queries)));
    return graph_map(mask->graph, &attended->sizes, expr_select(is_blind, like(x, NAN), x));
}

static Node *attention_weights(const Call *call, Node *query, Node *key, Node *mask, Expr *scale) {
    Node *scores = product_of(call, query, shape_transpose(key, 2, 3));
    Expr *score = multiply(node_element(scores), expr_cast(scale, call->math));
    if (mask)
        score = add(score, node_element(shape_broadcast(mask, &scores->sizes)));
    return compose(call, "aten.softmax.int", &scores->sizes,
                   (Operand[]){{"self", .node = graph_map(call->graph, &scores->sizes, score)}, {0}});
}

// Sets `*weights`, unless that is NULL, to [batch, heads, queries, keys].
static Node *attend(const Call *call, Node *const inputs[3], Node **weights) {
    Node *query = projected(call, inputs[0], 0), *key = projected(call, inputs[1], 1);
    Node *value = projected(call, inputs[2], 2), *mask = mask_of(call), *attended;
    Expr *scale = reciprocal_root(expr_cast(query->sizes.at[3], DTYPE_F64));
    if (weights) {
        *weights = attention_weights(call, query, key, mask, scale);
        attended = product_of(call, *weights, value);
    } else {
        Dims scores = shape_replace(&query->sizes, 3, key->sizes.at[2]);
        attended = graph_attention(call->graph, query, key, value,
                                   mask ? shape_broadcast(mask, &scores) : NULL, scale, false);
        attended = mask ? spoil_blind_rows(attended, mask) : attended;
    }
    return compose_linear(call, shape_reshape(shape_transpose(attended, 1, 2), &inputs[0]->sizes),
                          call_node(call, "proj_weight"), call_node(call, "proj_bias"));
}

static void multi_head_attention(Call *call) {
    Node *inputs[] = {call_node_of_rank(call, "query", 3, 3), call_node_of_rank(call, "key", 3, 3),
                      call_node_of_rank(call, "value", 3, 3)};
    Node *weights = NULL;
    call_return(call, 0, attend(call, inputs, call_flag(call, "need_weights", true) ? &weights : NULL));
    if (!weights)
        return;
    Rows rows = rows_along(call->graph, &weights->sizes, call_flag(call, "average_attn_weights", true) << 1);
    call_return(call, 1, rows_node(&rows, rows_mean(&rows, widen(rows_element(&rows, weights)))));
}

static Node *normalize(const Call *call, Node *input, int number) {
    Operand operands[] = {{"input", .node = input},
                          {"normalized_shape", .number = input->sizes.at[2]},
                          {"weight", .node = call_node(call, number ? "norm_weight_2" : "norm_weight_1")},
                          {"bias", .node = call_node(call, number ? "norm_bias_2" : "norm_bias_1")},
                          {"eps", .number = call_number(call, "eps", DTYPE_F64, 1e-5)},
                          {0}};
    return compose(call, "aten.layer_norm.default", &input->sizes, operands);
}

static Node *feed_forward(const Call *call, Node *input) {
    Node *wide = compose_linear(call, input, call_node(call, "ffn_weight_1"), call_node(call, "ffn_bias_1"));
    // On a GPU eager leaves it to cuBLASLt, which has only the approximation.
    const char *gelu = call->operation->on_gpu ? "tanh" : "none";
    wide = compose(call, call_flag(call, "use_gelu", false) ? "aten.gelu.default" : "aten.relu.default",
                   &wide->sizes, (Operand[]){{"self", .node = wide}, {"approximate", .text = gelu}, {0}});
    return compose_linear(call, wide, call_node(call, "ffn_weight_2"), call_node(call, "ffn_bias_2"));
}

static void encoder_layer(Call *call) {
    Node *x = call_node_of_rank(call, "src", 3, 3);
    bool normalizes_first = call_flag(call, "norm_first", false);
    for (int half = 0; half < 2; half++) {
        Node *input = normalizes_first ? normalize(call, x, half) : x;
        Node *change = half ? feed_forward(call, input) : attend(call, (Node *[]){input, input, input}, NULL);
        x = compose(call, "aten.add.Tensor", &x->sizes,
                    (Operand[]){{"self", .node = x}, {"other", .node = change}, {0}});
        x = normalizes_first ? x : normalize(call, x, half);
    }
    call_return(call, 0, x);
}

// For each output, input1 @ weight[output] @ input2. The first product is one matmul for all outputs.
static Expr *bilinear(Call *call) {
    int rank = call->sizes.rank;
    Node *first = call_node_of_rank(call, "input1", rank, rank),
         *second = call_node_of_rank(call, "input2", rank, rank);
    Node *weight = shape_transpose(call_node_of_rank(call, "weight", 3, 3), 1, 2);
    Dims rows = {2, {multiply(weight->sizes.at[0], weight->sizes.at[1]), weight->sizes.at[2]}};
    Dims domain = dims_insert(&call->sizes, rank, weight->sizes.at[1]), axes = dims_axes(&domain);
    Node *halfway = shape_reshape(compose_linear(call, first, shape_reshape(weight, &rows), NULL), &domain);
    Dims index = shape_remove(&axes, rank - 1);
    Expr *term = multiply(widen(node_element(halfway)), round_to(node_load(second, &index), call->dtype));
    Expr *sum = node_element(graph_reduce(call->graph, OP_ADD, &domain, rank, term));
    return call_has(call, "bias") ? add(sum, call_operand(call, "bias")) : sum;
}

// A convolution of [time, batch, channels], with weights of [taps, inputs, outputs].
static void time_major_convolution(Call *call) {
    call_require(call, call->sizes.rank == 3, "its result has an unexpected rank");
    Node *input = shape_transpose(shape_transpose(call_node_of_rank(call, "self", 3, 3), 0, 1), 1, 2);
    Operand operands[] = {{"input", .node = input},
                          {"weight", .node = shape_transpose(call_node_of_rank(call, "weight", 3, 3), 0, 2)},
                          {"bias", .node = call_node(call, "bias")},
                          {"padding", .number = call_size(call, "pad", 0)},
                          {0}};
    Dims sizes = {3, {call->sizes.at[1], call->sizes.at[2], call->sizes.at[0]}};
    call_return(
        call, 0,
        shape_transpose(shape_transpose(compose(call, "aten.conv1d.default", &sizes, operands), 1, 2), 0, 1));
}

const Lowering linear_layer_lowerings[] = {
    {"_native_multi_head_attention", .lower = multi_head_attention},
    {"_transformer_encoder_layer_fwd", .lower = encoder_layer},
    {"bilinear", .element = bilinear},
    {"conv_tbc", .lower = time_major_convolution},
    {0},
};
