// Statistics of the columns of a large tensor, such as a norm's of a channels-last image. One kernel would
// walk down each column in turn, and use a few bytes of every cache line. So a few rows are combined at a
// time. The columns are found from the layout that the tensor is going to have.
#include "ir/foresight.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/split_reductions.h"

enum { LONG_COLUMN = 256, LARGE_TENSOR = 1 << 17 };

typedef struct Columns {
    bool on_gpu;
    int lanes;
    uint32_t *inner_dimensions;
} Columns;

// Whether the axes other than these make long columns.
static bool repeats_often(const Dims *domain, uint32_t axes) {
    int64_t all = 1, others = 1;
    for (int i = 0; i < domain->rank; i++) {
        all *= expr_example(domain->at[i]);
        others *= axes & 1U << i ? 1 : expr_example(domain->at[i]);
    }
    return all >= LARGE_TENSOR && others >= LONG_COLUMN;
}

// The extents of these axes, and what each axis of the domain becomes in a loop over them alone.
static Dims select_axes(const Dims *domain, uint32_t axes, Dims *renamed) {
    Dims extents = {0};
    *renamed = (Dims){0};
    for (int i = 0; i < domain->rank; i++) {
        bool kept = axes & 1U << i;
        dims_push(renamed,
                  kept ? expr_axis(extents.rank, domain->at[i]) : expr_index(domain->at[i]->pool, 0));
        if (kept)
            dims_push(&extents, domain->at[i]);
    }
    return extents;
}

typedef struct Spreader {
    Graph *graph;
    const Dims *domain;
    uint32_t inner, innermost;
} Spreader;

// A group's statistic is written out for each of its channels. A vector can then span several groups.
static Expr *spread_over_channels(Expr *load, void *context) {
    const Spreader *spreader = context;
    uint32_t axes = load->axes | spreader->inner;
    if (load->op != OP_LOAD || !(load->axes & spreader->inner) || load->axes & spreader->innermost ||
        !expr_is(load->args[0], true) || !repeats_often(spreader->domain, axes))
        return load;
    Dims renamed, sizes = select_axes(spreader->domain, axes, &renamed), index = {0};
    Node *spread = graph_map(spreader->graph, &sizes, expr_substitute(load, &renamed, NULL));
    for (int i = 0; i < spreader->domain->rank; i++)
        if (axes & 1U << i)
            dims_push(&index, expr_axis(i, spreader->domain->at[i]));
    return node_load(graph_pin_contiguous(spreader->graph, spread), &index);
}

// On a GPU a team of threads shares a piece, and one team then goes through all the pieces of a column.
static int64_t piece_rows(const Columns *columns, int64_t rows) {
    enum { ON_CPU = 32, ON_GPU = 128, MOST_GPU_PIECES = 512 };
    return !columns->on_gpu ? ON_CPU : rows / MOST_GPU_PIECES > ON_GPU ? rows / MOST_GPU_PIECES : ON_GPU;
}

// The inner axes join the parallel ones for the first step.
static Node *reduce_columns(const Columns *columns, Graph *graph, const Loop *loop, uint32_t kept) {
    Loop ordered = {.parallel = loop->parallel, .combine = loop->combine};
    Dims renamed = {.rank = loop->domain.rank};
    for (int outer = 0; outer < 2; outer++)
        for (int i = 0; i < loop->domain.rank; i++)
            if (((kept & 1U << i) == 0) == outer) {
                renamed.at[i] = expr_axis(ordered.domain.rank, loop->domain.at[i]);
                dims_push(&ordered.domain, loop->domain.at[i]);
            }
    ordered.body = expr_substitute(loop->body, &renamed, NULL);
    Dims rows = dims_slice(&ordered.domain, __builtin_popcount(kept), ordered.domain.rank);
    return reduce_in_pieces(graph, &ordered, __builtin_popcount(kept),
                            piece_rows(columns, dims_example_product(graph->pool, &rows)));
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    const Columns *columns = rewriter->context;
    const Dims *domain = &node->loop.domain;
    if ((node->kind != NODE_REDUCE && node->kind != NODE_MAP) || domain->rank == BRAZE_MAX_RANK)
        return NULL;
    uint32_t inner = foresee_inner_axes(node, columns->inner_dimensions),
             rows = (1U << node->loop.parallel) - 1;
    bool reduces = node->kind == NODE_REDUCE;
    if (!(inner & rows) || !repeats_often(domain, reduces ? inner | rows : inner))
        return NULL;
    // A GPU reads the columns of a plain matrix in order as they are. split_reductions cuts them if they are
    // too few to fill the card.
    if (columns->on_gpu && reduces && !(inner & ~rows) && runs_down_columns(node))
        return NULL;
    int last = 31 - __builtin_clz(inner);
    bool spreads = inner != 1U << last && expr_example(domain->at[last]) % columns->lanes != 0;
    if (!spreads && !reduces)
        return NULL;
    Node copy = rewriter_prototype(rewriter, node);
    if (spreads)
        copy.loop.body = expr_rewrite(copy.loop.body, &(Map){0}, spread_over_channels,
                                      &(Spreader){rewriter->to, domain, inner, 1U << last});
    return reduces ? reduce_columns(columns, rewriter->to, &copy.loop, inner | rows)
                   : graph_add(rewriter->to, &copy);
}

Graph *split_column_statistics(const Graph *graph, const Target *target) {
    bool on_gpu = target->id == TARGET_CUDA;
    Columns columns = {on_gpu, target->vector_bytes / (on_gpu ? 2 : 4),
                       NEW_ARRAY(graph->arena, uint32_t, graph->nodes.count)};
    FOR_EACH (node, graph->nodes)
        columns.inner_dimensions[(*node)->id] = foresee_inner_dimensions(*node, columns.inner_dimensions);
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = &columns});
}
