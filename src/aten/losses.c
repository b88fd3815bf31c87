// The likelihood loss and cross-entropy.
#include "aten/losses.h"

#include "aten/indexing.h"
#include "aten/normalization.h"
#include "aten/shapes.h"

enum { MAX_ADJUSTMENTS = 4 };

void loss_return(Call *call, const Dims *sizes, Expr *loss) {
    call_require(call, dtype_is_float(call->dtype), "its result is not a float");
    int64_t reduction = call_integer(call, "reduction", REDUCTION_MEAN);
    Rows rows = rows_along(call->graph, sizes, reduction == REDUCTION_NONE ? 0 : UINT32_MAX);
    if (reduction != REDUCTION_NONE)
        loss = reduction == REDUCTION_MEAN ? rows_mean(&rows, loss) : rows_reduce(&rows, OP_ADD, loss);
    call_return(call, 0, rows_node(&rows, loss));
}

// A map that only adjusts one tensor of its own size, as the last steps of log_softmax do.
static bool is_adjustment(const Node *node) {
    if (node->kind != NODE_MAP || node->pinned)
        return false;
    NodeList sources = node_sources(node);
    Expr *elements = dims_product(node->graph->pool, &node->sizes);
    int whole = 0;
    FOR_EACH (source, sources) {
        if (node_is_routine(*source))
            return false;
        whole += dims_product(node->graph->pool, &(*source)->sizes) == elements;
    }
    return whole == 1;
}

// Makes such adjustments for the one class that is picked, so that they never reach memory for all.
static Expr *adjust_picked(Expr *expr, void *context) {
    int *budget = context;
    if (expr->op != OP_LOAD || !(expr->args[expr->count - 1]->uses & USES_MEMORY) ||
        !is_adjustment(expr->node) || --*budget < 0)
        return expr;
    return expr_rewrite(load_expand(expr), &(Map){0}, adjust_picked, budget);
}

// The loss of each row against a distribution over the classes: `probabilities`, which may be NULL for
// zeros, moved towards the uniform one by "label_smoothing".
static Expr *spread_loss(const Call *call, Node *logarithms, Node *probabilities) {
    int classes = logarithms->sizes.rank > 1;
    Rows rows = rows_along(call->graph, &logarithms->sizes, 1U << classes);
    Expr *smoothing = call_number(call, "label_smoothing", call->math, 0);
    Expr *share = divide(smoothing, expr_cast(rows.length, call->math));
    if (probabilities)
        share = expr_fma(expr_cast(rows_element(&rows, probabilities), call->math),
                         subtract(like(share, 1), smoothing), share);
    if (call_has(call, "weight")) {
        Node *weights = shape_spread(call_node(call, "weight"), &logarithms->sizes, classes);
        share = multiply(share, expr_cast(rows_element(&rows, weights), call->math));
    }
    return negate(rows_reduce(&rows, OP_ADD, multiply(widen(rows_element(&rows, logarithms)), share)));
}

// Gives the loss and the total weight of the targets that are not ignored.
static void return_likelihood(Call *call, Node *self) {
    int classes = self->sizes.rank > 1;
    int64_t reduction = call_integer(call, "reduction", REDUCTION_MEAN);
    Dims sizes = shape_remove(&self->sizes, classes);
    Rows rows = rows_along(call->graph, &sizes, reduction == REDUCTION_NONE ? 0 : UINT32_MAX);
    Expr *target =
        expr_cast(rows_element(&rows, shape_reshape(call_node(call, "target"), &sizes)), DTYPE_I64);
    Expr *ignored = equal(target, call_number(call, "ignore_index", DTYPE_I64, -100));

    Lookup lookup = {.index = dims_insert(&rows.index, classes, target)};
    lookup_set(&lookup, classes, target, self->sizes.at[classes], false);
    lookup.valid = either(lookup.valid, ignored);
    Expr *picked =
        expr_rewrite(lookup_load(call, &lookup, self), &(Map){0}, adjust_picked, &(int){MAX_ADJUSTMENTS});
    Expr *loss = negate(widen(picked)), *zero = like(loss, 0), *weight = like(loss, 1);
    if (call_has(call, "weight")) {
        Dims class = {1, {lookup.index.at[classes]}};
        weight = widen(node_load_if(shape_flatten(call_node(call, "weight")), &class, lookup.nonempty));
        loss = multiply(loss, weight);
    }
    Expr *smoothing = call_number(call, "label_smoothing", loss->dtype, 0);
    if (!is_real_constant(smoothing, 0))
        loss = expr_fma(loss, subtract(like(loss, 1), smoothing), spread_loss(call, self, NULL));
    loss = expr_select(ignored, zero, loss);
    weight = expr_select(ignored, zero, weight);

    Expr *total = rows_reduce(&rows, OP_ADD, loss), *total_weight = rows_reduce(&rows, OP_ADD, weight);
    call_return(call, 0, rows_node(&rows, reduction == REDUCTION_MEAN ? divide(total, total_weight) : total));
    call_return(call, 1, graph_map(call->graph, &(Dims){0}, rows.sizes.rank ? zero : total_weight));
}

static void negative_log_likelihood(Call *call) {
    return_likelihood(call, call_node_of_rank(call, "self", 1, BRAZE_MAX_RANK));
}

static void cross_entropy(Call *call) {
    Node *self = call_node_of_rank(call, "self", 1, BRAZE_MAX_RANK);
    int rank = self->sizes.rank;
    Node *logarithms = shape_cast(softmax_of(self, rank > 1, call->dtype, SOFTMAX_LOGARITHM), call->dtype);
    if (!dtype_is_float(call_node(call, "target")->dtype)) {
        return_likelihood(call, logarithms);
        return;
    }
    Dims sizes = shape_remove(&self->sizes, rank > 1);
    loss_return(call, &sizes, spread_loss(call, logarithms, call_node_of_rank(call, "target", rank, rank)));
}

const Lowering loss_lowerings[] = {
    {"nll_loss_forward", .lower = negative_log_likelihood},
    {"nll_loss2d_forward", .lower = negative_log_likelihood},
    {"nll_loss", .lower = negative_log_likelihood},
    {"nll_loss2d", .lower = negative_log_likelihood},
    {"nll_loss_nd", .lower = negative_log_likelihood},
    {"cross_entropy_loss", .lower = cross_entropy},
    {0},
};
