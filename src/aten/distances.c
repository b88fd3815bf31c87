// Distances between vectors, and their gradients.
#include "aten/compose.h"
#include "aten/products.h"
#include "aten/shapes.h"

#include <math.h>

static Expr *order_of(const Call *call) {
    call_require(call, dtype_is_float(call->dtype), "its result is not a float");
    Expr *order = call_number(call, "p", DTYPE_F64, 2);
    call_require(call, order->op == OP_CONSTANT, "its order is not known until the program runs");
    return order;
}

static Node *difference(const Call *call, Node *first, Node *second) {
    Dims sizes = shape_common(&first->sizes, &second->sizes);
    Expr *gap = subtract(round_to(node_element(shape_broadcast(first, &sizes)), call->dtype),
                         round_to(node_element(shape_broadcast(second, &sizes)), call->dtype));
    return graph_map(call->graph, &sizes, expr_cast(gap, call->dtype));
}

static void distance(Call *call) {
    Node *gaps = difference(call, call_node(call, "self"), call_node(call, "other"));
    call_return(call, 0, compose_norm(call, shape_flatten(gaps), order_of(call)));
}

static void pairwise_distance(Call *call) {
    Expr *order = order_of(call);
    Node *gaps = difference(call, call_node(call, "x1"), call_node(call, "x2"));
    Expr *gap = add(widen(node_element(gaps)), call_number(call, "eps", call->math, 1e-6));
    call_return(call, 0, compose_norm(call, graph_map(call->graph, &gaps->sizes, gap), order));
}

// The share of one coordinate, in which the two vectors differ by `gap`, in the gradient of their distance.
static Expr *distance_slope(const Call *call, Expr *gap, Expr *length, Expr *gradient) {
    double order = order_of(call)->value.real;
    Expr *zero = like(gap, 0);
    Expr *signed_gradient = multiply(
        gradient, subtract(expr_cast(is_positive(gap), gap->dtype), expr_cast(is_negative(gap), gap->dtype)));
    if (order == 0 || order == 1)
        return order == 0 ? zero : signed_gradient;
    if (isinf(order))
        return expr_select(equal(magnitude(gap), length), signed_gradient, zero);
    Expr *ratio = divide(magnitude(gap), length);
    Expr *slope =
        multiply(signed_gradient, order == 2 ? ratio : expr_binary(OP_POW, ratio, like(gap, order - 1)));
    return expr_select(either(is_zero(length), is_zero(gap)), zero, slope);
}

// ---- from each of one set to each of another ----

// The vectors, with the result's batch sizes.
static Node *batched(const Call *call, const char *name) {
    Node *node = call_node_of_rank(call, name, 2, call->sizes.rank);
    Dims sizes = call->sizes;
    for (int back = 1; back <= 2; back++)
        sizes.at[sizes.rank - back] = node->sizes.at[node->sizes.rank - back];
    return shape_broadcast(shape_cast(node, call->dtype), &sizes);
}

static Expr *squared_length(Node *vectors, const Dims *index) {
    Rows rows = rows_along(vectors->graph, &vectors->sizes, 1U << (vectors->sizes.rank - 1));
    return node_load(
        rows_node(&rows, rows_reduce(&rows, OP_ADD, square(widen(rows_element(&rows, vectors))))), index);
}

// Expands the square, which is less accurate for near neighbours but makes the work one product.
static Expr *euclidean_by_product(const Call *call, Node *first, Node *second) {
    int last = call->sizes.rank - 1;
    Dims row = shape_remove(&call->index, last), column = shape_remove(&call->index, last - 1);
    Expr *product = node_element(product_of(call, first, shape_transpose(second, last - 1, last)));
    Expr *sum = add(add(times(product, -2), squared_length(first, &row)), squared_length(second, &column));
    return expr_unary(OP_SQRT, maximum(sum, like(sum, 0)));
}

enum { MODE_BY_SIZE, MODE_PRODUCT, MODE_DIRECT };

static Expr *cross_distances(Call *call) {
    enum { MOST_DIRECT_VECTORS = 25 };
    Expr *order = order_of(call);
    Node *first = batched(call, "x1"), *second = batched(call, "x2");
    int last = call->sizes.rank - 1;
    int64_t mode = call_integer(call, "compute_mode", MODE_BY_SIZE);
    bool are_many =
        expr_example(maximum(call->sizes.at[last - 1], call->sizes.at[last])) > MOST_DIRECT_VECTORS;
    if (dims_have_zero(&first->sizes))
        return expr_real(call->pool, call->math, 0);
    if (is_real_constant(order, 2) && (mode == MODE_PRODUCT || (mode == MODE_BY_SIZE && are_many)))
        return euclidean_by_product(call, first, second);
    Expr *one = expr_index(call->pool, 1);
    Dims rows = dims_insert(&first->sizes, last, one), columns = dims_insert(&second->sizes, last - 1, one);
    Node *gaps = difference(call, shape_reshape(first, &rows), shape_reshape(second, &columns));
    return node_element(compose_norm(call, gaps, order));
}

