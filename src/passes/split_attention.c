// A few queries over many keys would keep only a few of a GPU's processors busy. So each piece of the keys
// is attended to by itself, and the results are weighted by the pieces' logsumexps.
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <math.h>

enum { SHORTEST_PIECE = 512, ENOUGH_BLOCKS = 256 };

static int64_t count_pieces(const Node *attention) {
    int rank = attention->sizes.rank;
    Dims rows = dims_slice(&attention->sizes, 0, rank - 1);
    int64_t blocks = dims_example_product(attention->graph->pool, &rows);
    if (attention->causal || rank == BRAZE_MAX_RANK || blocks < 1 ||
        expr_example(rows.at[rank - 2]) > FEW_QUERIES)
        return 1;
    int64_t most = expr_example(attention->operands[1]->sizes.at[rank - 2]) / SHORTEST_PIECE;
    return ENOUGH_BLOCKS / blocks < most ? ENOUGH_BLOCKS / blocks : most;
}

static Node *for_each_piece(Graph *graph, Node *operand, Expr *pieces) {
    int batch = operand->sizes.rank - 2;
    Dims sizes = dims_insert(&operand->sizes, batch, pieces);
    Dims axes = dims_axes(&sizes);
    Dims index = dims_slice(&axes, 0, batch);
    dims_push(&index, axes.at[batch + 1]);
    dims_push(&index, axes.at[batch + 2]);
    return graph_view(graph, operand, &sizes, &index);
}

// Each result element goes through all the pieces itself, which makes the whole of this one kernel.
static Node *combine_pieces(Graph *graph, Node *partial, const Dims *sizes) {
    int rank = sizes->rank;
    Dims domain = dims_insert(sizes, rank, partial->sizes.at[rank - 2]);
    Dims axes = dims_axes(&domain);
    Dims element = dims_slice(&axes, 0, rank);
    Dims index = dims_insert(&element, rank - 2, axes.at[rank]);
    Dims row = dims_slice(&index, 0, rank);
    Expr *zero = expr_real(graph->pool, partial->dtype, 0);

    Expr *logsumexp = node_load(graph_logsumexp(graph, partial), &row);
    Expr *highest = node_load(graph_reduce(graph, OP_MAX, &domain, rank, logsumexp), &element);
    Expr *hidden = expr_binary(OP_EQ, highest, expr_real(graph->pool, partial->dtype, -INFINITY));
    Expr *weight = expr_unary(OP_EXP, expr_sub(logsumexp, highest));
    Node *total = graph_reduce(graph, OP_ADD, &domain, rank, weight);
    Node *sum = graph_reduce(graph, OP_ADD, &domain, rank, expr_mul(weight, node_load(partial, &index)));
    return graph_map(graph, sizes,
                     expr_select(hidden, zero, expr_binary(OP_DIV, node_element(sum), node_element(total))));
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    const bool *has_logsumexp = rewriter->context;
    int64_t pieces = node->kind == NODE_ATTENTION && !has_logsumexp[node->id] ? count_pieces(node) : 1;
    if (pieces < 2)
        return NULL;
    Graph *graph = rewriter->to;
    Node partial = rewriter_prototype(rewriter, node);
    Expr *count = expr_index(graph->pool, pieces);
    for (int i = 0; i < partial.operand_count; i++)
        ((Node **)partial.operands)[i] = for_each_piece(graph, partial.operands[i], count);
    partial.sizes = dims_insert(&node->sizes, node->sizes.rank - 2, count);
    partial.in_pieces = true;
    return combine_pieces(graph, graph_add(graph, &partial), &node->sizes);
}

Graph *split_attention(const Graph *graph) {
    graph = remove_dead_nodes(graph);
    bool *has_logsumexp = graph_nodes_with_results(graph);
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = has_logsumexp});
}
