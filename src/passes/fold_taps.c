// Tensor cores take channels by the dozen, so the three of an image leave most of their work unused. Here the
// taps of the innermost dimensions become channels, and the convolution slides along the others alone.
#include "passes/images.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

enum {
    FEW_CHANNELS = 7,
    MAX_FOLDED_CHANNELS = 64,
    // What the channels are padded to, for cuDNN and for a matmul.
    CONVOLUTION_UNIT = 32,
    MATMUL_UNIT = 8,
    VECTOR = 8,
};

typedef struct Folding {
    // The first spatial dimension to fold.
    int first;
    // What a new channel stands for: an old one, and a tap in each folded dimension.
    Dims taps;
    Expr *channels;
} Folding;

static bool plan_folding(const Node *convolution, Folding *folding) {
    ExprPool *pool = convolution->graph->pool;
    const Dims *weights = &convolution->operands[1]->sizes;
    bool fixed = true;
    for (int i = 0; i < weights->rank; i++)
        fixed &= weights->at[i]->op == OP_CONSTANT && weights->at[i]->integer > 0;
    if (!fixed || convolution->window.transposed || !expr_is(weights->at[0], 1) ||
        weights->at[2]->integer > FEW_CHANNELS || dtype_bytes(convolution->operands[0]->dtype) != 2 ||
        convolution_is_matmul(convolution))
        return false;
    int64_t channels = weights->at[2]->integer;
    int first = SPATIAL;
    while (first > 0 && weights->at[2 + first]->integer <= MAX_FOLDED_CHANNELS / channels)
        channels *= weights->at[2 + first--]->integer;
    int64_t unit = first ? CONVOLUTION_UNIT : MATMUL_UNIT;
    int64_t padded = (channels + unit - 1) / unit * unit;
    *folding = (Folding){first, {1, {weights->at[2]}}, expr_index(pool, padded)};
    for (int i = first; i < SPATIAL; i++)
        dims_push(&folding->taps, weights->at[3 + i]);
    // If there is room, each vector is one channel's taps, which are neighbours in the image.
    if (first == SPATIAL - 1 && folding->taps.at[1]->integer <= VECTOR &&
        weights->at[2]->integer * VECTOR <= padded)
        folding->taps.at[1] = expr_index(pool, VECTOR);
    // The folded input must not be much larger than the result.
    return channels > weights->at[2]->integer && padded <= 2 * weights->at[1]->integer;
}

// What a new channel stands for, and whether that is more than padding.
static Dims unfold_channel(const Folding *folding, const Dims *weights, Expr *channel, Expr **inside) {
    Dims tap = dims_unflatten(channel, &folding->taps);
    *inside = expr_and(expr_within(channel, dims_product(channel->pool, &folding->taps)),
                       expr_within(tap.at[tap.rank - 1], weights->at[weights->rank - 1]));
    return tap;
}

static Node *fold_input(Graph *graph, const Node *convolution, const Folding *folding, Node *input) {
    Dims sizes = input->sizes;
    sizes.at[1] = folding->channels;
    for (int i = folding->first; i < SPATIAL; i++)
        sizes.at[2 + i] = convolution->sizes.at[2 + i];
    Dims index = dims_axes(&sizes);
    Expr *inside;
    Dims tap = unfold_channel(folding, &convolution->operands[1]->sizes, index.at[1], &inside);
    index.at[1] = tap.at[0];
    for (int i = folding->first; i < SPATIAL; i++) {
        index.at[2 + i] =
            tap_position(&convolution->window, i, index.at[2 + i], tap.at[1 + i - folding->first]);
        inside = expr_and(inside, expr_within(index.at[2 + i], input->sizes.at[2 + i]));
    }
    return graph_map(graph, &sizes, node_load_or_zero(input, &index, inside));
}

static Node *fold_weights(Graph *graph, const Folding *folding, Node *weights) {
    Dims sizes = weights->sizes;
    sizes.at[2] = folding->channels;
    for (int i = folding->first; i < SPATIAL; i++)
        sizes.at[3 + i] = expr_index(graph->pool, 1);
    Dims index = dims_axes(&sizes);
    Expr *inside;
    Dims tap = unfold_channel(folding, &weights->sizes, index.at[2], &inside);
    index.at[2] = tap.at[0];
    for (int i = folding->first; i < SPATIAL; i++)
        index.at[3 + i] = tap.at[1 + i - folding->first];
    return graph_map(graph, &sizes, node_load_or_zero(weights, &index, inside));
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    Folding folding;
    if (node->kind != NODE_CONVOLUTION || !plan_folding(node, &folding))
        return NULL;
    Graph *graph = rewriter->to;
    Window window = node->window;
    for (int i = folding.first; i < SPATIAL; i++) {
        window.stride[i] = window.dilation[i] = 1;
        window.padding[i] = 0;
    }
    Node *input = fold_input(graph, node, &folding, rewriter->mapped[node->operands[0]->id]);
    Node *weights = fold_weights(graph, &folding, rewriter->mapped[node->operands[1]->id]);
    return graph_convolution(graph, input, weights, &window, &node->sizes);
}

Graph *fold_taps(const Graph *graph) {
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite});
}
