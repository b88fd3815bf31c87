#include "passes/inline_plan.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

static Expr *expand(Rewriter *rewriter, Expr *load) {
    const InlinePlan *plans = rewriter->context;
    if (!plans[load->node->id].inlined)
        return NULL;
    return rewriter_expression(rewriter, load_expand(load));
}

// The form in which `reader` needs an operand.
static Node *operand_for(Rewriter *rewriter, const Node *reader, int number) {
    const InlinePlan *plans = rewriter->context;
    Node *operand = reader->operands[number];
    if (reader->kind == NODE_EXTERN || reader->kind == NODE_RESULT || plans[operand->id].overwritten)
        return rewriter->mapped[operand->id];
    const Dims *sizes = &operand->sizes;
    Node map = {.kind = NODE_MAP, .dtype = operand->dtype, .sizes = *sizes};
    map.loop = (Loop){.domain = *sizes, .parallel = sizes->rank, .index = dims_axes(sizes)};
    map.loop.body = rewriter_expression(rewriter, node_element(operand));
    map.prologue = node_is_routine(reader);
    // Equal prologues are one node with one layout, but this operand alone has to lie down its columns.
    map.number = reader->kind == NODE_MATMUL && reader->generated && number == 1;
    map.distinct = reader->kind == NODE_SCATTER;
    map.pinned = reader->kind == NODE_SORT;
    if (map.pinned)
        map.strides = dims_contiguous_strides(sizes);
    return graph_add(rewriter->to, &map);
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    const InlinePlan *plans = rewriter->context;
    const InlinePlan *plan = &plans[node->id];
    // Nothing asks what an inlined node has become.
    if (plan->inlined)
        return (Node *)node;
    const Expr *body = node->loop.body;
    if (node->pinned && body && body->op == OP_LOAD && plans[body->node->id].pin == node)
        return rewriter->mapped[body->node->id];

    Node copy = rewriter_prototype(rewriter, node);
    for (int i = 0; i < node->operand_count; i++)
        ((Node **)copy.operands)[i] = operand_for(rewriter, node, i);
    copy.distinct = plan->overwritten;
    if (plan->pin) {
        copy.pinned = true;
        copy.strides = plan->pin->strides;
    }
    return graph_add(rewriter->to, &copy);
}

Graph *inline_maps(const Graph *graph) {
    Rewriter rewriter = {.from = remove_dead_nodes(graph), .rewrite_node = rewrite, .rewrite_load = expand};
    rewriter.context = plan_inlining(rewriter.from);
    return remove_dead_nodes(rewriter_run(&rewriter));
}
