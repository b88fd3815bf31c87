#include "passes/passes.h"
#include "passes/rewrite.h"

typedef struct Policy {
    int64_t few_rows, long_row, piece;
} Policy;

static const Policy ON_CPU = {8, 1 << 16, 1 << 12};
// A block of GPU threads takes one row, or many neighbouring columns.
static const Policy GPU_ROWS = {64, 1 << 16, 1 << 13};
static const Policy GPU_COLUMNS = {1 << 14, 1 << 11, 1 << 7};

// Such a map, like a conversion of transposed weights, will be computed where it is read.
static Expr *see_through_map_of_inputs(Expr *load, void *context) {
    (void)context;
    if (load->op != OP_LOAD || load->node->kind != NODE_MAP || load->node->pinned)
        return load;
    NodeList sources = node_sources(load->node);
    FOR_EACH (source, sources)
        if ((*source)->kind != NODE_INPUT)
            return load;
    return load_expand(load);
}

// Layouts are not chosen yet, so this goes by the last dimension of what is read.
static bool runs_down_columns(const Node *node) {
    uint32_t rows = (1U << node->loop.parallel) - 1;
    ExprList expressions = {0};
    expr_collect(expr_rewrite(node->loop.body, &(Map){0}, see_through_map_of_inputs, NULL), &(Map){0},
                 &expressions);
    bool any = false;
    FOR_EACH (at, expressions) {
        const Expr *load = *at;
        // What all rows share, such as a norm's statistics in the gradient of its weights, is little to read.
        if (load->op != OP_LOAD || !(load->axes & ~rows) || (rows && !(load->axes & rows)))
            continue;
        if (load->args[load->count - 1]->axes & ~rows)
            return false;
        any = true;
    }
    return any;
}

static int64_t example_points(const Dims *domain, int begin, int end) {
    Dims part = dims_slice(domain, begin, end);
    return expr_example(dims_product(domain->at[0]->pool, &part));
}

// Prefers a length that leaves no remainder, since that needs no guard.
static int64_t piece_length(const Expr *extent, int64_t wanted) {
    for (int64_t length = wanted; extent->op == OP_CONSTANT && length > wanted / 2; length--)
        if (extent->integer % length == 0)
            return length;
    return wanted;
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    const Dims *domain = &node->loop.domain;
    int parallel = node->loop.parallel;
    if (node->kind != NODE_REDUCE || domain->rank == BRAZE_MAX_RANK)
        return NULL;
    const Target *target = rewriter->context;
    Policy policy = target->id != TARGET_CUDA ? ON_CPU : runs_down_columns(node) ? GPU_COLUMNS : GPU_ROWS;
    if (example_points(domain, 0, parallel) > policy.few_rows ||
        example_points(domain, parallel, domain->rank) < policy.long_row)
        return NULL;
    // The axes before `cut` become parallel, and `cut` itself is divided into pieces.
    int cut = parallel;
    while (example_points(domain, cut + 1, domain->rank) > policy.piece)
        cut++;
    Graph *graph = rewriter->to;
    Expr *extent = domain->at[cut];
    Expr *length = expr_index(
        graph->pool, piece_length(extent, policy.piece / example_points(domain, cut + 1, domain->rank)));
    Dims pieces = dims_slice(domain, 0, cut);
    dims_push(&pieces, expr_ceil_div(extent, length));
    dims_push(&pieces, length);
    for (int i = cut + 1; i < domain->rank; i++)
        dims_push(&pieces, domain->at[i]);

    Dims axes = dims_axes(&pieces);
    Dims index = {0};
    for (int i = 0; i < domain->rank; i++)
        dims_push(&index,
                  i == cut ? expr_add(expr_mul(axes.at[i], length), axes.at[i + 1]) : axes.at[i + (i > cut)]);
    Op combine = node->loop.combine;
    Expr *inside = expr_binary(OP_LT, index.at[cut], extent);
    Expr *value = expr_substitute(rewriter_expression(rewriter, node->loop.body), &index, inside);
    Expr *identity = expr_constant(graph->pool, node->dtype, scalar_identity(combine, node->dtype));
    Node *partial = graph_reduce(graph, combine, &pieces, cut + 1, expr_select(inside, value, identity));
    axes = dims_axes(&partial->sizes);
    return graph_reduce(graph, combine, &partial->sizes, parallel, node_load(partial, &axes));
}

Graph *split_reductions(const Graph *graph, const Target *target) {
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = (void *)target});
}
