// While they are traced, libraries spell out masks that they would otherwise leave out. One that is made of
// positions alone often turns out to hide nothing, or just the future.
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <math.h>

// How many loads one mask may be followed through.
enum { MAX_EXPANSIONS = 64 };

typedef struct Replacement {
    Expr *from, *to;
} Replacement;

static Expr *replace_one(Expr *expr, void *context) {
    const Replacement *replacement = context;
    return expr == replacement->from ? replacement->to : expr;
}

static Expr *replace(Expr *expr, Expr *from, Expr *to) {
    return expr_rewrite(expr, &(Map){0}, replace_one, &(Replacement){from, to});
}

// A first element that was joined to the rest may follow the same rule as they do.
static Expr *merge_first_element(Expr *select) {
    ExprList parts = {0};
    expr_collect(select->args[0], &(Map){0}, &parts);
    Expr *zero = expr_index(select->pool, 0);
    Expr *one = expr_index(select->pool, 1);
    FOR_EACH (axis, parts)
        if ((*axis)->op == OP_AXIS && select->args[0] == expr_binary(OP_LE, one, *axis) &&
            replace(select->args[1], *axis, zero) == replace(select->args[2], *axis, zero))
            return select->args[1];
    return select;
}

static Expr *expand(Expr *expr, int *budget);

static Expr *expand_one(Expr *expr, void *context) {
    int *budget = context;
    if (expr->op == OP_SELECT)
        return merge_first_element(expr);
    const Node *node = expr->op == OP_LOAD ? expr->node : NULL;
    if (!node || (node->kind != NODE_MAP && node->kind != NODE_SCAN) || --*budget < 0)
        return expr;
    if (node->kind == NODE_MAP) {
        Dims indices = load_indices(expr);
        return expand(expr_substitute(node->loop.body, &indices, expr->args[0]), budget);
    }
    Expr *term = expand(node->loop.body, budget);
    return expr_is(term, 0) ? term : expr;
}

static Expr *expand(Expr *expr, int *budget) {
    return expr_rewrite(expr, &(Map){0}, expand_one, budget);
}

static bool is_real(const Expr *expr, double value) {
    return expr->op == OP_CONSTANT && expr->value.real == value;
}

// Where the mask lets a query see a key, or NULL if it does more than hide keys.
static Expr *visibility(Expr *bias) {
    while (bias->op == OP_CAST && dtype_is_float(bias->args[0]->dtype) && dtype_bytes(bias->dtype) > 1)
        bias = bias->args[0];
    if (is_real(bias, 0))
        return expr_bool(bias->pool, true);
    if (bias->op != OP_SELECT)
        return NULL;
    if (is_real(bias->args[1], 0) && is_real(bias->args[2], -INFINITY))
        return bias->args[0];
    return is_real(bias->args[2], 0) && is_real(bias->args[1], -INFINITY) ? expr_unary(OP_NOT, bias->args[0])
                                                                          : NULL;
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    if (node->kind != NODE_ATTENTION || node->operand_count < 4)
        return NULL;
    Node *mask = node->operands[3];
    Expr *visible = visibility(expand(node_element(mask), &(int){MAX_EXPANSIONS}));
    Dims axes = dims_axes(&mask->sizes);
    if (!visible || (!expr_is(visible, true) &&
                     visible != expr_binary(OP_LE, axes.at[axes.rank - 1], axes.at[axes.rank - 2])))
        return NULL;
    Node copy = rewriter_prototype(rewriter, node);
    copy.operand_count = 3;
    copy.causal |= !expr_is(visible, true);
    return graph_add(rewriter->to, &copy);
}

Graph *simplify_attention_masks(const Graph *graph) {
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite});
}
