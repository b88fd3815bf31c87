// Attention as users call it, and PyTorch's fused operators for it: one for the CPU and three for GPUs.
#include "aten/call.h"
#include "aten/shapes.h"
#include "ir/gradients.h"

#include <math.h>

enum { COMPOSITE, CPU, FLASH, EFFICIENT, CUDNN };

// Query, key or value with the result's batch sizes. Where heads are grouped, neighbours share one.
static Node *batched(const Call *call, const char *name) {
    Node *node = call_node_of_rank(call, name, 2, call->sizes.rank);
    call_require(call, node->dtype == call->dtype && dtype_is_float(node->dtype),
                 "its operands are not floats of one dtype");
    int rank = call->sizes.rank, own = node->sizes.rank;
    Dims sizes = call->sizes;
    sizes.at[rank - 2] = node->sizes.at[own - 2];
    sizes.at[rank - 1] = node->sizes.at[own - 1];
    if (own < 3 || node->sizes.at[own - 3] == sizes.at[rank - 3] ||
        !call_flag(call, "enable_gqa", call->variant != COMPOSITE))
        return shape_broadcast(node, &sizes);
    Dims grouped = shape_replace(&sizes, rank - 3, node->sizes.at[own - 3]), index = dims_axes(&sizes);
    index.at[rank - 3] =
        floor_divide(index.at[rank - 3], floor_divide(sizes.at[rank - 3], grouped.at[rank - 3]));
    return graph_map(call->graph, &sizes, shape_broadcast_load(node, &grouped, &index));
}

static Node *hide_unless(const Call *call, const Dims *sizes, Expr *visible) {
    Expr *zero = expr_real(call->pool, call->math, 0);
    return graph_map(call->graph, sizes, expr_select(visible, zero, like(zero, -INFINITY)));
}

// NULL if there is none.
static Node *given_mask(const Call *call) {
    const char *name = call->variant <= CPU ? "attn_mask" : "attn_bias";
    Node *mask = call_has(call, name) ? call_node(call, name) : NULL;
    return mask && mask->dtype == DTYPE_BOOL ? hide_unless(call, &mask->sizes, node_element(mask)) : mask;
}

// The last query sees every key, and each one before it a key less.
static Node *mask_from_the_end(const Call *call, Expr *queries, Expr *keys) {
    Dims sizes = {2, {queries, keys}}, index = dims_axes(&sizes);
    Expr *visible = at_most(subtract(index.at[1], keys), subtract(index.at[0], queries));
    return shape_cast(hide_unless(call, &sizes, visible), call->dtype);
}

// A library may give a row that sees no key minus infinity, of which the backward operators would make NaN.
static Node *finite_logsumexp(const Call *call, Node *logsumexp) {
    Expr *x = node_element(logsumexp);
    return graph_map(call->graph, &logsumexp->sizes,
                     expr_select(equal(x, like(x, -INFINITY)), like(x, 0), x));
}

// The efficient kernels want rows padded with infinity to whole blocks.
static Node *padded_logsumexp(const Call *call, Node *logsumexp) {
    const Dims *sizes = &call->results[1].sizes;
    call_require(call, sizes->rank == 3, "its logsumexp has an unexpected rank");
    Dims index = dims_axes(sizes);
    Expr *inside = less(index.at[2], logsumexp->sizes.at[2]),
         *value = node_load_if(logsumexp, &index, inside);
    return graph_map(call->graph, sizes, expr_select(inside, value, like(value, INFINITY)));
}

