#include "passes/images.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

bool convolution_is_matmul(const Node *convolution) {
    const Window *window = &convolution->window;
    const Dims *input = &convolution->operands[0]->sizes;
    const Dims *weights = &convolution->operands[1]->sizes;
    if (window->transposed || !expr_is(weights->at[0], 1))
        return false;
    for (int i = 0; i < SPATIAL; i++) {
        Expr *taps = weights->at[3 + i];
        bool apart = expr_is(taps, 1) || (expr_is(taps, window->stride[i]) && window->dilation[i] == 1);
        Expr *stride = expr_index(taps->pool, window->stride[i]);
        Expr *unpadded = expr_binary(OP_FLOORDIV, expr_add(expr_sub(input->at[2 + i], taps), stride), stride);
        if (!apart || window->padding[i] || !expr_known_at_most(convolution->sizes.at[2 + i], unpadded))
            return false;
    }
    return true;
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    if (node->kind != NODE_CONVOLUTION || !convolution_is_matmul(node))
        return NULL;
    Graph *graph = rewriter->to;
    ExprPool *pool = graph->pool;
    Node *input = rewriter->mapped[node->operands[0]->id];
    Node *weights = rewriter->mapped[node->operands[1]->id];
    Dims pixels = pixel_of(&node->sizes);
    Dims patch = dims_slice(&weights->sizes, 2, 6);

    Dims left_sizes = {2, {dims_product(pool, &pixels), dims_product(pool, &patch)}};
    Dims axes = dims_axes(&left_sizes);
    Dims pixel = dims_unflatten(axes.at[0], &pixels);
    Dims tap = dims_unflatten(axes.at[1], &patch);
    Dims index = {2, {pixel.at[0], tap.at[0]}};
    for (int i = 0; i < SPATIAL; i++)
        dims_push(&index, tap_position(&node->window, i, pixel.at[1 + i], tap.at[1 + i]));
    Node *left = graph_view(graph, input, &left_sizes, &index);

    Dims right_sizes = {2, {left_sizes.at[1], node->sizes.at[1]}};
    axes = dims_axes(&right_sizes);
    tap = dims_unflatten(axes.at[0], &patch);
    index = (Dims){6, {expr_index(pool, 0), axes.at[1], tap.at[0], tap.at[1], tap.at[2], tap.at[3]}};
    Node *right = graph_view(graph, weights, &right_sizes, &index);

    axes = dims_axes(&node->sizes);
    pixel = pixel_of(&axes);
    index = (Dims){2, {dims_flatten(pool, &pixel, &pixels), axes.at[1]}};
    return graph_view(graph, graph_matmul(graph, left, right), &node->sizes, &index);
}

Graph *convolutions_to_matmuls(const Graph *graph) {
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite});
}
