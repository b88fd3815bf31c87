// Interning nodes and reading them.
#include "ir/graph.h"

#include "base/text.h"
#include "ir/expr_internal.h"

#include <string.h>

// Past this, a chain of reshapes is copied rather than composed any further.
enum { MAX_VIEW_DEPTH = 24 };

Graph *graph_create(ExprPool *pool) {
    Graph *graph = NEW(pool->arena, Graph);
    graph->arena = pool->arena;
    graph->pool = pool;
    return graph;
}

typedef struct Key {
    int count;
    int64_t words[3 * BRAZE_MAX_RANK + 40];
} Key;

static void key_add(Key *key, int64_t word) {
    key->words[key->count++] = word;
}

static void key_add_expr(Key *key, const Expr *expr) {
    key_add(key, expr ? expr->id : 0);
}

static void key_add_dims(Key *key, const Dims *dims) {
    key_add(key, dims->rank);
    for (int i = 0; i < dims->rank; i++)
        key_add_expr(key, dims->at[i]);
}

static void **find_equal(Graph *graph, const Node *node) {
    const Loop *loop = &node->loop;
    int64_t flags = 0;
#define X(word, member) flags = flags << 1 | (node->member != 0);
    NODE_FLAGS(X)
#undef X
    const int64_t fields[] = {node->kind,  node->dtype,  loop->parallel, loop->combine, loop->overwrite,
                              node->panel, node->number, graph->region,  flags};
    Key key = {.count = COUNT_OF(fields)};
    memcpy(key.words, fields, sizeof fields);
    key_add_dims(&key, &node->sizes);
    key_add_dims(&key, &loop->domain);
    key_add_dims(&key, &loop->index);
    key_add_expr(&key, loop->body);
    key_add_expr(&key, loop->guard);
    key_add_expr(&key, node->scale);
    key_add_expr(&key, node->dropout);
    for (int i = 0; i < node->operand_count; i++)
        key_add(&key, node->operands[i]->id);
    for (int i = 0; node_has_window(node) && i < 3; i++) {
        key_add(&key, node->window.stride[i]);
        key_add(&key, node->window.padding[i]);
        key_add(&key, node->window.dilation[i]);
    }
    return map_intern(graph->arena, &graph->interned, key.words, (size_t)key.count * sizeof *key.words);
}

Node *graph_add(Graph *graph, const Node *prototype) {
    bool distinct = prototype->pinned || prototype->distinct || prototype->kind == NODE_EXTERN ||
                    prototype->kind == NODE_EMPTY;
    void **equal = distinct ? NULL : find_equal(graph, prototype);
    if (equal && *equal)
        return *equal;
    Node *node = arena_copy(graph->arena, prototype, sizeof *prototype);
    node->operands = arena_copy(graph->arena, node->operands, (size_t)node->operand_count * sizeof(Node *));
    node->graph = graph;
    node->id = graph->nodes.count;
    node->origin = graph->origin;
    node->region = graph->region;
    graph->region += node_is_mark(node);
    PUSH(graph->arena, graph->nodes, node);
    if (node->kind == NODE_INPUT)
        PUSH(graph->arena, graph->inputs, node);
    if (equal)
        *equal = node;
    return node;
}

bool node_has_loop(const Node *node) {
    return node->kind >= NODE_MAP && node->kind <= NODE_SCATTER;
}

bool node_is_routine(const Node *node) {
    return node->kind >= NODE_MATMUL && node->kind <= NODE_WEIGHT_GRADIENT;
}

bool node_has_window(const Node *node) {
    return node->kind == NODE_CONVOLUTION || node->kind == NODE_WEIGHT_GRADIENT;
}

Expr *node_depth(const Node *product) {
    const Dims *right = &product->operands[1]->sizes;
    if (product->kind != NODE_CONVOLUTION)
        return right->at[right->rank - 2];
    Dims window = dims_slice(right, 2, right->rank);
    return dims_product(product->graph->pool, &window);
}

bool node_calls_host(const Node *node) {
    return node->kind == NODE_EXTERN && node->action == ACTION_HOST;
}

bool node_is_mark(const Node *node) {
    return node->kind == NODE_EXTERN && node->action >= ACTION_IF;
}

static bool calls_operator(const Node *node, const char *prefix) {
    return node->kind == NODE_EXTERN && node->origin && has_prefix(node->origin->name, prefix);
}

