#include "ir/flow.h"

bool graph_has_flow(const Graph *graph) {
    FOR_EACH (node, graph->nodes)
        if ((*node)->kind == NODE_EXTERN && !node_calls_host(*node))
            return true;
    return false;
}

const char *action_name(Action action) {
    static const char *const names[] = {[ACTION_HOST] = "extern",   [ACTION_OPERATOR] = "operator",
                                        [ACTION_READ] = "read",     [ACTION_BARRIER] = "barrier",
                                        [ACTION_IF] = "if",         [ACTION_ELSE] = "else",
                                        [ACTION_END_IF] = "end_if", [ACTION_LOOP] = "begin_loop",
                                        [ACTION_WHILE] = "while",   [ACTION_REPEAT] = "repeat"};
    return names[action];
}

static void require_nesting(const Graph *graph, bool holds) {
    if (!holds)
        arena_fail(graph->arena, BRAZE_INTERNAL_ERROR, "internal error: branches and loops do not nest");
}

const Marks **graph_marks(const Graph *graph) {
    const Marks **marks = NEW_ARRAY(graph->arena, const Marks *, graph->nodes.count);
    LIST(Marks *) open = {0};
    FOR_EACH (at, graph->nodes) {
        const Node *node = *at;
        if (!node_is_mark(node))
            continue;
        bool begins = node->action == ACTION_IF || node->action == ACTION_LOOP;
        if (begins)
            PUSH(graph->arena, open, arena_copy(graph->arena, &(Marks){.first = node}, sizeof(Marks)));
        require_nesting(graph, open.count > 0);
        Marks *own = open.items[open.count - 1];
        marks[node->id] = own;
        if (begins)
            continue;
        require_nesting(graph, node->action == (own->middle ? own->middle : own->first)->action + 1);
        *(own->middle ? &own->last : &own->middle) = node;
        open.count -= own->last != NULL;
    }
    require_nesting(graph, !open.count);
    return marks;
}
