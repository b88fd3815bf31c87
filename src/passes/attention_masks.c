// While they are traced, libraries spell out masks that they would otherwise leave out. One that is made of
// positions alone often turns out to hide nothing, or just the future.
#include "ir/gradients.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

#include <math.h>

// How many loads one mask may be followed through.
enum { MAX_EXPANSIONS = 64 };

// Many masks, PyTorch's own for cuDNN among them, hide a key with this or a lower number instead of infinity.
// Beside a key that is not hidden, its weight is zero all the same. Large scores can outweigh a milder one.
static double hiding_bias(Dtype dtype) {
    return dtype_bytes(dtype) > 2 ? -1e29 : -65504;
}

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
    ExprList parts = expr_parts(select->args[0]);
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
    if (node->kind == NODE_MAP)
        return expand(load_expand(expr), budget);
    Expr *term = expand(node->loop.body, budget);
    return expr_is(term, 0) ? term : expr;
}

static Expr *expand(Expr *expr, int *budget) {
    return expr_rewrite(expr, &(Map){0}, expand_one, budget);
}

static bool is_zero(const Expr *expr) {
    return expr->op == OP_CONSTANT && expr->value.real == 0;
}

static bool is_hiding(const Expr *expr) {
    return expr->op == OP_CONSTANT && expr->value.real <= hiding_bias(expr->dtype);
}

// Where the mask lets a query see a key, or NULL if it does more than hide keys.
static Expr *visibility(Expr *bias) {
    while (bias->op == OP_CAST && dtype_is_float(bias->args[0]->dtype) && dtype_bytes(bias->dtype) > 1)
        bias = bias->args[0];
    if (is_zero(bias))
        return expr_bool(bias->pool, true);
    if (bias->op != OP_SELECT)
        return NULL;
    if (is_zero(bias->args[1]) && is_hiding(bias->args[2]))
        return bias->args[0];
    return is_zero(bias->args[2]) && is_hiding(bias->args[1]) ? expr_unary(OP_NOT, bias->args[0]) : NULL;
}

static bool has_finite_hiding(Expr *bias) {
    ExprList parts = expr_parts(bias);
    FOR_EACH (part, parts)
        if (dtype_is_float((*part)->dtype) && is_hiding(*part) && isfinite((*part)->value.real))
            return true;
    return false;
}

// The kernels skip only the keys at minus infinity. A row that hides every key has to stay as it is.
static Node *hide_with_infinity(Graph *graph, Node *mask) {
    int last = mask->sizes.rank - 1;
    Dims sizes = node_distinct_rows(mask);
    Dims index = dims_axes(&sizes);
    Dims row = dims_slice(&index, 0, last);
    Expr *bias = node_load(mask, &index);
    Expr *wide = expr_cast(bias, dtype_for_arithmetic(bias->dtype));
    Expr *highest = node_load(graph_reduce(graph, OP_MAX, &sizes, last, wide), &row);
    Expr *hidden =
        expr_and(expr_binary(OP_LE, wide, expr_real(graph->pool, wide->dtype, hiding_bias(bias->dtype))),
                 expr_binary(OP_EQ, highest, expr_real(graph->pool, wide->dtype, 0)));
    Node *compact =
        graph_map(graph, &sizes, expr_select(hidden, expr_real(graph->pool, bias->dtype, -INFINITY), bias));
    return graph_view(graph, compact, &mask->sizes, &index);
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    bool trains = node_is_training_attention(node);
    if (trains ? !attention_of(node).operands[ROLE_MASK]
               : node->kind != NODE_ATTENTION || node->operand_count <= ROLE_MASK)
        return NULL;
    Node *mask = node->operands[ROLE_MASK];
    Expr *bias = expand(node_element(mask), &(int){MAX_EXPANSIONS});
    Expr *visible = visibility(bias);
    Dims axes = dims_axes(&mask->sizes);
    Node copy = rewriter_prototype(rewriter, node);
    if (visible && (expr_is(visible, true) ||
                    visible == expr_binary(OP_LE, axes.at[axes.rank - 1], axes.at[axes.rank - 2]))) {
        for (int i = ROLE_MASK + 1; i < copy.operand_count; i++)
            ((Node **)copy.operands)[i - 1] = copy.operands[i];
        copy.operand_count--;
        copy.number &= ~(1 << ROLE_MASK);
        copy.causal |= !expr_is(visible, true);
    } else if (visible && !trains && !node->causal && has_finite_hiding(bias) &&
               expr_example(mask->sizes.at[axes.rank - 2]) <= FEW_QUERIES) {
        ((Node **)copy.operands)[ROLE_MASK] = hide_with_infinity(rewriter->to, copy.operands[ROLE_MASK]);
    }
    return graph_add(rewriter->to, &copy);
}

Graph *simplify_attention_masks(const Graph *graph) {
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite});
}
