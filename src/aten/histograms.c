#include "aten/call.h"
#include "aten/shapes.h"
#include "aten/sorting.h"

#include <math.h>

// In the dtype that the result is computed in.
typedef struct Range {
    Expr *low, *high;
} Range;

// Only on a GPU does eager count integers.
static Dtype binning_dtype(const Call *call) {
    return dtype_is_float(call->dtype) ? call->dtype : DTYPE_I64;
}

static Range range_of_data(const Call *call, Node *values) {
    Rows rows = rows_along(call->graph, &values->sizes, UINT32_MAX);
    Expr *x = round_to(rows_element(&rows, values), binning_dtype(call)), *is_empty = is_zero(rows.length);
    return (Range){expr_select(is_empty, like(x, 0), rows_reduce(&rows, OP_MIN, x)),
                   expr_select(is_empty, like(x, 1), rows_reduce(&rows, OP_MAX, x))};
}

// A range of one point grows by `margin` on each side.
static Range usable(const Call *call, Range range, double margin) {
    Expr *grown = expr_select(equal(range.low, range.high), like(range.low, margin), like(range.low, 0));
    Expr *is_finite = dtype_is_float(grown->dtype)
                          ? less(maximum(magnitude(range.low), magnitude(range.high)), like(grown, INFINITY))
                          : expr_bool(call->pool, true);
    Expr *low =
        call_check(call, subtract(range.low, grown), invert(both(is_finite, at_most(range.low, range.high))),
                   BRAZE_ASSERTION_FAILED, "a histogram's range must be finite and ascending");
    return (Range){round_to(low, binning_dtype(call)), round_to(add(range.high, grown), binning_dtype(call))};
}

// Adds each point's weight, or 1, into a tensor of `sizes`.
static Node *count_into(const Call *call, const Dims *sizes, Loop loop) {
    loop.body = call_has(call, "weight")
                    ? widen(node_element(shape_reshape(call_node(call, "weight"), &loop.domain)))
                    : expr_integer(call->pool, DTYPE_I64, 1);
    loop.combine = OP_ADD;
    return graph_scatter(call->graph, graph_zeros(call->graph, loop.body->dtype, sizes), &loop);
}

// The last bin also holds its upper edge.
static Expr *bin_position(Expr *bin, Expr *bins) {
    return expr_position(minimum(bin, expr_cast(plus(bins, -1), DTYPE_I64)), bins);
}

// Eager works out the bin by arithmetic alone, in the tensor's dtype.
static void histogram_of_equal_bins(Call *call) {
    call_require(call, call->dtype != DTYPE_BOOL && call->sizes.rank == 1, "it does not count numbers");
    Node *self = shape_flatten(call_node(call, "self"));
    Dtype dtype = binning_dtype(call);
    Dtype math = dtype_for_arithmetic(dtype);
    Range range = {call_number(call, "min", math, 0), call_number(call, "max", math, 0)};
    Range found = range_of_data(call, self);
    Expr *is_open = equal(range.low, range.high), *bins = call->sizes.at[0],
         *x = round_to(node_element(self), dtype);
    range = usable(
        call,
        (Range){expr_select(is_open, found.low, range.low), expr_select(is_open, found.high, range.high)}, 1);
    Expr *distance = round_to(subtract(x, range.low), dtype);
    Expr *bin = divide(round_to(multiply(distance, round_to(bins, dtype)), dtype),
                       round_to(subtract(range.high, range.low), dtype));
    Loop loop = {.domain = self->sizes,
                 .index = {1, {bin_position(expr_cast(round_to(bin, dtype), DTYPE_I64), bins)}},
                 .guard = both(at_most(range.low, x), at_most(x, range.high))};
    call_return(call, 0, count_into(call, &call->sizes, loop));
}

// Each point's coordinate along one of `count` dimensions.
static Node *coordinates(const Call *call, int dimension, int count) {
    Node *self = shape_flatten(call_node(call, "self"));
    Dims points = {1, {floor_divide(self->sizes.at[0], expr_index(call->pool, count))}};
    Dims index = {1, {plus(times(expr_axis(0, points.at[0]), count), dimension)}};
    return graph_map(call->graph, &points, node_load(self, &index));
}

static Node *edges_along(const Call *call, int dimension, int count) {
    Node *given = call_node_in(call, "bins", dimension);
    if (given->sizes.rank)
        return shape_cast(given, call->dtype);
    Range range = call_has(call, "range")
                      ? (Range){call_number_at(call, "range", 2 * dimension, call->math),
                                call_number_at(call, "range", 2 * dimension + 1, call->math)}
                      : range_of_data(call, coordinates(call, dimension, count));
    range = usable(call, range, 0.5);
    Dims sizes = {1, {plus(call_size_at(call, "bins", dimension, 0), 1)}};
    Expr *edge = evenly_spaced(range.low, range.high, expr_axis(0, sizes.at[0]), sizes.at[0], call->dtype);
    return graph_map(call->graph, &sizes, expr_cast(edge, call->dtype));
}

static Node *as_density(const Call *call, Node *counts, Node *const *edges) {
    Expr *total = node_element(shape_sum(counts, UINT32_MAX));
    Expr *density = divide(expr_cast(node_element(counts), call->math), expr_cast(total, call->math));
    for (int i = 0; i < call->sizes.rank; i++) {
        Expr *bin = call->index.at[i];
        density = divide(density, subtract(widen(node_load(edges[i], &(Dims){1, {plus(bin, 1)}})),
                                           widen(node_load(edges[i], &(Dims){1, {bin}}))));
    }
    return graph_map(call->graph, &call->sizes, density);
}

// Gives the counts, and then the edges along each dimension.
static void histogram(Call *call) {
    const Dims only = {0};
    int count = call->sizes.rank;
    call_require(call, dtype_is_float(call->dtype) && count > 0, "it does not count floats");
    Node *edges[BRAZE_MAX_RANK];
    Loop loop = {.domain = coordinates(call, 0, count)->sizes, .guard = expr_bool(call->pool, true)};
    for (int i = 0; i < count; i++) {
        edges[i] = edges_along(call, i, count);
        call_return(call, 1 + i, edges[i]);
        Expr *x = widen(node_element(coordinates(call, i, count))), *bins = call->sizes.at[i];
        Expr *passed = search_row(edges[i], &only, x, true);
        Expr *is_inside =
            both(is_positive(passed), at_most(x, widen(node_load(edges[i], &(Dims){1, {bins}}))));
        dims_push(&loop.index, bin_position(plus(passed, -1), bins));
        loop.guard = both(loop.guard, is_inside);
    }
    Node *counts = count_into(call, &call->sizes, loop);
    call_return(call, 0, call_flag(call, "density", false) ? as_density(call, counts, edges) : counts);
}

static void bin_edges(Call *call) {
    call_require(call, dtype_is_float(call->dtype), "it does not count floats");
    for (int i = 0; i < call->result_count; i++)
        call_return(call, i, edges_along(call, i, call->result_count));
}

const Lowering histogram_lowerings[] = {
    {"histc", .lower = histogram_of_equal_bins},
    {"histogram.bin_ct,bins_tensor", .lower = histogram},
    {"histogramdd.default,int_bins,TensorList_bins", .lower = histogram},
    {"_histogramdd_from_bin_cts", .lower = histogram},
    {"_histogramdd_from_bin_tensors", .lower = histogram},
    {"_histogramdd_bin_edges", .lower = bin_edges},
    {0},
};
