// The distinct elements or slices of a tensor. Each is seen as a row of a matrix, whose equal rows are
// brought together by sorting, unless only consecutive ones count.
#include "aten/late.h"
#include "aten/masks.h"
#include "aten/shapes.h"
#include "aten/sorting.h"

enum { CONSECUTIVE = 1 };

static Expr *item_of(Node *vector, Expr *position) {
    return node_load(vector, &(Dims){1, {position}});
}

// The rows of the matrix at the positions that `order` holds.
static Node *take_rows(Node *matrix, Node *order) {
    Dims sizes = shape_replace(&matrix->sizes, 0, order->sizes.at[0]), index = dims_axes(&sizes);
    index.at[0] = expr_position(item_of(order, index.at[0]), matrix->sizes.at[0]);
    return graph_map(matrix->graph, &sizes, node_load_if(matrix, &index, is_positive(matrix->sizes.at[0])));
}

// For each row, whether it is the first or differs from the one before it. A NaN differs from everything.
static Node *run_starts(Node *matrix) {
    Dims index = dims_axes(&matrix->sizes);
    Expr *row = index.at[0];
    index.at[0] = maximum(plus(row, -1), like(row, 0));
    Expr *differs = unequal(widen(node_element(matrix)), widen(node_load(matrix, &index)));
    Node *any = graph_reduce(matrix->graph, OP_MAX, &matrix->sizes, 1, differs);
    return graph_map(matrix->graph, &any->sizes, either(is_zero(row), node_element(any)));
}

// For each row, the number of its run, put back where `order` took the row from. That may be NULL.
static Node *run_numbers(Node *starts, Node *order) {
    Graph *graph = starts->graph;
    Node *counts = graph_scan(graph, OP_ADD, &starts->sizes, 0, expr_cast(node_element(starts), DTYPE_I64));
    Expr *number = plus(node_element(counts), -1);
    if (!order)
        return graph_map(graph, &starts->sizes, number);
    Loop loop = {starts->sizes,
                 1,
                 number,
                 {1, {expr_position(node_element(order), starts->sizes.at[0])}},
                 .overwrite = true};
    return graph_scatter(graph, graph_empty(graph, DTYPE_I64, &starts->sizes), &loop);
}

static Node *order_of_elements(Node *matrix) {
    Node *flat = shape_flatten(matrix);
    return sort_rows(flat, false, flat->sizes.at[0]).positions;
}

// The rows' lexicographic order. Each round replaces the elements by their ranks, and two columns by one.
static Node *order_of_rows(const Call *call, Node *matrix) {
    Expr *rows = matrix->sizes.at[0];
    call_require(call, matrix->sizes.at[1]->op == OP_CONSTANT,
                 "the sizes of the slices that it compares vary");
    for (int64_t columns = matrix->sizes.at[1]->integer; columns > 1; columns = (columns + 1) / 2) {
        Expr *count = times(rows, (double)columns);
        Node *order = order_of_elements(matrix),
             *column = shape_reshape(matrix, &(Dims){2, {count, like(count, 1)}});
        Node *ranks = shape_reshape(run_numbers(run_starts(take_rows(column, order)), order), &matrix->sizes);
        Dims sizes = {2, {rows, expr_index(call->pool, (columns + 1) / 2)}}, left = dims_axes(&sizes),
             right = left;
        left.at[1] = times(left.at[1], 2);
        right.at[1] = minimum(plus(left.at[1], 1), expr_index(call->pool, columns - 1));
        matrix = graph_map(
            call->graph, &sizes,
            add(multiply(node_load(ranks, &left), expr_cast(count, DTYPE_I64)), node_load(ranks, &right)));
    }
    return order_of_elements(matrix);
}

// With dimension `from` at `to`, and the others in their order.
static Node *move_dimension(Node *node, int from, int to) {
    for (int step = from < to ? 1 : -1; from != to; from += step)
        node = shape_transpose(node, from, from + step);
    return node;
}

static void require_integers(const Call *call, const char *flag, int number) {
    call_require(call,
                 !call_flag(call, flag, false) || number >= call->result_count ||
                     call->results[number].dtype == DTYPE_I64,
                 "this release of PyTorch traces it with the wrong dtype");
}

static void unique(Call *call) {
    require_integers(call, "return_inverse", 1);
    require_integers(call, "return_counts", 2);
    bool has_dimension = call_has(call, "dim");
    Node *self =
        has_dimension ? shape_at_least(call_node(call, "self"), 1) : shape_flatten(call_node(call, "self"));
    int dimension = call_dimension(call, "dim", self->sizes.rank, 0);
    call_require(call, call->sizes.rank == self->sizes.rank || !call->sizes.rank,
                 "its result has an unexpected rank");
    self = move_dimension(self, dimension, 0);
    Dims slice = shape_remove(&self->sizes, 0);
    call_require(call, !dims_have_zero(&slice), "the slices that it compares are empty");
    Expr *rows = self->sizes.at[0], *kept = call->sizes.rank ? call->sizes.at[dimension] : like(rows, 1);
    Node *matrix = shape_reshape(self, &(Dims){2, {rows, dims_product(call->pool, &slice)}});
    Node *order = call->variant == CONSECUTIVE ? NULL : order_of_rows(call, matrix);
    if (order)
        matrix = take_rows(matrix, order);
    Node *starts = run_starts(matrix);
    late_settle(call, kept, mask_count(call, starts));

    Node *firsts = mask_positions(call, starts, kept, 0);
    Dims sizes = dims_insert(&slice, 0, kept);
    call_return(call, 0, move_dimension(shape_reshape(take_rows(matrix, firsts), &sizes), 0, dimension));
    call_return(call, 1, run_numbers(starts, order));
    Expr *next = plus(expr_axis(0, kept), 1), *has_next = less(next, kept);
    Expr *end =
        expr_select(has_next, node_load_if(firsts, &(Dims){1, {next}}, has_next), expr_cast(rows, DTYPE_I64));
    call_return(call, 2, graph_map(call->graph, &firsts->sizes, subtract(end, node_element(firsts))));
}

const Lowering unique_lowerings[] = {
    {"_unique", .lower = unique},
    {"_unique2", .lower = unique},
    {"unique_dim", .lower = unique},
    {"unique_consecutive", .lower = unique, .variant = CONSECUTIVE},
    {"unique_dim_consecutive", .lower = unique, .variant = CONSECUTIVE},
    {0},
};
