#include "aten/call.h"
#include "aten/shapes.h"

#include <math.h>

// Keys or values with a head for each of the query's. Neighbouring query heads share one.
static Node *with_query_heads(const Call *call, const char *name, const Node *query) {
    Node *node = call_node_of_rank(call, name, 4, 4);
    call_require(call, node->dtype == query->dtype, "its operands differ in dtype");
    Dims sizes = shape_replace(&node->sizes, 1, query->sizes.at[1]), index = dims_axes(&sizes);
    if (sizes.at[1] == node->sizes.at[1])
        return node;
    index.at[1] = floor_divide(index.at[1], floor_divide(sizes.at[1], node->sizes.at[1]));
    return graph_map(call->graph, &sizes, node_load(node, &index));
}

static Node *additive_mask(const Call *call, const Node *query, const Node *key) {
    if (!call_has(call, "attn_mask"))
        return NULL;
    Node *mask = call_node(call, "attn_mask");
    if (mask->dtype == DTYPE_BOOL) {
        Expr *zero = expr_real(call->pool, call->math, 0);
        mask = graph_map(call->graph, &mask->sizes,
                         expr_select(shape_element(mask), zero, like(zero, -INFINITY)));
    }
    Dims sizes = shape_replace(&query->sizes, 3, key->sizes.at[2]);
    return shape_broadcast(mask, &sizes);
}

static void attention(Call *call) {
    call_require(call, is_real_constant(call_number(call, "dropout_p", DTYPE_F64, 0), 0),
                 "it draws random numbers");
    Node *query = call_node_of_rank(call, "query", 4, 4);
    Node *key = with_query_heads(call, "key", query), *value = with_query_heads(call, "value", query);
    Expr *scale = call_has(call, "scale") ? call_number(call, "scale", DTYPE_F64, 1)
                                          : reciprocal_root(expr_cast(query->sizes.at[3], DTYPE_F64));
    Node *result = graph_attention(call->graph, query, key, value, additive_mask(call, query, key), scale,
                                   call_flag(call, "is_causal", false));
    call_return(call, 0, result);
    call_return(call, 1, graph_logsumexp(call->graph, result));
}

const Lowering attention_lowerings[] = {
    {"_scaled_dot_product_flash_attention_for_cpu", .lower = attention},
    {0},
};
