// Each match replaces a map by a view of a new matmul, which the next map can then match in turn.
#include "ir/analysis.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/tanh_gelu.h"

static Expr *without_cast(Expr *expr) {
    return expr->op == OP_CAST && dtype_is_float(expr->args[0]->dtype) ? expr->args[0] : expr;
}

// The load of a library matmul in `expr`, if nothing else reads that matmul.
static Expr *matmul_load(Expr *expr, const Map *exclusive) {
    expr = without_cast(expr);
    bool matches = expr->op == OP_LOAD && expr_is(expr->args[0], true) && map_get(exclusive, expr->node);
    return matches ? expr : NULL;
}

static bool add_bias(Graph *graph, Node *matmul, Node **operands, const Expr *load, Expr *addend) {
    addend = without_cast(addend);
    Expr *columns = matmul->sizes.at[matmul->sizes.rank - 1];
    if (addend->op != OP_LOAD || addend->count != 2 || addend->args[1] != load->args[load->count - 1] ||
        !expr_is(addend->args[0], true) || addend->dtype != matmul->dtype ||
        addend->dtype != operands[0]->dtype || addend->node->sizes.at[0] != columns)
        return false;
    Dims sizes = {2, {expr_index(graph->pool, 1), columns}};
    operands[matmul->operand_count++] =
        graph_view(graph, addend->node, &sizes, &(Dims){1, {expr_axis(1, columns)}});
    return true;
}

static Node *absorb(Graph *graph, const Node *map, Expr *body, const Map *exclusive) {
    Expr *inner = without_cast(body);
    Expr *load = matmul_load(inner->op == OP_ADD ? inner->args[0] : inner, exclusive);
    if (!load || (inner->op != OP_ADD && inner != load))
        return NULL;
    Node matmul = *load->node;
    Node *operands[3] = {matmul.operands[0], matmul.operands[1],
                         matmul.operand_count > 2 ? matmul.operands[2] : NULL};
    bool finished = matmul.operand_count > 2 || matmul.dtype != dtype_for_arithmetic(operands[0]->dtype);
    if (matmul.activation || matmul.reads_int8 || map->dtype != operands[0]->dtype || finished)
        return NULL;
    matmul.operands = operands;
    matmul.dtype = map->dtype;
    if (inner->op == OP_ADD && !add_bias(graph, &matmul, operands, load, inner->args[1]))
        return NULL;
    Dims indices = load_indices(load);
    return graph_view(graph, graph_add(graph, &matmul), &map->sizes, &indices);
}

typedef struct Matcher {
    const int *readers;
    // The new graph's library matmuls that have one reader.
    Map exclusive;
    // By the old graph's node ids: whether it has become a matmul, or a view of one that is its alone.
    bool *is_matmul;
} Matcher;

// cuBLASLt's ReLU is left alone: nothing promises that it keeps a NaN.
static Node *absorb_gelu(Rewriter *rewriter, const Node *map) {
    const Matcher *matcher = rewriter->context;
    Expr *argument = tanh_gelu_argument(map, matcher->is_matmul, matcher->readers);
    Expr *load = argument ? rewriter_expression(rewriter, argument) : NULL;
    if (!load || load->op != OP_LOAD || load->node->kind != NODE_MATMUL || load->node->activation ||
        load->node->reads_int8 || map->dtype != load->node->operands[0]->dtype || map->dtype == DTYPE_F64)
        return NULL;
    Node matmul = *load->node;
    matmul.dtype = map->dtype;
    matmul.activation = ACTIVATION_GELU_TANH;
    Dims indices = load_indices(load);
    return graph_view(rewriter->to, graph_add(rewriter->to, &matmul), &map->sizes, &indices);
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    Matcher *matcher = rewriter->context;
    Graph *graph = rewriter->to;
    if (node->generated)
        return NULL;
    if (node->kind != NODE_MATMUL && (node->kind != NODE_MAP || node->pinned))
        return NULL;
    Node copy = rewriter_prototype(rewriter, node);
    Node *result = node->kind == NODE_MATMUL ? graph_add(graph, &copy)
                                             : absorb(graph, node, copy.loop.body, &matcher->exclusive);
    result = result ? result : absorb_gelu(rewriter, node);
    matcher->is_matmul[node->id] = result;
    Node *matmul = result && result->kind == NODE_MAP ? node_sources(result).items[0] : result;
    if (matmul)
        map_put(graph->arena, &matcher->exclusive, matmul, matcher->readers[node->id] == 1 ? matmul : NULL);
    return result;
}

Graph *fuse_library_epilogues(const Graph *graph) {
    graph = remove_dead_nodes(graph);
    Matcher matcher = {.readers = graph_reader_counts(graph),
                       .is_matmul = NEW_ARRAY(graph->arena, bool, graph->nodes.count)};
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = &matcher});
}
