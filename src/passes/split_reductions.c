// A reduction with a few long rows leaves most threads idle, so its rows are cut into pieces. That is for
// parallelism; column_statistics.c cuts others in the same way for the order in which memory is read.
#include "passes/split_reductions.h"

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
    if (!loads_unpinned_map(load))
        return load;
    NodeList sources = node_sources(load->node);
    FOR_EACH (source, sources)
        if ((*source)->kind != NODE_INPUT)
            return load;
    return load_expand(load);
}

bool runs_down_columns(const Node *node) {
    uint32_t rows = (1U << node->loop.parallel) - 1;
    ExprList expressions =
        expr_parts(expr_rewrite(node->loop.body, &(Map){0}, see_through_map_of_inputs, NULL));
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
    return dims_example_product(domain->at[0]->pool, &part);
}

// Prefers a length that leaves no remainder, since that needs no guard.
static int64_t piece_length(const Expr *extent, int64_t wanted) {
    for (int64_t length = wanted; extent->op == OP_CONSTANT && length > wanted / 2; length--)
        if (extent->integer % length == 0)
            return length;
    return wanted;
}

Node *reduce_in_pieces(Graph *graph, const Loop *loop, int kept, int64_t piece) {
    const Dims *domain = &loop->domain;
    Dtype dtype = loop->body->dtype;
    // The axes before `cut` become parallel, and `cut` itself is divided into pieces.
    int cut = kept;
    while (example_points(domain, cut + 1, domain->rank) > piece)
        cut++;
    Expr *extent = domain->at[cut];
    Expr *length =
        expr_index(graph->pool, piece_length(extent, piece / example_points(domain, cut + 1, domain->rank)));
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
    Op combine = loop->combine;
    Expr *inside = expr_binary(OP_LT, index.at[cut], extent);
    Expr *value = expr_substitute(loop->body, &index, inside);
    Expr *identity = expr_constant(graph->pool, dtype, scalar_identity(combine, dtype));
    Node *partial = graph_reduce(graph, combine, &pieces, cut + 1, expr_select(inside, value, identity));
    axes = dims_axes(&partial->sizes);
    return graph_reduce(graph, combine, &partial->sizes, loop->parallel, node_load(partial, &axes));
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
    Node copy = rewriter_prototype(rewriter, node);
    return reduce_in_pieces(rewriter->to, &copy.loop, parallel, policy.piece);
}

Graph *split_reductions(const Graph *graph, const Target *target) {
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = (void *)target});
}
