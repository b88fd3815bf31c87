// A collective runs in the background until its wait. All the work that does not need its result goes in
// between. The other calls into the host keep their order, which every process has to share.
#include "passes/passes.h"
#include "passes/rewrite.h"

// Places what need not wait, and then the first wait. Returns the nodes that are left.
static NodeList place_until_wait(const NodeList *nodes, bool *held, NodeList *order) {
    Arena *arena = nodes->items[0]->graph->arena;
    NodeList rest = {0};
    bool holds_calls = false, holds_all = false;
    FOR_EACH (at, *nodes) {
        Node *node = *at;
        bool is_call = node->kind == NODE_EXTERN;
        bool waits =
            holds_all || node_is_wait(node) || (is_call && holds_calls) || (node_is_mark(node) && rest.count);
        NodeList sources = node_sources(node);
        FOR_EACH (source, sources)
            waits |= held[(*source)->id];
        held[node->id] = waits;
        holds_calls |= waits && is_call && !node_is_wait(node);
        holds_all |= waits && node->defines_symbols;
        if (waits)
            PUSH(arena, rest, node);
        else
            PUSH(arena, *order, node);
    }
    if (!rest.count)
        return rest;
    held[rest.items[0]->id] = false;
    PUSH(arena, *order, rest.items[0]);
    return (NodeList){rest.items + 1, rest.count - 1, rest.count - 1};
}

// The wait also reads what the collective does, so that nothing overwrites that meanwhile.
static Node *rewrite(Rewriter *rewriter, const Node *node) {
    if (!node_is_wait(node))
        return NULL;
    Node copy = rewriter_prototype(rewriter, node);
    NodeList operands = {(Node **)copy.operands, copy.operand_count, copy.operand_count};
    for (int i = 0; i < copy.operand_count; i++) {
        const Node *collective = copy.operands[i]->kind == NODE_RESULT ? copy.operands[i]->operands[0] : NULL;
        for (int j = 0; collective && j < collective->operand_count; j++)
            PUSH(rewriter->to->arena, operands, collective->operands[j]);
    }
    copy.operands = operands.items;
    copy.operand_count = operands.count;
    return graph_add(rewriter->to, &copy);
}

Graph *delay_waits(Graph *graph) {
    if (!graph_has(graph, node_is_wait))
        return graph;
    Rewriter rewriter = {.from = graph, .rewrite_node = rewrite};
    bool *held = NEW_ARRAY(graph->arena, bool, graph->nodes.count);
    for (NodeList left = graph->nodes; left.count;)
        left = place_until_wait(&left, held, &rewriter.order);
    return rewriter_run(&rewriter);
}
