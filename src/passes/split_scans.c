// A block of GPU threads scans one row. A few long rows are therefore scanned in pieces, each of which is
// then combined with the total of those before it.
#include "passes/passes.h"
#include "passes/rewrite.h"

enum { FEW_ROWS = 32, LONG_ROW = 1 << 15, PIECE = 1 << 11 };

// The rows' axes, then the piece and the place in it.
static Node *scan_each_piece(Graph *graph, const Loop *loop) {
    int last = loop->parallel;
    Expr *extent = loop->domain.at[last], *length = expr_index(graph->pool, PIECE);
    Dims sizes = loop->domain;
    sizes.at[last] = expr_ceil_div(extent, length);
    dims_push(&sizes, length);
    Dims axes = dims_axes(&sizes), index = dims_slice(&axes, 0, last);
    dims_push(&index, expr_add(expr_mul(axes.at[last], length), axes.at[last + 1]));
    Dtype dtype = loop->body->dtype;
    Expr *inside = expr_binary(OP_LT, index.at[last], extent);
    Expr *identity = expr_constant(graph->pool, dtype, scalar_identity(loop->combine, dtype));
    return graph_scan(graph, loop->combine, &sizes, last + 1,
                      expr_select(inside, expr_substitute(loop->body, &index, inside), identity));
}

static Node *scan_totals(Graph *graph, Op combine, Node *pieces) {
    Dims sizes = dims_slice(&pieces->sizes, 0, pieces->sizes.rank - 1), index = dims_axes(&sizes);
    dims_push(&index, expr_index(graph->pool, PIECE - 1));
    return graph_scan(graph, combine, &sizes, sizes.rank - 1, node_load(pieces, &index));
}

// A piece of a product of floats may overflow where no product from the row's start does.
static bool is_worth_splitting(const Node *node) {
    const Loop *loop = &node->loop;
    Dims rows = dims_slice(&loop->domain, 0, loop->parallel);
    return loop->domain.rank < BRAZE_MAX_RANK && node->dtype == dtype_for_arithmetic(node->dtype) &&
           !(loop->combine == OP_MUL && dtype_is_float(node->dtype)) &&
           dims_example_product(node->graph->pool, &rows) <= FEW_ROWS &&
           expr_example(loop->domain.at[loop->parallel]) >= LONG_ROW;
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    if (node->kind != NODE_SCAN || !is_worth_splitting(node))
        return NULL;
    Graph *graph = rewriter->to;
    const Node copy = rewriter_prototype(rewriter, node);
    const Loop *loop = &copy.loop;
    Node *pieces = scan_each_piece(graph, loop), *totals = scan_totals(graph, loop->combine, pieces);

    // An axis of one element is the constant 0.
    Dims axes = dims_axes(&copy.sizes), row = dims_axes(&loop->domain);
    for (int i = 0; i < axes.rank; i++)
        if (loop->index.at[i]->op == OP_AXIS)
            row.at[loop->index.at[i]->integer] = axes.at[i];
    Expr *position = row.at[--row.rank], *length = expr_index(graph->pool, PIECE);
    Expr *piece = expr_binary(OP_FLOORDIV, position, length);
    Dims own = dims_insert(&row, row.rank, piece);
    dims_push(&own, expr_binary(OP_MOD, position, length));
    Dims before = dims_insert(&row, row.rank, expr_add(piece, expr_index(graph->pool, -1)));
    Expr *is_later = expr_binary(OP_LE, length, position), *within = node_load(pieces, &own);
    Expr *combined = expr_binary(loop->combine, node_load_if(totals, &before, is_later), within);
    return graph_map(graph, &copy.sizes, expr_select(is_later, combined, within));
}

Graph *split_scans(const Graph *graph) {
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite});
}
