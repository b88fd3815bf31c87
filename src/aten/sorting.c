// Sorting, and searching what is sorted.
#include "aten/sorting.h"

#include "aten/indexing.h"
#include "aten/shapes.h"

#include <string.h>

// An int64 that orders as eager orders the values: NaN last, and the two zeros equal.
static Expr *sort_key(Expr *x) {
    if (x->dtype == DTYPE_U64)
        return expr_binary(OP_XOR, expr_bitcast(x, DTYPE_I64), expr_integer(x->pool, DTYPE_I64, INT64_MIN));
    if (!dtype_is_float(x->dtype))
        return expr_cast(x, DTYPE_I64);
    Expr *size =
        expr_cast(expr_bitcast(magnitude(x), x->dtype == DTYPE_F32 ? DTYPE_I32 : DTYPE_I64), DTYPE_I64);
    return expr_select(is_nan(x), expr_integer(x->pool, DTYPE_I64, INT64_MAX),
                       expr_select(is_negative(x), negate(size), size));
}

Expr *pick_from_row(Node *rows, const Dims *row, Expr *position) {
    Expr *length = rows->sizes.at[row->rank];
    if (expr_is(length, 0))
        return expr_integer(position->pool, rows->dtype, 0);
    Dims index = dims_insert(row, row->rank, expr_position(position, length));
    return node_load_if(rows, &index, is_positive(length));
}

Sorted sort_rows(Node *node, bool descending, Expr *keep) {
    Graph *graph = node->graph;
    int last = node->sizes.rank - 1;
    if (dims_have_zero(&node->sizes))
        return (Sorted){node, shape_cast(node, DTYPE_I64)};
    Expr *key = sort_key(widen(node_element(node)));
    Node *positions = graph_sort(graph, graph_map(graph, &node->sizes, descending ? invert(key) : key), keep);
    Dims index = dims_axes(&positions->sizes);
    index.at[last] = expr_position(node_element(positions), node->sizes.at[last]);
    return (Sorted){graph_map(graph, &positions->sizes, node_load(node, &index)), positions};
}

// Gives the values and their positions, or the positions alone: as many as the results have room for.
static void return_sorted(Call *call, bool descending) {
    Node *self = shape_at_least(call_node(call, "self"), 1);
    int last = self->sizes.rank - 1, dimension = call_dimension(call, "dim", self->sizes.rank, -1);
    call_require(call, call->sizes.rank == call_node(call, "self")->sizes.rank,
                 "its result has an unexpected rank");
    Expr *keep = (call->sizes.rank ? call->sizes : self->sizes).at[dimension];
    Sorted sorted = sort_rows(shape_transpose(self, dimension, last), descending, keep);
    if (call->result_count > 1)
        call_return(call, 0, shape_transpose(sorted.values, dimension, last));
    call_return(call, call->result_count > 1, shape_transpose(sorted.positions, dimension, last));
}

static void sort_columns(Call *call) {
    Node *self = shape_at_least(call_node(call, "self"), 1);
    int last = self->sizes.rank - 1;
    Sorted sorted = sort_rows(shape_transpose(self, 0, last), false, self->sizes.at[0]);
    call_return(call, 0, shape_transpose(sorted.values, 0, last));
}

static void sort(Call *call) {
    return_sorted(call, call_flag(call, "descending", false));
}

static void top_k(Call *call) {
    return_sorted(call, call_flag(call, "largest", true));
}

// A binary search, unrolled for the longest that a row can be.
Expr *search_row(Node *rows, const Dims *row, Expr *x, bool right) {
    const int64_t longest = INT64_C(1) << 47; // all the memory that a process can address
    Expr *length = rows->sizes.at[row->rank], *high = expr_cast(length, DTYPE_I64), *low = like(high, 0);
    for (int64_t remaining = length->high < longest ? length->high : longest; remaining > 0; remaining /= 2) {
        Expr *middle = expr_binary(OP_SHR, add(low, high), like(low, 1));
        Expr *probe = widen(pick_from_row(rows, row, middle));
        Expr *goes_up = both(less(low, high), invert(right ? less(x, probe) : at_most(x, probe)));
        low = expr_select(goes_up, plus(middle, 1), low);
        high = expr_select(goes_up, high, middle);
    }
    return low;
}

static Node *permuted(const Call *call, Node *sequence) {
    int last = sequence->sizes.rank - 1;
    Expr *position = node_element(shape_reshape(call_node(call, "sorter"), &sequence->sizes));
    Lookup lookup = {.index = dims_axes(&sequence->sizes)};
    lookup_set(&lookup, last, position, sequence->sizes.at[last], false);
    return graph_map(call->graph, &sequence->sizes, lookup_load(call, &lookup, sequence));
}

static Expr *search(Call *call) {
    const char *name = call_has(call, "boundaries") ? "boundaries" : "sorted_sequence";
    Node *sequence = call_node_of_rank(call, name, 1, call->sizes.rank > 1 ? call->sizes.rank : 1);
    if (call_has(call, "sorter"))
        sequence = permuted(call, sequence);
    bool right = call_flag(call, "right", false) || strcmp(call_string(call, "side", "left"), "right") == 0;
    Dtype common = call_common_dtype(call, name, "self");
    Dims row = dims_slice(&call->index, 0, sequence->sizes.rank - 1);
    return search_row(shape_cast(sequence, common), &row, round_to(call_element(call, "self"), common),
                      right);
}

static Expr *is_member(const Call *call, Expr *x, Node *members) {
    enum { LONGEST_UNSORTED = 256 };
    Expr *count = members->sizes.at[0];
    if (expr_example(count) <= LONGEST_UNSORTED) {
        Dims domain = dims_insert(&call->sizes, call->sizes.rank, count);
        Expr *member = node_load(members, &(Dims){1, {expr_axis(call->sizes.rank, count)}});
        return node_element(
            graph_reduce(call->graph, OP_MAX, &domain, call->sizes.rank, equal(x, widen(member))));
    }
    const Dims only = {0};
    Node *keys = graph_map(call->graph, &members->sizes, sort_key(widen(node_element(members))));
    keys = sort_rows(keys, false, count).values;
    Expr *found = equal(pick_from_row(keys, &only, search_row(keys, &only, sort_key(x), false)), sort_key(x));
    return both(found, both(is_positive(count), invert(is_nan(x))));
}

static Expr *is_in(Call *call) {
    const char *name = call_has(call, "element") ? "element" : "elements";
    const char *set = call_has(call, "test_element") ? "test_element" : "test_elements";
    Dtype common = call_common_dtype(call, name, set);
    Expr *found = is_member(call, round_to(call_element(call, name), common),
                            shape_cast(shape_flatten(call_node(call, set)), common));
    return call_flag(call, "invert", false) ? invert(found) : found;
}

const Lowering sorting_lowerings[] = {
    {"sort.default,stable", .lower = sort},
    {"argsort.default,stable", .lower = sort},
    {"topk", .lower = top_k},
    {"bucketize.Tensor,Scalar", .element = search},
    {"searchsorted.Tensor,Scalar", .element = search},
    {"msort", .lower = sort_columns},
    {"isin.Tensor_Tensor,Tensor_Scalar,Scalar_Tensor", .element = is_in},
    {0},
};
