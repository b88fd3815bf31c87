// When each head has one query, the heads that share their keys and values are really several queries of
// one head. Seen that way, attention reads each key and value once.
#include "ir/gradients.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

// The operand as one matrix for each group of heads. Its rows are the group's heads if `heads_as_rows`;
// otherwise the group's first head stands for all.
static Node *regroup(Graph *graph, Node *operand, const Dims *groups, Expr *group, bool heads_as_rows) {
    int head = groups->rank - 1;
    Expr *rows = heads_as_rows ? group : operand->sizes.at[head + 1];
    Dims sizes = {3, {dims_product(graph->pool, groups), rows, operand->sizes.at[head + 2]}};
    Dims axes = dims_axes(&sizes), index = dims_unflatten(axes.at[0], groups);
    Expr *zero = expr_index(graph->pool, 0);
    index.at[head] = expr_add(expr_mul(index.at[head], group), heads_as_rows ? axes.at[1] : zero);
    dims_push(&index, heads_as_rows ? zero : axes.at[1]);
    dims_push(&index, axes.at[2]);
    return graph_view(graph, operand, &sizes, &index);
}

// The number by which the operand always divides its head, or NULL.
static Expr *heads_sharing(Node *operand) {
    int head = operand->sizes.rank - 3;
    Expr *axis = expr_axis(head, operand->sizes.at[head]), *element = node_element(operand), *group = NULL;
    if (!(element->axes & 1U << head))
        return operand->sizes.at[head];
    ExprList parts = expr_parts(element);
    FOR_EACH (part, parts)
        for (int i = 0; i < (*part)->count; i++) {
            if ((*part)->args[i] != axis)
                continue;
            if ((*part)->op != OP_FLOORDIV || i != 0 || (group && group != (*part)->args[1]))
                return NULL;
            group = (*part)->args[1];
        }
    return group && expr_exact_quotient(operand->sizes.at[head], group) ? group : NULL;
}

static bool has_one_query(const Node *node) {
    return node->kind == NODE_ATTENTION && expr_is(node->sizes.at[node->sizes.rank - 2], 1);
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    const bool *gives_logsumexp = rewriter->context;
    int head = node->sizes.rank - 3;
    if (!has_one_query(node) || head < 0 || node->causal || gives_logsumexp[node->id])
        return NULL;
    Graph *graph = rewriter->to;
    Node folded = rewriter_prototype(rewriter, node);
    Node **operands = (Node **)folded.operands;
    Expr *group = heads_sharing(operands[ROLE_KEY]);
    if (!group || group->op != OP_CONSTANT || group->integer < 2 ||
        group != heads_sharing(operands[ROLE_VALUE]))
        return NULL;
    for (int i = 0; i < node->operand_count; i++)
        if (operands[i]->sizes.at[head] != node->sizes.at[head])
            return NULL;
    Dims groups = dims_slice(&node->sizes, 0, head + 1);
    groups.at[head] = expr_exact_quotient(groups.at[head], group);
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = regroup(graph, operands[i], &groups, group, i == ROLE_QUERY || i == ROLE_MASK);
    folded.sizes = (Dims){3, {operands[ROLE_QUERY]->sizes.at[0], group, node->sizes.at[head + 2]}};
    Dims axes = dims_axes(&node->sizes), matrix = dims_slice(&axes, 0, head + 1);
    matrix.at[head] = expr_binary(OP_FLOORDIV, axes.at[head], group);
    Dims index = {3,
                  {dims_flatten(graph->pool, &matrix, &groups), expr_binary(OP_MOD, axes.at[head], group),
                   axes.at[head + 2]}};
    return graph_view(graph, graph_add(graph, &folded), &node->sizes, &index);
}

Graph *fold_query_heads(const Graph *graph) {
    if (!graph_has(graph, has_one_query))
        return (Graph *)graph;
    graph = remove_dead_nodes(graph);
    bool *gives_logsumexp = graph_nodes_with_results(graph);
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = gives_logsumexp});
}
