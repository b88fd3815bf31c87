// A matmul of many rows and little depth takes longer to move its result than to make it. A library would
// write that out for the next kernel to read again, so such a matmul is generated, with that work as its
// epilogue.
#include "passes/passes.h"
#include "passes/rewrite.h"

enum {
    UNIT = 8,
    MANY_ROWS = 1024,
    MAX_COLUMNS = 1 << 14,
    // A library multiplies faster, which counts from the first depth on, or in a small product from the
    // second.
    SHALLOW = 96,
    SHALLOW_IF_SMALL = 192,
    SMALL_PRODUCT = 1 << 29,
};

// What is done to each element of a node afterwards. Only SEQUEL_MORE would need a kernel of its own: a
// library adds a bias, and a reduction's kernel runs anyway. Where a node has several, the last in this order
// counts.
typedef enum Sequel { SEQUEL_NONE, SEQUEL_BIAS, SEQUEL_MORE, SEQUEL_IN_REDUCTION } Sequel;

static bool has_shallow_shape(const Node *node) {
    if (node->kind != NODE_MATMUL || dtype_bytes(node->operands[0]->dtype) != 2 ||
        node->operands[0]->dtype != node->operands[1]->dtype)
        return false;
    int last = node->sizes.rank - 1;
    Expr *depth = node->operands[0]->sizes.at[last], *columns = node->sizes.at[last];
    if (depth->op != OP_CONSTANT || columns->op != OP_CONSTANT || depth->integer % UNIT ||
        columns->integer % UNIT)
        return false;
    int64_t products = expr_example(expr_mul(dims_product(depth->pool, &node->sizes), depth));
    return products > 0 && expr_example(node->sizes.at[last - 1]) >= MANY_ROWS &&
           columns->integer <= MAX_COLUMNS &&
           depth->integer <= (products <= SMALL_PRODUCT ? SHALLOW_IF_SMALL : SHALLOW);
}

// The sequel of a loop's sources, given its own.
static Sequel sequel_through(const Node *loop, Sequel sequel) {
    if (loop->kind == NODE_REDUCE)
        return SEQUEL_IN_REDUCTION;
    ExprList parts = expr_parts(loop->loop.body);
    FOR_EACH (at, parts) {
        const Expr *part = *at;
        if (sequel < SEQUEL_MORE && dtype_is_float(part->dtype) && op_is_scalar(part->op))
            sequel = part->op == OP_ADD && sequel == SEQUEL_NONE ? SEQUEL_BIAS : SEQUEL_MORE;
    }
    return sequel;
}

static Sequel *find_sequels(const Graph *graph) {
    Sequel *sequels = NEW_ARRAY(graph->arena, Sequel, graph->nodes.count);
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (node->kind != NODE_MAP && node->kind != NODE_REDUCE)
            continue;
        Sequel sequel = sequel_through(node, sequels[id]);
        Expr *points = dims_product(graph->pool, &node->loop.domain);
        NodeList sources = node_sources(node);
        FOR_EACH (source, sources)
            if (sequel > sequels[(*source)->id] && dims_product(graph->pool, &(*source)->sizes) == points)
                sequels[(*source)->id] = sequel;
    }
    return sequels;
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    const Sequel *sequels = rewriter->context;
    if (sequels[node->id] != SEQUEL_MORE || !has_shallow_shape(node))
        return NULL;
    Node matmul = rewriter_prototype(rewriter, node);
    matmul.shallow = true;
    return graph_add(rewriter->to, &matmul);
}

Graph *choose_shallow_matmuls(const Graph *graph, const Target *target) {
    if (target->capability < TENSOR_CORE_CAPABILITY || !graph_has(graph, has_shallow_shape))
        return (Graph *)graph;
    graph = remove_dead_nodes(graph);
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = find_sequels(graph)});
}