bool node_is_collective(const Node *node) {
    return calls_operator(node, "_c10d_functional.");
}

bool node_is_wait(const Node *node) {
    return calls_operator(node, "_c10d_functional.wait_tensor");
}

bool node_is_view(const Node *node) {
    const Expr *body = node->loop.body;
    if (node->kind != NODE_MAP || node->pinned || node->distinct || body->op != OP_LOAD ||
        body->depth > MAX_VIEW_DEPTH)
        return false;
    for (int i = 1; i < body->count; i++)
        if (body->args[i]->uses & USES_MEMORY)
            return false;
    return expr_is(body->args[0], true);
}

static bool is_fill_or_range(const Node *node) {
    if (node->kind != NODE_MAP || node->pinned || node->distinct)
        return false;
    const Expr *body = node->loop.body;
    return body->op == OP_CONSTANT || (body->op == OP_CAST && body->args[0]->dtype == DTYPE_INDEX &&
                                       !(body->uses & USES_MEMORY) && body->depth <= MAX_VIEW_DEPTH);
}

static Expr *set_check_aside(Expr *expr, void *checks) {
    if (expr->op != OP_CHECK)
        return expr;
    PUSH(expr->pool->arena, *(ExprList *)checks, expr);
    return expr->args[0];
}

Dims dims_without_checks(const Dims *index, ExprList *checks) {
    Dims bare = *index;
    Map memo = {0};
    for (int i = 0; i < bare.rank; i++)
        if (bare.at[i]->uses & USES_CHECK)
            bare.at[i] = expr_rewrite(bare.at[i], &memo, set_check_aside, checks);
    return bare;
}

Expr *expr_with_checks(Expr *value, const ExprList *checks) {
    FOR_EACH (check, *checks)
        value = expr_check(value, (*check)->args[1], (*check)->fault);
    return value;
}

Expr *node_load_if(Node *node, const Dims *index, Expr *guard) {
    ExprPool *pool = node->graph->pool;
    if (index->rank != node->sizes.rank)
        arena_fail(pool->arena, BRAZE_INTERNAL_ERROR, "%d indices into a tensor of rank %d", index->rank,
                   node->sizes.rank);
    ExprList checks = {0};
    Dims bare = dims_without_checks(index, &checks);
    if (node_is_view(node) || is_fill_or_range(node))
        return expr_with_checks(expr_substitute(node->loop.body, &bare, guard), &checks);
    Expr *args[1 + BRAZE_MAX_RANK] = {guard ? guard : expr_bool(pool, true)};
    for (int i = 0; i < bare.rank; i++)
        args[1 + i] = expr_is(node->sizes.at[i], 1) ? expr_index(pool, 0) : bare.at[i];
    return expr_with_checks(expr_access(OP_LOAD, node->dtype, node, args, 1 + bare.rank), &checks);
}

Expr *node_load(Node *node, const Dims *index) {
    return node_load_if(node, index, NULL);
}

Expr *node_element(Node *node) {
    Dims axes = dims_axes(&node->sizes);
    return node_load(node, &axes);
}

Expr *node_read(Node *node, Expr *offset, Expr *guard) {
    return expr_access(OP_READ, node->dtype, node, (Expr *[]){guard, offset}, 2);
}

Dims load_indices(const Expr *load) {
    Dims indices = {0};
    for (int i = 1; i < load->count; i++)
        dims_push(&indices, load->args[i]);
    return indices;
}

Expr *load_expand(const Expr *load) {
    Dims indices = load_indices(load);
    return expr_substitute(load->node->loop.body, &indices, load->args[0]);
}

ExprList node_expressions(const Node *node) {
    ExprList list = {0};
    if (!node_has_loop(node))
        return list;
    Map seen = {0};
    expr_collect(node->loop.body, &seen, &list);
    if (node->kind == NODE_SCATTER) {
        expr_collect(node->loop.guard, &seen, &list);
        for (int i = 0; i < node->loop.index.rank; i++)
            expr_collect(node->loop.index.at[i], &seen, &list);
    }
    return list;
}

NodeList node_sources(const Node *node) {
    NodeList sources = {0};
    for (int i = 0; i < node->operand_count; i++)
        PUSH(node->graph->arena, sources, node->operands[i]);
    ExprList expressions = node_expressions(node);
    FOR_EACH (expr, expressions)
        if ((*expr)->op == OP_LOAD)
            PUSH(node->graph->arena, sources, (*expr)->node);
    return sources;
}
