#include "passes/rewrite.h"

#include "ir/analysis.h"
#include "ir/origins.h"
#include "passes/passes.h"

static Expr *map_load(Expr *expr, void *context) {
    Rewriter *rewriter = context;
    if (expr->op != OP_LOAD || expr->node->graph != rewriter->from)
        return expr;
    Expr *replacement = rewriter->rewrite_load ? rewriter->rewrite_load(rewriter, expr) : NULL;
    if (replacement)
        return replacement;
    Dims indices = load_indices(expr);
    return node_load_if(rewriter->mapped[expr->node->id], &indices, expr->args[0]);
}

Expr *rewriter_expression(Rewriter *rewriter, Expr *expr) {
    return expr->uses & USES_MEMORY ? expr_rewrite(expr, &rewriter->memo, map_load, rewriter) : expr;
}

Node rewriter_prototype(Rewriter *rewriter, const Node *node) {
    Node copy = *node;
    Node **operands = NEW_ARRAY(rewriter->to->arena, Node *, node->operand_count);
    for (int i = 0; i < node->operand_count; i++)
        operands[i] = rewriter->mapped[node->operands[i]->id];
    copy.operands = operands;
    if (node_has_loop(node))
        copy.loop.body = rewriter_expression(rewriter, node->loop.body);
    if (node->kind == NODE_SCATTER) {
        copy.loop.guard = rewriter_expression(rewriter, node->loop.guard);
        for (int i = 0; i < node->loop.index.rank; i++)
            copy.loop.index.at[i] = rewriter_expression(rewriter, node->loop.index.at[i]);
    }
    return copy;
}

Node *rewriter_routine(const Rewriter *rewriter, const Node *routine) {
    Node *mapped = rewriter->mapped[routine->id];
    return node_is_routine(mapped) ? mapped : node_sources(mapped).items[0];
}

Graph *rewriter_run(Rewriter *rewriter) {
    const Graph *from = rewriter->from;
    Graph *to = rewriter->to = graph_create(from->pool);
    Node **mapped = rewriter->mapped = NEW_ARRAY(to->arena, Node *, from->nodes.count);
    FOR_EACH (input, from->inputs)
        mapped[(*input)->id] = graph_add(to, *input);
    const bool *live = graph_live_nodes(from);
    const NodeList *order = rewriter->order.count ? &rewriter->order : &from->nodes;
    FOR_EACH (at, *order) {
        const Node *node = *at;
        if (!live[node->id] || mapped[node->id])
            continue;
        to->origin = node->origin;
        mapped[node->id] = rewriter->rewrite_node ? rewriter->rewrite_node(rewriter, node) : NULL;
        if (!mapped[node->id]) {
            Node copy = rewriter_prototype(rewriter, node);
            mapped[node->id] = graph_add(to, &copy);
        }
    }
    FOR_EACH (output, from->outputs) {
        Output copy = *output;
        copy.node = mapped[copy.node->id];
        PUSH(to->arena, to->outputs, copy);
    }
    FOR_EACH (mutation, from->mutations)
        PUSH(to->arena, to->mutations, (Mutation){mapped[mutation->input->id], mapped[mutation->value->id]});
    FOR_EACH (assertion, from->assertions)
        PUSH(to->arena, to->assertions, mapped[(*assertion)->id]);
    origins_carry(from, to, mapped);
    return to;
}

Graph *remove_dead_nodes(const Graph *graph) {
    return rewriter_run(&(Rewriter){.from = graph});
}

// ---- questions ----

bool graph_has(const Graph *graph, bool (*test)(const Node *node)) {
    FOR_EACH (node, graph->nodes)
        if (test(*node))
            return true;
    return false;
}

bool *graph_nodes_with_results(const Graph *graph) {
    bool *has_results = NEW_ARRAY(graph->arena, bool, graph->nodes.count);
    FOR_EACH (node, graph->nodes)
        if ((*node)->kind == NODE_RESULT)
            has_results[(*node)->operands[0]->id] = true;
    return has_results;
}

bool loads_unpinned_map(const Expr *expr) {
    return expr->op == OP_LOAD && expr->node->kind == NODE_MAP && !expr->node->pinned;
}

bool loads_input_along(const Expr *expr, int axis) {
    if (expr->op != OP_LOAD || expr->node->kind != NODE_INPUT)
        return false;
    Dims indices = load_indices(expr);
    const Expr *stride = expr_stride(dims_dot(expr->pool, &indices, &expr->node->strides), axis);
    return stride && expr_is(stride, 1);
}

Dims node_distinct_rows(Node *node) {
    uint32_t axes = node_element(node)->axes;
    Dims sizes = node->sizes;
    for (int i = 0; i < sizes.rank - 1; i++)
        if (!(axes & 1U << i))
            sizes.at[i] = expr_index(node->graph->pool, 1);
    return sizes;
}

// ---- building ----

Expr *node_load_or_zero(Node *node, const Dims *index, Expr *inside) {
    Expr *zero = expr_integer(inside->pool, node->dtype, 0);
    return expr_select(inside, node_load_if(node, index, inside), zero);
}

Node *graph_view(Graph *graph, Node *source, const Dims *sizes, const Dims *index) {
    return graph_map(graph, sizes, node_load(source, index));
}

Node *graph_window(Graph *graph, Node *source, int dimension, Expr *start, Expr *size) {
    Dims sizes = source->sizes;
    sizes.at[dimension] = size;
    Dims index = dims_axes(&sizes);
    index.at[dimension] = expr_add(index.at[dimension], start);
    Expr *inside = expr_binary(OP_LT, index.at[dimension], source->sizes.at[dimension]);
    return graph_map(graph, &sizes, node_load_or_zero(source, &index, inside));
}

Node *graph_cast(Graph *graph, Node *source, Dtype dtype) {
    return source->dtype == dtype ? source
                                  : graph_map(graph, &source->sizes, expr_cast(node_element(source), dtype));
}

Node *graph_arrange(Graph *graph, Node *source, const int *order) {
    Dims strides = dims_strides_in_order(&source->sizes, order);
    return graph_pin(graph, source, &strides);
}

Node *graph_arrange_filters(Graph *graph, Node *weights, bool transposed) {
    static const int plain_order[] = {0, 1, 3, 4, 5, 2}, transposed_order[] = {0, 2, 3, 4, 5, 1};
    return graph_arrange(graph, weights, transposed ? transposed_order : plain_order);
}