static Attention attention_arguments(const Call *call) {
    Node *query = batched(call, "query"), *key = batched(call, "key"), *value = batched(call, "value");
    int last = call->sizes.rank - 1;
    Expr *queries = query->sizes.at[last - 1], *keys = key->sizes.at[last - 1];
    Expr *scale = call_has(call, "scale") ? call_number(call, "scale", DTYPE_F64, 1)
                                          : reciprocal_root(expr_cast(query->sizes.at[last], DTYPE_F64));
    call_require(call, !(scale->uses & USES_MEMORY), "its scale is computed");
    Node *mask = given_mask(call);
    bool causal = call_flag(call, "is_causal", false);
    // The others, like the IR, line up the first query with the first key.
    if (causal && call->variant == FLASH && queries != keys) {
        mask = expr_is(queries, 1) ? NULL : mask_from_the_end(call, queries, keys);
        causal = false;
    }
    Dims scores = shape_replace(&query->sizes, last, keys);
    Expr *dropout = call_number(call, "dropout_p", DTYPE_F64, 0);
    call_require(call, call->variant != CPU || is_real_constant(dropout, 0), "it has no dropout in eager");
    return (Attention){{query, key, value, mask ? shape_broadcast(mask, &scores) : NULL},
                       scale,
                       is_real_constant(dropout, 0) ? NULL : dropout,
                       causal};
}

static Dims one_by_one(const Call *call) {
    Expr *one = expr_index(call->pool, 1);
    return (Dims){2, {one, one}};
}

static Node *attend(const Call *call, Attention *attention) {
    Node **operands = attention->operands;
    if (!attention->dropout)
        return graph_attention(call->graph, operands[ROLE_QUERY], operands[ROLE_KEY], operands[ROLE_VALUE],
                               operands[ROLE_MASK], attention->scale, attention->causal);
    Dims sizes = one_by_one(call);
    operands[ROLE_SEED] = call_random_bits(call, &sizes);
    return graph_dropout_attention(call->graph, attention);
}

static Expr *attention(Call *call) {
    if (dims_have_zero(&call_node(call, "value")->sizes))
        return expr_integer(call->pool, call->dtype, 0);
    Attention arguments = attention_arguments(call);
    return node_element(attend(call, &arguments));
}

// PyTorch's kernels drop other weights than Braze's, so the state of one must never reach the other.
static const int64_t OWN_DROPOUT = 0x4272617A65C0FFEE;

// The first two results of 64 bits are eager's state for dropout. The rest are uninitialized there.
static void return_state(Call *call, Node *seed) {
    Expr *state[] = {seed ? node_element(seed) : NULL, expr_integer(call->pool, DTYPE_I64, OWN_DROPOUT)};
    int count = seed ? 0 : COUNT_OF(state);
    for (Tensor *result = call->results; result < call->results + call->result_count; result++) {
        bool is_state =
            count < COUNT_OF(state) && dtype_is_integer(result->dtype) && dtype_bytes(result->dtype) == 8;
        Expr *element = is_state ? state[count++] : like(state[1], 0);
        if (!result->node)
            result->node = graph_map(call->graph, &result->sizes, expr_cast(element, result->dtype));
    }
    call_require(call, count == COUNT_OF(state), "it has no place for the state of its dropout");
}

static void fused_attention(Call *call) {
    call_require(call, !call_flag(call, "return_debug_mask", false), "it returns its weights");
    call_require(call, call->result_count >= 2 && call->sizes.rank == 4, "its results are not as expected");
    Attention arguments = attention_arguments(call);
    Node *result = attend(call, &arguments);
    call_return(call, 0, result);
    if (call_flag(call, "compute_log_sumexp", true)) {
        Dims rows = dims_slice(&call->sizes, 0, 3);
        Node *logsumexp =
            arguments.dropout
                ? shape_reshape(graph_attention_result(call->graph, result, ROLE_LOGSUMEXP), &rows)
                : graph_logsumexp(call->graph, result);
        if (arguments.operands[ROLE_MASK] && !arguments.dropout && call->variant != CPU)
            logsumexp = finite_logsumexp(call, logsumexp);
        call_return(call, 1, call->variant == EFFICIENT ? padded_logsumexp(call, logsumexp) : logsumexp);
    }
    return_state(call, arguments.operands[ROLE_SEED]);
}

// ---- backward ----

static Expr *state_word(const Call *call, const char *name) {
    Node *state = shape_flatten(call_node(call, name));
    call_require(call, state->sizes.at[0]->low > 0, "it lacks the state of its dropout");
    return expr_cast(node_load(state, &(Dims){1, {expr_index(call->pool, 0)}}), DTYPE_I64);
}

