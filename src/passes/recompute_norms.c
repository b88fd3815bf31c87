// A norm of one short row is a kernel of one block, and the whole GPU waits for it. When it leads to a
// matrix-vector product, each row of that gets the norm's statistics as a reduction of its own, which shares
// the product's kernel. codegen/cuda/matrix_vector.c then computes them once for each block.
#include "passes/passes.h"
#include "passes/rewrite.h"

enum {
    // A layer norm has two statistics, and fewer maps than this after them.
    MAX_STATISTICS = 2,
    MAX_MAPS = 12,
    MAX_LIGHT_MAPS = 3,
    LONGEST_ROW = 1 << 13,
    ROW_UNIT = 16,
    FEWEST_ROWS = 256,
    // Beyond this, the repeated work takes longer than a launch.
    MAX_WEIGHTS = 1 << 26,
};

// The longest path back through maps and statistics that ends at a statistic, as how many of each it has.
typedef struct Distance {
    int statistics, maps;
} Distance;

typedef struct Recomputer {
    Graph *graph;
    // By id in the new graph.
    LIST(Distance) distances;
    // The product being rewritten.
    const Loop *product;
    Map memo;
    bool found, fits;
} Recomputer;

static bool is_statistic(const Node *node) {
    return node->kind == NODE_REDUCE && expr_is(dims_product(node->graph->pool, &node->sizes), 1);
}

static Distance distance_of(Recomputer *recomputer, const Node *wanted) {
    while (recomputer->distances.count <= wanted->id) {
        const Node *node = recomputer->graph->nodes.items[recomputer->distances.count];
        Distance distance = {0};
        bool on_path = !node->pinned && (node->kind == NODE_MAP || is_statistic(node));
        NodeList sources = on_path ? node_sources(node) : (NodeList){0};
        FOR_EACH (source, sources) {
            Distance before = recomputer->distances.items[(*source)->id];
            distance.statistics =
                before.statistics > distance.statistics ? before.statistics : distance.statistics;
            distance.maps = before.maps > distance.maps ? before.maps : distance.maps;
        }
        distance.statistics += on_path && node->kind == NODE_REDUCE;
        distance.maps += distance.statistics && node->kind == NODE_MAP;
        PUSH(recomputer->graph->arena, recomputer->distances, distance);
    }
    return recomputer->distances.items[wanted->id];
}

// A cast or a square is cheaper to compute again than to keep in memory.
static Expr *through_light_maps(Expr *load, int count) {
    if (!count || !loads_unpinned_map(load))
        return load;
    Expr *body = load_expand(load), *source = body->count ? body->args[0] : body;
    bool is_light = body->op == OP_CAST || (body->op == OP_MUL && body->args[1] == source);
    Expr *inner = source->op == OP_CAST && body->op == OP_MUL ? source->args[0] : source;
    if (!is_light || inner->op != OP_LOAD)
        return load;
    Expr *value = through_light_maps(inner, count - 1);
    value = inner == source ? value : expr_cast(value, source->dtype);
    return expr_rebuild(body, (Expr *[]){value, value});
}

static Expr *recomputed(Recomputer *recomputer, Expr *expr);

static Expr *statistic_for_each_row(Recomputer *recomputer, const Expr *load) {
    const Loop *loop = &load->node->loop, *product = recomputer->product;
    Dims axes = dims_axes(&product->domain), rows = dims_slice(&axes, 0, product->parallel);
    recomputer->fits &= dims_product(load->pool, &loop->domain) == product->domain.at[product->parallel];
    if (!recomputer->fits)
        return (Expr *)load;
    recomputer->found = true;
    Dims point = dims_unflatten(axes.at[product->parallel], &loop->domain);
    Expr *body = recomputed(recomputer, expr_substitute(loop->body, &point, NULL));
    return node_load(
        graph_reduce(recomputer->graph, loop->combine, &product->domain, product->parallel, body), &rows);
}

static Expr *recompute_load(Expr *load, void *context) {
    Recomputer *recomputer = context;
    if (load->op != OP_LOAD)
        return load;
    const Node *node = load->node;
    Distance distance = distance_of(recomputer, node);
    if (!distance.statistics)
        return through_light_maps(load, MAX_LIGHT_MAPS);
    recomputer->fits &= distance.statistics <= MAX_STATISTICS && distance.maps <= MAX_MAPS &&
                        node->region == recomputer->graph->region && !(node->loop.body->uses & USES_CHECK);
    if (!recomputer->fits)
        return load;
    return node->kind == NODE_MAP ? recomputed(recomputer, load_expand(load))
                                  : statistic_for_each_row(recomputer, load);
}

static Expr *recomputed(Recomputer *recomputer, Expr *expr) {
    return expr_rewrite(expr, &recomputer->memo, recompute_load, recomputer);
}

// Whether the factor reads an input along its memory, perhaps converting it.
static bool is_row_of_weights(Expr *factor, int axis) {
    while (factor->op == OP_CAST || loads_unpinned_map(factor))
        factor = factor->op == OP_CAST ? factor->args[0] : load_expand(factor);
    return loads_input_along(factor, axis);
}

static bool is_matrix_vector(const Node *node) {
    const Loop *loop = &node->loop;
    if (node->kind != NODE_REDUCE || loop->combine != OP_ADD || loop->body->op != OP_MUL ||
        node->dtype != DTYPE_F32 || loop->domain.rank != loop->parallel + 1)
        return false;
    Expr *rows = dims_product(node->graph->pool, &node->sizes), *length = loop->domain.at[loop->parallel];
    return rows->op == OP_CONSTANT && rows->integer >= FEWEST_ROWS && length->op == OP_CONSTANT &&
           length->integer <= LONGEST_ROW && length->integer % ROW_UNIT == 0 &&
           rows->integer <= MAX_WEIGHTS / length->integer &&
           loop->body->args[0]->axes == 1U << loop->parallel &&
           is_row_of_weights(loop->body->args[1], loop->parallel);
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    Recomputer *recomputer = rewriter->context;
    if (!is_matrix_vector(node))
        return NULL;
    Node product = rewriter_prototype(rewriter, node);
    recomputer->graph = rewriter->to;
    recomputer->product = &product.loop;
    recomputer->memo = (Map){0};
    recomputer->fits = true;
    recomputer->found = false;
    Expr *const *factors = product.loop.body->args;
    product.loop.body = expr_mul(recomputed(recomputer, factors[0]), factors[1]);
    return recomputer->found && recomputer->fits ? graph_add(rewriter->to, &product) : NULL;
}

Graph *recompute_norms(const Graph *graph) {
    if (!graph_has(graph, is_matrix_vector))
        return (Graph *)graph;
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = &(Recomputer){0}});
}
