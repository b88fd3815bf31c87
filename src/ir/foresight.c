#include "ir/foresight.h"

// The read that a node's layout follows.
static const Expr *main_load(const Node *node) {
    const Expr *best = NULL;
    ExprList expressions = node_expressions(node);
    FOR_EACH (at, expressions)
        if ((*at)->op == OP_LOAD &&
            (!best || __builtin_popcount((*at)->axes) > __builtin_popcount(best->axes)))
            best = *at;
    return best;
}

uint32_t foresee_inner_axes(const Node *node, const uint32_t *inner) {
    const Expr *load = main_load(node);
    Dims indices = load ? load_indices(load) : (Dims){0};
    uint32_t axes = 0;
    for (int i = 0; i < indices.rank; i++)
        if (inner[load->node->id] & 1U << i)
            axes |= indices.at[i]->axes;
    return axes;
}

uint32_t foresee_inner_dimensions(const Node *node, const uint32_t *inner) {
    uint32_t dimensions = 0, axes = node_has_loop(node) ? foresee_inner_axes(node, inner) : 0;
    bool is_routines = node_is_routine(node->kind == NODE_RESULT ? node->operands[0] : node);
    if (!node->pinned && is_routines && node->sizes.rank > 0)
        return 1U << (node_has_window(node) ? 1 : node->sizes.rank - 1);
    for (int i = 0; i < node->sizes.rank; i++)
        if (node->pinned ? expr_is(node->strides.at[i], 1) : axes && node->loop.index.at[i]->axes & axes)
            dimensions |= 1U << i;
    return dimensions;
}
