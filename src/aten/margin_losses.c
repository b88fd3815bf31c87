// Losses that ask one score, or one distance, to beat others by a margin.
#include "aten/compose.h"
#include "aten/indexing.h"
#include "aten/losses.h"
#include "aten/shapes.h"

static Expr *hinge(Expr *x) {
    return maximum(x, like(x, 0));
}

// [samples, classes], either of which eager lets the caller leave out.
static Node *as_samples(const Call *call, const char *name) {
    return shape_at_least(call_node_of_rank(call, name, 0, 2), 2);
}

static void multi_margin(Call *call) {
    Node *scores = as_samples(call, "self");
    Rows rows = rows_along(call->graph, &scores->sizes, 1U << 1);
    Expr *target = node_element(shape_reshape(call_node(call, "target"), &rows.sizes));
    Lookup lookup = {.index = rows.index};
    lookup_set(&lookup, 1, target, rows.length, false);
    Expr *own = rows_share(&rows, widen(lookup_load(call, &lookup, scores)));
    Expr *term = hinge(
        add(subtract(call_number(call, "margin", call->math, 1), own), widen(rows_element(&rows, scores))));
    term = expr_select(equal(call_number(call, "p", call->math, 1), like(own, 1)), term, square(term));
    Expr *is_target = equal(expr_cast(rows.position, DTYPE_I64), expr_cast(target, DTYPE_I64));
    Expr *loss = rows_mean(&rows, expr_select(is_target, like(term, 0), term));
    if (call_has(call, "weight")) {
        Node *weights = shape_flatten(call_node(call, "weight"));
        Dims class = {1, {lookup.index.at[1]}};
        loss = multiply(loss, expr_cast(node_load_if(weights, &class, lookup.nonempty), call->math));
    }
    loss_return(call, &rows.sizes, loss);
}

// A sample's labels end at the first negative one. The second result tells which classes they name.
static void multilabel_margin(Call *call) {
    Node *scores = as_samples(call, "self"), *labels = shape_cast(as_samples(call, "target"), DTYPE_I64);
    Node *lowest = graph_scan(call->graph, OP_MIN, &labels->sizes, 1, node_element(labels));
    Expr *classes = scores->sizes.at[1];
    Dims domain = dims_insert(&scores->sizes, 2, classes), axes = dims_axes(&domain);
    Dims at_class = dims_slice(&axes, 0, 2), at_label = shape_remove(&axes, 1);
    Expr *label = node_load(labels, &at_label), *counts = invert(is_negative(node_load(lowest, &at_label)));
    Node *named = graph_reduce(call->graph, OP_MAX, &domain, 2,
                               both(counts, equal(label, expr_cast(axes.at[1], DTYPE_I64))));

    Lookup lookup = {.index = at_label};
    lookup_set(&lookup, 1, label, classes, false);
    lookup.valid = either(lookup.valid, invert(counts));
    Expr *own = widen(lookup_load(call, &lookup, scores));
    Expr *term = hinge(add(subtract(like(own, 1), own), widen(node_load(scores, &at_class))));
    term = expr_select(both(counts, invert(node_load(named, &at_class))), term, like(term, 0));
    Node *sums = graph_reduce(call->graph, OP_ADD, &domain, 1, term);
    loss_return(call, &sums->sizes, divide(node_element(sums), expr_cast(classes, call->math)));
    call_return(call, 1, named);
}

static void cosine_embedding(Call *call) {
    call_require(call, dtype_is_float(call->dtype), "its result is not a float");
    Node *first = call_node_of_rank(call, "input1", 1, 2), *second = call_node_of_rank(call, "input2", 1, 2);
    Node *targets = call_node(call, "target");
    Dims sizes = shape_common(&first->sizes, &second->sizes);
    Rows rows = rows_along(call->graph, &sizes, 1U << (sizes.rank - 1));
    Expr *x = round_to(rows_element(&rows, shape_broadcast(first, &sizes)), call->dtype);
    Expr *y = round_to(rows_element(&rows, shape_broadcast(second, &sizes)), call->dtype);
    Expr *squares = multiply(plus(rows_reduce(&rows, OP_ADD, square(x)), 1e-12),
                             plus(rows_reduce(&rows, OP_ADD, square(y)), 1e-12));
    Node *cosines =
        rows_node(&rows, divide(rows_reduce(&rows, OP_ADD, multiply(x, y)), expr_unary(OP_SQRT, squares)));

    sizes = shape_common(&cosines->sizes, &targets->sizes);
    Expr *cosine = node_element(shape_broadcast(cosines, &sizes));
    Expr *target = expr_cast(node_element(shape_broadcast(targets, &sizes)), call->math);
    Expr *apart = hinge(subtract(cosine, call_number(call, "margin", call->math, 0)));
    loss_return(call, &sizes,
                expr_select(equal(target, like(target, 1)), subtract(like(cosine, 1), cosine),
                            expr_select(equal(target, like(target, -1)), apart, like(apart, 0))));
}

// With `sizes`, which those of the three operands broadcast to, but for the last.
static Expr *distance_between(const Call *call, const char *first, const char *second, const Dims *sizes) {
    Operand operands[] = {{"x1", .node = shape_broadcast(call_node(call, first), sizes)},
                          {"x2", .node = shape_broadcast(call_node(call, second), sizes)},
                          {"p", .number = call_number(call, "p", DTYPE_F64, 2)},
                          {"eps", .number = call_number(call, "eps", DTYPE_F64, 1e-6)},
                          {0}};
    Dims kept = shape_remove(sizes, sizes->rank - 1);
    return widen(node_element(compose(call, "aten.pairwise_distance.default", &kept, operands)));
}

static void triplet_margin(Call *call) {
    Dims sizes = shape_common(&call_node(call, "anchor")->sizes, &call_node(call, "positive")->sizes);
    sizes = shape_common(&sizes, &call_node(call, "negative")->sizes);
    Expr *near = distance_between(call, "anchor", "positive", &sizes);
    Expr *far = distance_between(call, "anchor", "negative", &sizes);
    if (call_flag(call, "swap", false))
        far = minimum(far, distance_between(call, "positive", "negative", &sizes));
    sizes = shape_remove(&sizes, sizes.rank - 1);
    loss_return(call, &sizes, hinge(subtract(add(call_number(call, "margin", call->math, 1), near), far)));
}

const Lowering margin_loss_lowerings[] = {
    {"multi_margin_loss", .lower = multi_margin},
    {"multilabel_margin_loss", .lower = multilabel_margin},
    {"multilabel_margin_loss_forward", .lower = multilabel_margin},
    {"cosine_embedding_loss", .lower = cosine_embedding},
    {"triplet_margin_loss", .lower = triplet_margin},
    {0},
};
