// Walks from the outputs back, carrying each reader's indices along. A map that all its readers reach in
// one loop and at one index is computed there, however many paths lead to it. Elementwise work that stays
// apart here can still share a kernel: the schedule fuses it.
#include "passes/inline_plan.h"

#include "ir/analysis.h"
#include "passes/passes.h"

enum {
    // Bounds recursion, and keeps the C compiler's time linear in the graph.
    MAX_LOOP_EXPRESSIONS = 256,
    LOAD_COST = 4,
    // The most that is recomputed for every reader, and the most that a routine computes as it goes.
    CHEAP = 8,
    MAX_PROLOGUE_COST = 12,
};

// A loop that stays: a node's own, or the one that reads an operand.
typedef struct Root {
    Expr *points;
    uint32_t axes;
    bool is_prologue, is_written_out, constant;
    int region, expressions, cost;
    // As in Facts, of the node whose loop it is.
    const Node *anchor;
} Root;

typedef struct Use {
    Root *root;
    Expr *load;
} Use;

typedef struct Facts {
    ExprList expressions;
    // Of computing an element from the inputs alone; above CHEAP it is not exact.
    int cost_from_inputs;
    // The last node other than a map that it is computed from, or itself.
    const Node *anchor;
    LIST(Use) uses;
} Facts;

typedef struct Planner {
    const Graph *graph;
    const bool *constant;
    const int *readers;
    Facts *facts;
    InlinePlan *plans;
} Planner;

static Expr *element_count(const Node *node) {
    return dims_product(node->graph->pool, &node->sizes);
}

static void gather_facts(Planner *planner, const Node *node) {
    Facts *facts = &planner->facts[node->id];
    facts->expressions = node_expressions(node);
    facts->anchor = node;
    facts->cost_from_inputs = node->kind == NODE_INPUT ? LOAD_COST : CHEAP + 1;
    if (node->kind != NODE_MAP || node->pinned)
        return;
    facts->anchor = NULL;
    int cost = arithmetic_cost(&facts->expressions);
    FOR_EACH (expr, facts->expressions) {
        if ((*expr)->op != OP_LOAD)
            continue;
        const Facts *known = &planner->facts[(*expr)->node->id];
        cost += known->cost_from_inputs;
        if (known->anchor && (!facts->anchor || known->anchor->id > facts->anchor->id))
            facts->anchor = known->anchor;
    }
    // A view of a view counts too, or a long chain of them would be expanded without end.
    cost += node->loop.body->op == OP_LOAD;
    facts->cost_from_inputs = cost <= CHEAP                                 ? cost
                              : node_dequantizes(node, &facts->expressions) ? CHEAP
                                                                            : CHEAP + 1;
}

static Root *root_create(Planner *planner, const Node *owner, const Dims *domain) {
    Root *root = NEW(planner->graph->arena, Root);
    root->points = dims_product(planner->graph->pool, domain);
    root->constant = planner->constant[owner->id];
    root->region = owner->region;
    root->anchor = planner->facts[owner->id].anchor;
    for (int i = 0; i < domain->rank; i++)
        root->axes |= expr_axis(i, domain->at[i])->axes;
    return root;
}

static void note_uses(Planner *planner, Root *root, const ExprList *expressions) {
    FOR_EACH (expr, *expressions) {
        if ((*expr)->op != OP_LOAD)
            continue;
        Facts *facts = &planner->facts[(*expr)->node->id];
        const Use *first = facts->uses.items;
        if (!first || first->root != root || first->load != *expr)
            PUSH(planner->graph->arena, facts->uses, (Use){root, *expr});
    }
}

static void note_uses_in(Planner *planner, Root *root, Expr *body) {
    ExprList expressions = expr_parts(body);
    note_uses(planner, root, &expressions);
}

// Whether the kernel of a routine or a reduction can compute the map on the side, at no cost in memory
// traffic.
static bool is_epilogue(const Planner *planner, const Node *node) {
    const Node *anchor = planner->facts[node->id].anchor;
    if (anchor && anchor->kind == NODE_REDUCE &&
        dims_product(node->graph->pool, &anchor->loop.domain) == element_count(node))
        return true;
    return anchor && (anchor->kind == NODE_REDUCE || (node_is_routine(anchor) && !anchor->library)) &&
           element_count(anchor) == element_count(node);
}

// Twice is what a concatenation of two does.
static bool repeats_elements(const Use *use, const Node *node) {
    return use->load->axes != use->root->axes ||
           expr_example(use->root->points) / 2 > expr_example(element_count(node));
}

// A bad index or a zero divisor is an error even in the part of a result that nothing reads.
static bool would_skip_checks(const Facts *facts, const Node *node) {
    if (!(node->loop.body->uses & USES_CHECK) || facts->uses.count == 0)
        return false;
    Expr *points = expr_index(node->graph->pool, 0);
    FOR_EACH (use, facts->uses)
        points = expr_add(points, use->root->points);
    return expr_known_less(points, element_count(node));
}

