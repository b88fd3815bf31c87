// Copying a graph node by node, with changes, and what else the passes share.
#ifndef BRAZE_PASSES_REWRITE_H
#define BRAZE_PASSES_REWRITE_H

#include "ir/graph.h"

typedef struct Rewriter Rewriter;
struct Rewriter {
    const Graph *from;
    Graph *to;
    // What each node of `from` has become.
    Node **mapped;
    Map memo;
    // Returns what a live node other than an input becomes, or NULL for a plain copy.
    Node *(*rewrite_node)(Rewriter *rewriter, const Node *node);
    // Returns what a load becomes, or NULL for a load of the mapped node. Its indices are already rewritten.
    Expr *(*rewrite_load)(Rewriter *rewriter, Expr *load);
    void *context;
    // Unless empty: the nodes of `from` in the order to copy them in.
    NodeList order;
};

// Needs `from`; either callback may be NULL. Dead nodes are left out.
Graph *rewriter_run(Rewriter *rewriter);
Expr *rewriter_expression(Rewriter *rewriter, Expr *expr);
// A prototype for graph_add that reads the mapped nodes.
Node rewriter_prototype(Rewriter *rewriter, const Node *node);
// What a routine has become, without the cast that may now follow it.
Node *rewriter_routine(const Rewriter *rewriter, const Node *routine);

// ---- questions ----

bool graph_has(const Graph *graph, bool (*test)(const Node *node));
// By node id: whether it has a NODE_RESULT, as an attention has if its logsumexp is wanted.
bool *graph_nodes_with_results(const Graph *graph);
// Whether it is a load of a map that need not be in memory, so that load_expand may take its place.
bool loads_unpinned_map(const Expr *expr);
// Whether it is a load of an input, whose elements lie side by side along the axis.
bool loads_input_along(const Expr *expr, int axis);
// The node's sizes, with 1 for each dimension before the last along which it is broadcast.
Dims node_distinct_rows(Node *node);

// ---- building ----

// The element where `inside` holds, and zero elsewhere.
Expr *node_load_or_zero(Node *node, const Dims *index, Expr *inside);
// `source` seen through `index`, which uses dims_axes(sizes).
Node *graph_view(Graph *graph, Node *source, const Dims *sizes, const Dims *index);
// The first `size` positions of a dimension, from `start` on; those past the end are zeros.
Node *graph_window(Graph *graph, Node *source, int dimension, Expr *start, Expr *size);
Node *graph_cast(Graph *graph, Node *source, Dtype dtype);
// A copy whose dimensions lie in memory in this order, outermost first.
Node *graph_arrange(Graph *graph, Node *source, const int *order);
// A convolution's weights as a GPU reads them, with the channels of each tap side by side.
Node *graph_arrange_filters(Graph *graph, Node *weights, bool transposed);

#endif