static Node *saved_seed(const Call *call) {
    Expr *foreign =
        unequal(state_word(call, "philox_offset"), expr_integer(call->pool, DTYPE_I64, OWN_DROPOUT));
    Dims sizes = one_by_one(call);
    return graph_map(call->graph, &sizes,
                     call_check(call, state_word(call, "philox_seed"), foreign, BRAZE_UNSUPPORTED,
                                "its forward pass ran in PyTorch, which drops other weights than Braze"));
}

// As one row for each head, without any padding.
static Node *saved_logsumexp(const Call *call) {
    Node *saved = call_node_of_rank(call, "logsumexp", 3, 4);
    Dims sizes = {4, {call->sizes.at[0], call->sizes.at[1], expr_index(call->pool, 1), call->sizes.at[2]}};
    Dims axes = dims_axes(&sizes);
    Dims index = {saved->sizes.rank, {axes.at[0], axes.at[1], axes.at[3], axes.at[2]}};
    return graph_map(call->graph, &sizes, expr_cast(node_load(saved, &index), call->math));
}

// Keys or values that several heads share get the sum of their gradients.
static void return_summed_over_heads(Call *call, int number, Node *gradient) {
    Expr *heads = call->results[number].sizes.at[1];
    if (heads != gradient->sizes.at[1]) {
        Dims sizes = shape_split(&gradient->sizes, 1, heads);
        gradient = shape_sum(shape_reshape(gradient, &sizes), 1U << 2);
    }
    call_return(call, number, gradient);
}

static void attention_backward(Call *call) {
    call_require(call, call->result_count >= 3 && call->sizes.rank == 4, "its results are not as expected");
    Attention arguments = attention_arguments(call);
    Node **operands = arguments.operands;
    operands[ROLE_SEED] = arguments.dropout ? saved_seed(call) : NULL;
    operands[ROLE_OUTPUT] = batched(call, "out");
    operands[ROLE_LOGSUMEXP] = saved_logsumexp(call);
    operands[ROLE_OUTPUT_GRADIENT] = batched(call, call->variant == EFFICIENT ? "grad_out_" : "grad_out");
    Node *routine = graph_attention_gradient(call->graph, &arguments);
    call_return(call, 0, routine);
    return_summed_over_heads(call, 1, graph_attention_result(call->graph, routine, ROLE_KEY_GRADIENT));
    return_summed_over_heads(call, 2, graph_attention_result(call->graph, routine, ROLE_VALUE_GRADIENT));
    if (call->result_count > 3) {
        Node *gradient = graph_attention_result(call->graph, routine, ROLE_MASK_GRADIENT);
        call_require(call, dims_equal(&gradient->sizes, &call->results[3].sizes), "its mask is broadcast");
        call_return(call, 3, gradient);
    }
}

const Lowering attention_lowerings[] = {
    {"scaled_dot_product_attention", .element = attention, .variant = COMPOSITE, .has_dropout = true},
    {"_scaled_dot_product_flash_attention_for_cpu", .lower = fused_attention, .variant = CPU},
    {"_scaled_dot_product_flash_attention", .lower = fused_attention, .variant = FLASH, .has_dropout = true},
    {"_scaled_dot_product_efficient_attention", .lower = fused_attention, .variant = EFFICIENT,
     .has_dropout = true},
    {"_scaled_dot_product_cudnn_attention", .lower = fused_attention, .variant = CUDNN, .has_dropout = true},
    {"_scaled_dot_product_flash_attention_for_cpu_backward", .lower = attention_backward, .variant = CPU},
    {"_scaled_dot_product_flash_attention_backward", .lower = attention_backward, .variant = FLASH},
    {"_scaled_dot_product_efficient_attention_backward", .lower = attention_backward, .variant = EFFICIENT},
    {"_scaled_dot_product_cudnn_attention_backward", .lower = attention_backward, .variant = CUDNN},
    {0},
};
