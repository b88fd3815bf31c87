#include "ir/check.h"

typedef struct Corner {
    bool is_last;
    Map memo;
} Corner;

static Expr *fix_variable(Expr *expr, void *context) {
    const Corner *corner = context;
    if (expr->op == OP_SYMBOL && expr->dtype == DTYPE_INDEX)
        return expr_index(expr->pool, expr_example(expr));
    if (expr->op == OP_AXIS)
        return expr_index(expr->pool, corner->is_last ? expr_example(expr->args[0]) - 1 : 0);
    return expr;
}

static Expr *at_corner(Corner *corner, Expr *expr) {
    return expr_rewrite(expr, &corner->memo, fix_variable, corner);
}

static void check_access(Corner *corner, const Node *node, const Dims *sizes, const Dims *index,
                         Expr *guard) {
    if (guard->uses & USES_LATE_SYMBOL || !expr_is(at_corner(corner, guard), true))
        return;
    for (int i = 0; i < index->rank; i++) {
        const Expr *position = at_corner(corner, index->at[i]);
        // The examples of sizes that depend on data are made up, and need not fit together.
        if ((index->at[i]->uses | sizes->at[i]->uses) & USES_LATE_SYMBOL)
            continue;
        if (position->high < 0 || position->low >= expr_example(sizes->at[i]))
            arena_fail(node->graph->arena, BRAZE_INTERNAL_ERROR, "%s at %s reaches outside a tensor",
                       node->origin ? node->origin->name : "no operator",
                       node->origin && node->origin->source ? node->origin->source : "an unknown line");
    }
}

static bool has_points(const Dims *domain) {
    for (int i = 0; i < domain->rank; i++)
        if (expr_example(domain->at[i]) <= 0 || domain->at[i]->uses & USES_LATE_SYMBOL)
            return false;
    return true;
}

void graph_check_corners(const Graph *graph) {
    Corner corners[] = {{.is_last = false}, {.is_last = true}};
    FOR_EACH (at, graph->nodes) {
        const Node *node = *at;
        if (!node_has_loop(node) || !has_points(&node->loop.domain))
            continue;
        ExprList expressions = node_expressions(node);
        for (Corner *corner = corners; corner < corners + COUNT_OF(corners); corner++) {
            if (node->kind == NODE_SCATTER)
                check_access(corner, node, &node->sizes, &node->loop.index, node->loop.guard);
            FOR_EACH (expr, expressions)
                if ((*expr)->op == OP_LOAD) {
                    Dims index = load_indices(*expr);
                    check_access(corner, node, &(*expr)->node->sizes, &index, (*expr)->args[0]);
                }
        }
    }
}
