// Attention as users call it, and PyTorch's fused operators for it: one for the CPU and three for GPUs.
#include "aten/call.h"
#include "aten/shapes.h"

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
    return mask && mask->dtype == DTYPE_BOOL ? hide_unless(call, &mask->sizes, shape_element(mask)) : mask;
}

// The last query sees every key, and each one before it a key less.
static Node *mask_from_the_end(const Call *call, Expr *queries, Expr *keys) {
    Dims sizes = {2, {queries, keys}}, index = dims_axes(&sizes);
    Expr *visible = at_most(subtract(index.at[1], keys), subtract(index.at[0], queries));
    return shape_cast(hide_unless(call, &sizes, visible), call->dtype);
}

// A library may give a row that sees no key minus infinity, of which the backward operators would make NaN.
static Node *finite_logsumexp(const Call *call, Node *logsumexp) {
    Expr *x = shape_element(logsumexp);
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

static Node *attend(const Call *call) {
    call_require(call, is_real_constant(call_number(call, "dropout_p", DTYPE_F64, 0), 0),
                 "it draws random numbers");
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
    return graph_attention(call->graph, query, key, value, mask ? shape_broadcast(mask, &scores) : NULL,
                           scale, causal);
}

static Expr *attention(Call *call) {
    if (shape_is_empty(&call_node(call, "value")->sizes))
        return expr_integer(call->pool, call->dtype, 0);
    return shape_element(attend(call));
}

static void fused_attention(Call *call) {
    call_require(call, !call_flag(call, "return_debug_mask", false), "it returns its weights");
    call_require(call, call->result_count >= 2 && call->sizes.rank == 4, "its results are not as expected");
    Node *result = attend(call);
    call_return(call, 0, result);
    if (call_flag(call, "compute_log_sumexp", true)) {
        Node *logsumexp = graph_logsumexp(call->graph, result);
        if (result->operand_count > 3 && call->variant != CPU)
            logsumexp = finite_logsumexp(call, logsumexp);
        call_return(call, 1, call->variant == EFFICIENT ? padded_logsumexp(call, logsumexp) : logsumexp);
    }
    // The rest, such as the state for dropout, are uninitialized in eager.
    for (Tensor *unused = call->results; unused < call->results + call->result_count; unused++)
        if (!unused->node)
            unused->node = graph_map(call->graph, &unused->sizes, expr_integer(call->pool, unused->dtype, 0));
}

const Lowering attention_lowerings[] = {
    {"scaled_dot_product_attention", .element = attention, .variant = COMPOSITE},
    {"_scaled_dot_product_flash_attention_for_cpu", .lower = fused_attention, .variant = CPU},
    {"_scaled_dot_product_flash_attention", .lower = fused_attention, .variant = FLASH},
    {"_scaled_dot_product_efficient_attention", .lower = fused_attention, .variant = EFFICIENT},
    {"_scaled_dot_product_cudnn_attention", .lower = fused_attention, .variant = CUDNN},
    {0},
};
