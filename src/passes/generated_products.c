// A library writes a product out for the next kernel to read again. Where that takes longer than the library
// saves in arithmetic, the product is generated, with the next kernel's work as its epilogue.
#include "ir/analysis.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

enum {
    UNIT = 8,
    MANY_ROWS = 1024,
    MAX_COLUMNS = 1 << 14,
    // From registers alone a product is slower than a library's from the first depth on, or in a small one
    // from the second.
    SHALLOW = 96,
    SHALLOW_IF_SMALL = 192,
    SMALL_PRODUCT = 1 << 29,
    MAX_DEPTH = 1 << 15,
    // Staging copies steps of this depth, and is slow on lines that are not whole sectors of memory.
    STAGED_STEP = 64,
    SECTOR = 16,
    // Up to this depth, the pass over the result that staging spares pays for its slower arithmetic. The
    // launch that it spares pays for so many further multiplications, in millions.
    PAID_DEPTH = 1152,
    PAID_MILLIONS = 2500,
};

// What is done to each element of a node afterwards. Only SEQUEL_MORE needs a kernel that an epilogue would
// spare: a library adds a bias and has a quicker tanh for GELU, and the kernel of a reduction or a shuffle
// runs anyway. Where a node has several, the last in this order counts.
typedef enum Sequel { SEQUEL_NONE, SEQUEL_BIAS, SEQUEL_MORE, SEQUEL_TANH, SEQUEL_KERNEL } Sequel;

typedef struct Chooser {
    const Target *target;
    Sequel *sequels;
    const bool *constant;
} Chooser;

static bool is_whole_vectors(const Expr *size, int64_t most) {
    return size->op == OP_CONSTANT && size->integer > 0 && size->integer % UNIT == 0 && size->integer <= most;
}

static Expr *columns_of(const Node *product) {
    return product->sizes.at[product->kind == NODE_MATMUL ? product->sizes.rank - 1 : 1];
}

static int64_t example_results(const Node *node) {
    return dims_example_product(node->graph->pool, &node->sizes);
}

static bool can_be_generated(const Node *node) {
    if ((node->kind != NODE_MATMUL && node->kind != NODE_CONVOLUTION) ||
        dtype_bytes(node->operands[0]->dtype) != 2 || node->operands[0]->dtype != node->operands[1]->dtype ||
        !is_whole_vectors(node_depth(node), MAX_DEPTH) || !is_whole_vectors(columns_of(node), MAX_COLUMNS) ||
        example_results(node) <= 0)
        return false;
    if (node->kind == NODE_MATMUL)
        return expr_example(node->sizes.at[node->sizes.rank - 2]) >= MANY_ROWS;
    const Dims *weights = &node->operands[1]->sizes;
    return !node->window.transposed && expr_is(weights->at[0], 1) &&
           is_whole_vectors(weights->at[2], MAX_DEPTH) && node->operands[0]->sizes.at[1] == weights->at[2] &&
           example_results(node) / columns_of(node)->integer >= MANY_ROWS;
}

static bool is_shallow(const Node *node) {
    int64_t depth = node_depth(node)->integer;
    return node->kind == NODE_MATMUL &&
           depth <= (example_results(node) * depth <= SMALL_PRODUCT ? SHALLOW_IF_SMALL : SHALLOW);
}

static bool is_worth_staging(const Chooser *chooser, const Node *node) {
    Node *weights = node->operands[1];
    // Others would be transposed on every run.
    if (node->kind == NODE_MATMUL && !chooser->constant[weights->id] &&
        !loads_input_along(node_element(weights), weights->sizes.rank - 2))
        return false;
    int64_t depth = node_depth(node)->integer;
    int64_t line = node->kind == NODE_MATMUL ? depth : weights->sizes.at[2]->integer;
    return chooser->target->has_warp_groups && chooser->sequels[node->id] == SEQUEL_MORE &&
           depth >= STAGED_STEP && line % SECTOR == 0 &&
           (double)example_results(node) * (double)(depth - PAID_DEPTH) <= PAID_MILLIONS * 1e6;
}

// The sequel of a loop's sources, given its own.
static Sequel sequel_through(const Node *loop, Sequel sequel) {
    if (loop->kind == NODE_REDUCE)
        return SEQUEL_KERNEL;
    ExprList parts = expr_parts(loop->loop.body);
    FOR_EACH (at, parts) {
        const Expr *part = *at;
        if (part->op == OP_LOAD && !expr_is(part->args[0], true))
            return SEQUEL_KERNEL;
        if (sequel < SEQUEL_TANH && part->op == OP_TANH)
            sequel = SEQUEL_TANH;
        if (sequel < SEQUEL_MORE && dtype_is_float(part->dtype) && op_is_scalar(part->op))
            sequel = part->op == OP_ADD && sequel == SEQUEL_NONE ? SEQUEL_BIAS : SEQUEL_MORE;
    }
    return sequel;
}

// By node id: the id of the last routine that it is computed from by loops alone, or zero.
static int *find_last_routines(const Graph *graph) {
    int *last = NEW_ARRAY(graph->arena, int, graph->nodes.count);
    FOR_EACH (node, graph->nodes) {
        NodeList sources = node_has_loop(*node) ? node_sources(*node) : (NodeList){0};
        int *own = &last[(*node)->id];
        *own = node_is_routine(*node) ? (*node)->id : 0;
        FOR_EACH (source, sources)
            *own = last[(*source)->id] > *own ? last[(*source)->id] : *own;
    }
    return last;
}

// A loop that also needs a later routine, as a residual's sum does, is that one's sequel alone.
static Sequel *find_sequels(const Graph *graph) {
    const int *last = find_last_routines(graph);
    Sequel *sequels = NEW_ARRAY(graph->arena, Sequel, graph->nodes.count);
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (node->kind != NODE_MAP && node->kind != NODE_REDUCE)
            continue;
        Sequel sequel = sequel_through(node, sequels[id]);
        Expr *points = dims_product(graph->pool, &node->loop.domain);
        NodeList sources = node_sources(node);
        FOR_EACH (source, sources)
            if (sequel > sequels[(*source)->id] && last[(*source)->id] == last[id] &&
                dims_product(graph->pool, &(*source)->sizes) == points)
                sequels[(*source)->id] = sequel;
    }
    return sequels;
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    const Chooser *chooser = rewriter->context;
    Sequel sequel = chooser->sequels[node->id];
    if (sequel < SEQUEL_MORE || sequel == SEQUEL_KERNEL || !can_be_generated(node))
        return NULL;
    bool staged = is_worth_staging(chooser, node);
    if (!staged && !is_shallow(node))
        return NULL;
    Node product = rewriter_prototype(rewriter, node);
    product.generated = true;
    product.staged = staged;
    if (node->kind == NODE_CONVOLUTION)
        ((Node **)product.operands)[1] = graph_arrange_filters(rewriter->to, product.operands[1], false);
    return graph_add(rewriter->to, &product);
}

Graph *choose_generated_products(const Graph *graph, const Target *target) {
    if (target->capability < TENSOR_CORE_CAPABILITY || !graph_has(graph, can_be_generated))
        return (Graph *)graph;
    graph = remove_dead_nodes(graph);
    Chooser chooser = {target, find_sequels(graph), graph_constant_nodes(graph)};
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = &chooser});
}
