#include "ir/analysis.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

// Keeps every part's columns aligned for 16-byte loads.
enum { COLUMN_UNIT = 8 };

typedef struct Group {
    NodeList members;
    Node *merged;
} Group;

static int64_t columns_of(const Node *node) {
    return node->sizes.at[1]->integer;
}

// Only a view or a cast of an input is copied early, which bounds the recursion.
static bool is_close_to_inputs(const Node *node, int steps) {
    NodeList sources = node_sources(node);
    FOR_EACH (source, sources)
        if (steps == 0 || !is_close_to_inputs(*source, steps - 1))
            return false;
    return node->kind == NODE_INPUT || node->kind == NODE_MAP;
}

static bool can_merge(const Node *node, const bool *constant) {
    enum { MAX_STEPS = 2 };
    if (node->kind != NODE_MATMUL || node->generated || node->sizes.rank != 2 || node->activation ||
        constant[node->id])
        return false;
    for (int i = 1; i < node->operand_count; i++)
        if (!constant[node->operands[i]->id] || !is_close_to_inputs(node->operands[i], MAX_STEPS))
            return false;
    return columns_of(node) % COLUMN_UNIT == 0;
}

// A later member's weights come after the first member in the graph. They are constant, so they can be
// copied ahead of their turn.
static Node *map_early(Rewriter *rewriter, const Node *node) {
    if (!rewriter->mapped[node->id]) {
        NodeList sources = node_sources(node);
        FOR_EACH (source, sources)
            map_early(rewriter, *source);
        Node copy = rewriter_prototype(rewriter, node);
        rewriter->mapped[node->id] = graph_add(rewriter->to, &copy);
    }
    return rewriter->mapped[node->id];
}

static Node *side_by_side(Rewriter *rewriter, const Group *group, int operand, Expr *columns) {
    Graph *graph = rewriter->to;
    const Node *first = group->members.items[0]->operands[operand];
    Node *joined = graph_empty(graph, first->dtype, &(Dims){2, {first->sizes.at[0], columns}});
    Expr *start = expr_index(graph->pool, 0);
    FOR_EACH (member, group->members) {
        Node *part = map_early(rewriter, (*member)->operands[operand]);
        Loop loop = {.domain = part->sizes,
                     .parallel = 2,
                     .body = node_element(part),
                     .index = dims_axes(&part->sizes),
                     .overwrite = true};
        loop.index.at[1] = expr_add(loop.index.at[1], start);
        joined = graph_scatter(graph, joined, &loop);
        start = expr_add(start, part->sizes.at[1]);
    }
    return joined;
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    Group *group = ((Group **)rewriter->context)[node->id];
    if (!group || group->members.count < 2)
        return NULL;
    Graph *graph = rewriter->to;
    int64_t start = 0;
    int64_t total = 0;
    FOR_EACH (member, group->members) {
        start = *member == node ? total : start;
        total += columns_of(*member);
    }
    if (!group->merged) {
        Node merged = rewriter_prototype(rewriter, node);
        merged.sizes.at[1] = expr_index(graph->pool, total);
        for (int i = 1; i < node->operand_count; i++)
            ((Node **)merged.operands)[i] = side_by_side(rewriter, group, i, merged.sizes.at[1]);
        group->merged = graph_add(graph, &merged);
    }
    return graph_window(graph, group->merged, 1, expr_index(graph->pool, start), node->sizes.at[1]);
}

Graph *merge_matmuls(const Graph *graph) {
    graph = remove_dead_nodes(graph);
    Group **groups = NEW_ARRAY(graph->arena, Group *, graph->nodes.count);
    const bool *constant = graph_constant_nodes(graph);
    Map by_input = {0};
    FOR_EACH (at, graph->nodes) {
        Node *node = *at;
        if (!can_merge(node, constant))
            continue;
        const int key[] = {node->operands[0]->id, node->operand_count, node->dtype, node->region};
        void **group = map_intern(graph->arena, &by_input, key, sizeof key);
        groups[node->id] = *group = *group ? *group : NEW(graph->arena, Group);
        PUSH(graph->arena, groups[node->id]->members, node);
    }
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = (void *)groups});
}
