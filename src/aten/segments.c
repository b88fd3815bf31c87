// Reductions over runs along one axis, whose lengths come from data.
#include "aten/call.h"
#include "aten/shapes.h"
#include "aten/sorting.h"

#include <math.h>
#include <string.h>

typedef struct Segments {
    const Call *call;
    // The elements of "data", in rows along the axis, and the sizes of a result for each segment.
    Rows rows;
    Dims sizes;
    // Up to the axis, the result's sizes.
    Node *lengths;
    // At rows.index: the element, the index of its segment, and whether it has one.
    Expr *x;
    Dims index;
    Expr *belongs;
} Segments;

static Node *checked_lengths(const Call *call, Node *lengths, Expr *size) {
    if (call_flag(call, "unsafe", false))
        return lengths;
    Rows rows = rows_along(call->graph, &lengths->sizes, 1U << (lengths->sizes.rank - 1));
    Expr *length = node_element(lengths);
    Expr *misses = unequal(rows_reduce(&rows, OP_ADD, length), expr_cast(size, DTYPE_I64));
    return graph_map(call->graph, &lengths->sizes,
                     call_check(call, length, either(is_negative(length), misses), BRAZE_ASSERTION_FAILED,
                                "segment lengths must not be negative, and must add up to the data's size"));
}

static Segments segments_of(const Call *call, bool checks) {
    Node *data = call_node(call, "data");
    bool has_offsets = call_has(call, "offsets");
    Node *given = shape_cast(
        call_node_of_rank(call, has_offsets ? "offsets" : "lengths", 1, data->sizes.rank), DTYPE_I64);
    int axis = given->sizes.rank - 1;
    call_require(call,
                 axis == call_dimension(call, "axis", data->sizes.rank, 0) && dtype_is_float(data->dtype),
                 "it is not of floats, along the last dimension of the lengths");
    Dims sizes = shape_replace(&given->sizes, axis, plus(given->sizes.at[axis], -has_offsets));
    Segments segments = {.call = call,
                         .rows = rows_along(call->graph, &data->sizes, 1U << axis),
                         .sizes = shape_replace(&data->sizes, axis, sizes.at[axis])};
    Dims row = dims_slice(&segments.rows.index, 0, axis), at = dims_axes(&sizes);
    Expr *position = expr_cast(segments.rows.position, DTYPE_I64), *first = like(position, 0);
    Node *ends;
    if (has_offsets) {
        Dims next = shape_replace(&at, axis, plus(at.at[axis], 1));
        ends = graph_map(call->graph, &sizes, node_load(given, &next));
        segments.lengths =
            graph_map(call->graph, &sizes, subtract(node_element(ends), node_load(given, &at)));
        first = pick_from_row(given, &row, first);
    } else {
        segments.lengths = checks ? checked_lengths(call, given, data->sizes.at[axis]) : given;
        ends = graph_scan(call->graph, OP_ADD, &sizes, axis, node_element(segments.lengths));
    }
    Expr *number = search_row(ends, &row, position, true);
    segments.x = widen(rows_element(&segments.rows, data));
    segments.index = shape_replace(&segments.rows.index, axis, expr_position(number, sizes.at[axis]));
    segments.belongs = both(at_most(first, position), less(number, expr_cast(sizes.at[axis], DTYPE_I64)));
    return segments;
}

static Node *reduce_each(const Segments *segments, Op combine, Expr *initial, Expr *value) {
    Graph *graph = segments->call->graph;
    Loop loop = {segments->rows.domain, segments->rows.sizes.rank, value,
                 segments->index,       segments->belongs,         .combine = combine};
    return graph_scatter(graph, graph_map(graph, &segments->sizes, initial), &loop);
}

// The value that a tensor with an element for each segment has for the element at rows.index.
static Expr *of_segment(const Segments *segments, Node *node) {
    Dims index = dims_slice(&segments->index, 0, node->sizes.rank);
    return widen(node_load_if(node, &index, segments->belongs));
}

static Expr *count_in_segment(const Segments *segments, Expr *condition) {
    Expr *one = expr_cast(condition, DTYPE_I64);
    return of_segment(segments, reduce_each(segments, OP_ADD, like(one, 0), one));
}

static bool reduces_by(const Call *call, const char *name) {
    return strcmp(call_string(call, "reduce", ""), name) == 0;
}

static Op combination(const Call *call) {
    return reduces_by(call, "max") || reduces_by(call, "amax")   ? OP_MAX
           : reduces_by(call, "min") || reduces_by(call, "amin") ? OP_MIN
           : reduces_by(call, "prod")                            ? OP_MUL
                                                                 : OP_ADD;
}

static Expr *initial_value(const Call *call) {
    return widen(
        call_number(call, "initial", call->dtype, scalar_identity(combination(call), DTYPE_F64).real));
}

static Expr *segment_reduce(Call *call) {
    Segments segments = segments_of(call, true);
    Expr *result = node_element(reduce_each(&segments, combination(call), initial_value(call), segments.x));
    if (!reduces_by(call, "mean"))
        return result;
    Expr *length = expr_cast(node_element(segments.lengths), call->math);
    return expr_select(is_zero(length), call_has(call, "initial") ? result : like(result, NAN),
                       divide(result, length));
}

// The product of the segment's other elements. Zeros and NaNs cannot be divided out, and so are counted.
static Expr *product_of_others(const Segments *segments, Expr *output) {
    Expr *x = segments->x, *is_stuck = either(is_zero(x), is_nan(x)), *one = like(x, 1);
    Expr *rest = of_segment(segments, reduce_each(segments, OP_MUL, initial_value(segments->call),
                                                  expr_select(is_stuck, one, x)));
    Expr *has_zero = less(expr_cast(is_zero(x), DTYPE_I64), count_in_segment(segments, is_zero(x)));
    Expr *has_nan = less(expr_cast(is_nan(x), DTYPE_I64), count_in_segment(segments, is_nan(x)));
    rest = multiply(rest, expr_select(has_nan, like(x, NAN), expr_select(has_zero, like(x, 0), one)));
    return expr_select(is_stuck, rest, divide(output, x));
}

static void segment_reduce_backward(Call *call) {
    Segments segments = segments_of(call, false);
    Expr *slope = of_segment(&segments, call_node(call, "grad")), *zero = like(slope, 0);
    Expr *output = of_segment(&segments, call_node(call, "output"));
    if (reduces_by(call, "mean")) {
        slope = divide(slope, expr_cast(of_segment(&segments, segments.lengths), call->math));
    } else if (combination(call) == OP_MUL) {
        slope = multiply(slope, product_of_others(&segments, output));
    } else if (combination(call) != OP_ADD) {
        Expr *is_extreme = either(is_nan(segments.x), equal(segments.x, output));
        Expr *shared = divide(slope, expr_cast(count_in_segment(&segments, is_extreme), call->math));
        // Eager shares out only a positive gradient among equal extremes.
        slope = expr_select(is_extreme, expr_select(is_positive(slope), shared, slope), zero);
    }
    call_return(call, 0, rows_map(&segments.rows, expr_select(segments.belongs, slope, zero)));
}

const Lowering segment_lowerings[] = {
    {"segment_reduce", .element = segment_reduce},
    {"_segment_reduce_backward", .lower = segment_reduce_backward},
    {0},
};
