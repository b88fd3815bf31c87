#include "ir/analysis.h"

bool *graph_escaping_nodes(const Graph *graph) {
    bool *escapes = NEW_ARRAY(graph->arena, bool, graph->nodes.count);
    FOR_EACH (output, graph->outputs)
        escapes[output->node->id] = true;
    FOR_EACH (mutation, graph->mutations)
        escapes[mutation->value->id] = true;
    FOR_EACH (assertion, graph->assertions)
        escapes[(*assertion)->id] = true;
    FOR_EACH (node, graph->nodes)
        for (int i = 0; (*node)->kind == NODE_EXTERN && i < (*node)->operand_count; i++)
            escapes[(*node)->operands[i]->id] = true;
    return escapes;
}

bool *graph_live_nodes(const Graph *graph) {
    bool *live = graph_escaping_nodes(graph);
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        live[id] |= node->kind == NODE_EXTERN || node->kind == NODE_INPUT;
        NodeList sources = live[id] ? node_sources(node) : (NodeList){0};
        FOR_EACH (source, sources)
            live[(*source)->id] = true;
    }
    return live;
}

static uint32_t dims_uses(const Dims *dims) {
    uint32_t uses = 0;
    for (int i = 0; i < dims->rank; i++)
        uses |= dims->at[i]->uses;
    return uses;
}

static bool uses_symbols(const Node *node) {
    const Loop *loop = &node->loop;
    uint32_t uses = dims_uses(&node->sizes) | dims_uses(&node->strides) | dims_uses(&loop->domain) |
                    dims_uses(&loop->index);
    const Expr *others[] = {loop->body, loop->guard, node->scale, node->dropout};
    for (int i = 0; i < COUNT_OF(others); i++)
        uses |= others[i] ? others[i]->uses : 0;
    return uses & USES_SYMBOL;
}

static bool has_conditional_check(const Node *node) {
    ExprList expressions = node_expressions(node);
    FOR_EACH (expr, expressions)
        if ((*expr)->op == OP_CHECK && (*expr)->fault->is_conditional)
            return true;
    return false;
}

bool *graph_constant_nodes(const Graph *graph) {
    const bool *escapes = graph_escaping_nodes(graph);
    bool *constant = NEW_ARRAY(graph->arena, bool, graph->nodes.count);
    FOR_EACH (at, graph->nodes) {
        const Node *node = *at;
        bool fixed =
            node->kind == NODE_INPUT ? node->frozen : node->kind != NODE_EXTERN && !escapes[node->id];
        NodeList sources = node_sources(node);
        FOR_EACH (source, sources)
            fixed &= constant[(*source)->id];
        constant[node->id] = fixed && !uses_symbols(node) && !(node->region && has_conditional_check(node));
    }
    // What a scatter overwrites on each run has to be made again on each run.
    for (int id = graph->nodes.count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        if (node->kind == NODE_SCATTER && node->operands[0]->distinct)
            constant[node->operands[0]->id] &= constant[id];
    }
    return constant;
}

int *graph_reader_counts(const Graph *graph) {
    int *readers = NEW_ARRAY(graph->arena, int, graph->nodes.count);
    const Node **last_reader = NEW_ARRAY(graph->arena, const Node *, graph->nodes.count);
    FOR_EACH (node, graph->nodes) {
        NodeList sources = node_sources(*node);
        FOR_EACH (source, sources) {
            readers[(*source)->id] += last_reader[(*source)->id] != *node;
            last_reader[(*source)->id] = *node;
        }
    }
    return readers;
}

int arithmetic_cost(const ExprList *expressions) {
    int cost = 0;
    FOR_EACH (at, *expressions) {
        const Expr *expr = *at;
        if (expr->dtype == DTYPE_INDEX || expr->count == 0 || expr->op == OP_LOAD || expr->op == OP_READ)
            continue;
        cost += op_is_scalar(expr->op) ? op_info(expr->op)->cost : 1;
    }
    return cost;
}
