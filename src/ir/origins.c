#include "ir/origins.h"

#include "ir/analysis.h"

Origins node_origins(const Node *node) {
    const Origins *known = map_get(&node->graph->origins, node);
    if (known)
        return *known;
    // A view is no work, and neither is pinning one, which mostly comes down to choosing a layout.
    Node unpinned = *node;
    unpinned.pinned = false;
    int count = node->origin && node->kind != NODE_INPUT && !node_is_view(&unpinned);
    return (Origins){(const Origin **)&node->origin, count, count};
}

Origins origins_union(Arena *arena, Origins a, Origins b) {
    if (!a.count || !b.count)
        return a.count ? a : b;
    Origins both = {NEW_ARRAY(arena, const Origin *, a.count + b.count), 0, a.count + b.count};
    for (int i = 0, j = 0; i < a.count || j < b.count;) {
        int32_t left = i < a.count ? a.items[i]->call : INT32_MAX;
        int32_t right = j < b.count ? b.items[j]->call : INT32_MAX;
        both.items[both.count++] = left <= right ? a.items[i] : b.items[j];
        i += left <= right;
        j += right <= left;
    }
    return both;
}

static void give(Graph *graph, const Node *node, Origins origins) {
    if (!origins.count)
        return;
    Origins *known = map_get(&graph->origins, node);
    if (!known) {
        known = NEW(graph->arena, Origins);
        map_put(graph->arena, &graph->origins, node, known);
    }
    *known = origins_union(graph->arena, *known, origins);
}

// The live node of `to` that holds the elements of `node`, or NULL.
static const Node *heir(const Graph *to, const bool *live, const Node *node) {
    if (!node || node->graph != to)
        return NULL;
    if (node_is_view(node))
        node = node->loop.body->node;
    return live[node->id] && node->kind != NODE_INPUT ? node : NULL;
}

void origins_carry(const Graph *from, Graph *to, Node *const *mapped) {
    const bool *live = graph_live_nodes(to);
    // By node of `from`: what it passes on to its readers.
    Origins *loose = NEW_ARRAY(to->arena, Origins, from->nodes.count);
    bool any_loose = false;
    FOR_EACH (at, from->nodes) {
        const Node *node = *at, *copy = mapped[node->id];
        if (!copy)
            continue;
        const Node *owner = node_is_view(node) ? NULL : heir(to, live, copy);
        Origins origins = node_origins(node);
        NodeList sources = any_loose ? node_sources(node) : (NodeList){0};
        for (int i = 0; i < sources.count; i++) {
            Origins passed = loose[sources.items[i]->id];
            // An operand that was inlined has become a map of its own.
            bool is_operand = owner == copy && i < node->operand_count && i < copy->operand_count;
            if (is_operand && copy->operands[i]->kind == NODE_MAP && !node_is_view(copy->operands[i]))
                give(to, copy->operands[i], passed);
            else
                origins = origins_union(to->arena, origins, passed);
        }
        if (owner) {
            give(to, owner, origins);
        } else {
            loose[node->id] = origins;
            any_loose |= origins.count > 0;
        }
    }
}