// Its readers are better off with the narrower source.
static bool only_widens(const Node *node) {
    const Expr *body = node->loop.body;
    return body->op == OP_CAST && body->args[0]->op == OP_LOAD && !(body->args[0]->uses & USES_CHECK) &&
           dtype_is_float(body->args[0]->dtype) &&
           dtype_bytes(body->args[0]->dtype) < dtype_bytes(body->dtype);
}

static bool should_inline(const Planner *planner, const Node *node) {
    const Facts *facts = &planner->facts[node->id];
    if (node->kind != NODE_MAP || node->pinned || would_skip_checks(facts, node))
        return false;
    // A library's operand is written out, so it must stay a view of what is broadcast.
    FOR_EACH (use, facts->uses)
        if (use->root->is_written_out && use->root->points != element_count(node) &&
            repeats_elements(use, node))
            return false;
    if (facts->cost_from_inputs <= CHEAP || facts->uses.count == 0 || only_widens(node))
        return true;
    if (facts->uses.count > 1)
        return false;
    const Root *root = facts->uses.items->root;
    const Expr *load = facts->uses.items->load;
    // A loop would compute it again on every trip.
    if ((planner->constant[node->id] || node->region != root->region) && !root->constant)
        return false;
    if (root->expressions + facts->expressions.count + load->depth > MAX_LOOP_EXPRESSIONS)
        return false;
    if (root->is_prologue &&
        (is_epilogue(planner, node) || root->cost + arithmetic_cost(&facts->expressions) > MAX_PROLOGUE_COST))
        return false;
    // The routine would have to store its wider sums for the other kernel.
    if (is_epilogue(planner, node) && node_is_routine(facts->anchor) && root->anchor != facts->anchor &&
        dtype_bytes(node->dtype) < dtype_bytes(facts->anchor->dtype))
        return false;
    return root->points == element_count(node) ||
           (!is_epilogue(planner, node) && !repeats_elements(facts->uses.items, node));
}

static void inline_into_readers(Planner *planner, const Node *node) {
    Facts *facts = &planner->facts[node->id];
    FOR_EACH (use, facts->uses) {
        use->root->expressions += facts->expressions.count;
        use->root->cost += arithmetic_cost(&facts->expressions);
        note_uses_in(planner, use->root, load_expand(use->load));
    }
}

static void keep(Planner *planner, const Node *node) {
    if (node_has_loop(node))
        note_uses(planner, root_create(planner, node, &node->loop.domain),
                  &planner->facts[node->id].expressions);
    for (int i = 0; node->kind != NODE_EXTERN && node->kind != NODE_RESULT && i < node->operand_count; i++) {
        Root *root = root_create(planner, node, &node->operands[i]->sizes);
        root->is_written_out = node->library || node->staged;
        root->is_prologue = node_is_routine(node) && !root->is_written_out;
        note_uses_in(planner, root, node_element(node->operands[i]));
    }
}

// Whether the node's memory may be laid out, and handed over, as one of its readers likes.
static bool is_adoptable(const Planner *planner, const Node *node, const Node *reader) {
    return !node->pinned && !planner->plans[node->id].inlined && !planner->plans[node->id].pin &&
           !node->library && node->kind != NODE_SORT && node->kind != NODE_RESULT && !node_is_view(node) &&
           (node->kind == NODE_EMPTY || planner->constant[node->id] == planner->constant[reader->id]);
}

static void plan_adoption(Planner *planner, const Node *node) {
    if (node->kind == NODE_SCATTER) {
        const Node *base = node->operands[0];
        const Facts *facts = &planner->facts[base->id];
        planner->plans[base->id].overwritten = planner->readers[base->id] == 1 && facts->uses.count == 1 &&
                                               base->region == node->region &&
                                               is_adoptable(planner, base, node);
    } else if (node->kind == NODE_MAP && node->pinned && node->loop.body->op == OP_LOAD) {
        Node *source = node->loop.body->node;
        if (dims_equal(&source->sizes, &node->sizes) && node->loop.body == node_element(source) &&
            is_adoptable(planner, source, node))
            planner->plans[source->id].pin = node;
    }
}

InlinePlan *plan_inlining(const Graph *graph) {
    int count = graph->nodes.count;
    Planner planner = {graph, graph_constant_nodes(graph), graph_reader_counts(graph),
                       NEW_ARRAY(graph->arena, Facts, count), NEW_ARRAY(graph->arena, InlinePlan, count)};

    FOR_EACH (node, graph->nodes)
        gather_facts(&planner, *node);
    for (int id = count - 1; id >= 0; id--) {
        const Node *node = graph->nodes.items[id];
        planner.plans[id].inlined = should_inline(&planner, node);
        if (planner.plans[id].inlined)
            inline_into_readers(&planner, node);
        else
            keep(&planner, node);
    }
    FOR_EACH (node, graph->nodes)
        plan_adoption(&planner, *node);
    return planner.plans;
}