// For "x1". Autograd calls it again with the sets exchanged.
static Expr *cross_distances_backward(Call *call) {
    Node *lengths = call_node(call, "cdist");
    if (dims_have_zero(&lengths->sizes))
        return expr_real(call->pool, call->math, 0);
    Node *first = batched(call, "x1"), *second = batched(call, "x2");
    int last = call->sizes.rank - 1;
    Dims domain = dims_insert(&call->sizes, last + 1, second->sizes.at[last - 1]), axes = dims_axes(&domain);
    Dims other = shape_replace(&call->index, last - 1, axes.at[last + 1]);
    Dims pairs = shape_remove(&domain, last), pair = shape_remove(&axes, last);
    Expr *gap = subtract(widen(node_element(first)), widen(node_load(second, &other)));
    Expr *gradient =
        shape_broadcast_load(call_node(call, call_has(call, "grad") ? "grad" : "grad_output"), &pairs, &pair);
    Expr *slope =
        distance_slope(call, gap, round_to(shape_broadcast_load(lengths, &pairs, &pair), call->dtype),
                       round_to(gradient, call->dtype));
    return node_element(graph_reduce(call->graph, OP_ADD, &domain, last + 1, slope));
}

// ---- within one set: the upper triangle, row by row ----

// Of int64: how many pairs come before those of vector `row`.
static Expr *pairs_before(Expr *row, Expr *count) {
    Expr *triangle = expr_binary(OP_SHR, multiply(row, plus(row, 1)), like(row, 1));
    return subtract(multiply(row, expr_cast(count, DTYPE_I64)), triangle);
}

static Expr *pair_distances(Call *call) {
    Node *self = call_node_of_rank(call, "self", 2, 2);
    call_require(call, call->sizes.rank == 1, "it should give a vector");
    if (dims_have_zero(&self->sizes))
        return expr_real(call->pool, call->math, 0);
    Expr *count = self->sizes.at[0], *pair = call->index.at[0];
    // The largest row that has at most `pair` pairs before it is the smaller root of a quadratic.
    Expr *middle = plus(expr_cast(count, DTYPE_F64), -0.5);
    Expr *root = expr_unary(OP_SQRT, subtract(square(middle), expr_cast(plus(times(pair, 2), 1), DTYPE_F64)));
    Node *rows = graph_map(call->graph, &call->sizes, expr_cast(subtract(middle, root), DTYPE_I64));
    Expr *row = node_element(rows);
    Expr *column = add(subtract(expr_cast(pair, DTYPE_I64), pairs_before(row, count)), plus(row, 1));
    Dims sizes = {2, {call->sizes.at[0], self->sizes.at[1]}};
    Dims first = {2, {expr_position(row, count), expr_axis(1, sizes.at[1])}};
    Dims second = shape_replace(&first, 0, expr_position(column, count));
    Expr *gap = subtract(widen(node_load(self, &first)), widen(node_load(self, &second)));
    return node_element(compose_norm(call, graph_map(call->graph, &sizes, gap), order_of(call)));
}

static Expr *pair_distances_backward(Call *call) {
    Node *self = call_node_of_rank(call, "self", 2, 2), *lengths = call_node_of_rank(call, "pdist", 1, 1);
    Node *gradients = call_node_of_rank(call, call_has(call, "grad") ? "grad" : "grad_output", 1, 1);
    call_require(call, call->sizes.rank == 2, "it should give a matrix");
    if (dims_have_zero(&lengths->sizes))
        return expr_real(call->pool, call->math, 0);
    Expr *count = self->sizes.at[0], *own = call->index.at[0], *other = expr_axis(2, count);
    Expr *row = expr_cast(minimum(own, other), DTYPE_I64), *is_pair = unequal(own, other);
    Expr *place =
        add(pairs_before(row, count), expr_cast(plus(magnitude(subtract(own, other)), -1), DTYPE_I64));
    Dims domain = dims_insert(&call->sizes, 2, count), partner = {2, {other, call->index.at[1]}};
    Dims pair = {1, {expr_position(place, lengths->sizes.at[0])}};
    Expr *gap = subtract(widen(node_element(self)), widen(node_load(self, &partner)));
    Expr *slope = distance_slope(call, gap, round_to(node_load_if(lengths, &pair, is_pair), call->dtype),
                                 round_to(node_load_if(gradients, &pair, is_pair), call->dtype));
    return node_element(
        graph_reduce(call->graph, OP_ADD, &domain, 2, expr_select(is_pair, slope, like(slope, 0))));
}

const Lowering distance_lowerings[] = {
    {"dist", .lower = distance},
    {"pairwise_distance", .lower = pairwise_distance},
    {"cdist", .element = cross_distances},
    {"_cdist_forward", .element = cross_distances},
    {"_cdist_backward", .element = cross_distances_backward},
    {"pdist", .element = pair_distances},
    {"_pdist_forward", .element = pair_distances},
    {"_pdist_backward", .element = pair_distances_backward},
    {0},
};
