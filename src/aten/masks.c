// Operators that give as many elements as a mask or a tensor of counts says.
#include "aten/masks.h"

#include "aten/late.h"
#include "aten/shapes.h"
#include "aten/sorting.h"

static Expr *is_set(Node *mask) {
    return expr_cast(node_element(mask), DTYPE_BOOL);
}

static Node *filled(const Call *call, Expr *length, Dtype dtype, int64_t value) {
    return graph_map(call->graph, &(Dims){1, {length}}, expr_integer(call->pool, dtype, value));
}

// 1 or 0, as int32 where that can count all the mask's elements, since it is faster.
static Expr *as_count(Node *mask) {
    bool is_small = dims_product(mask->graph->pool, &mask->sizes)->high < INT32_MAX;
    return expr_cast(is_set(mask), is_small ? DTYPE_I32 : DTYPE_I64);
}

Expr *mask_count(const Call *call, Node *mask) {
    return expr_cast(late_total(call, OP_ADD, &mask->sizes, as_count(mask)), DTYPE_I64);
}

Node *mask_positions(const Call *call, Node *mask, Expr *length, int64_t filler) {
    mask = shape_flatten(mask);
    Node *counts = graph_scan(call->graph, OP_ADD, &mask->sizes, 0, as_count(mask));
    Expr *place = plus(expr_cast(node_element(counts), DTYPE_I64), -1);
    Loop loop = {mask->sizes,
                 1,
                 expr_cast(expr_axis(0, mask->sizes.at[0]), counts->dtype),
                 {1, {expr_position(place, length)}},
                 both(is_set(mask), less(place, expr_cast(length, DTYPE_I64))),
                 .overwrite = true};
    return shape_cast(graph_scatter(call->graph, filled(call, length, counts->dtype, filler), &loop),
                      DTYPE_I64);
}

static Expr *coordinate(Expr *position, const Dims *sizes, int dimension) {
    Dims inner = dims_slice(sizes, dimension + 1, sizes->rank);
    Expr *step = dims_product(position->pool, &inner);
    if (!expr_is(step, 1))
        position = floor_divide(position, expr_cast(step, DTYPE_I64));
    return dimension ? modulo(position, expr_cast(sizes->at[dimension], DTYPE_I64)) : position;
}

Node *mask_coordinates(Node *positions, const Dims *sizes, int dimension) {
    return graph_map(positions->graph, &positions->sizes,
                     coordinate(node_element(positions), sizes, dimension));
}

// Sets the size of the result's first dimension.
static Node *all_positions(const Call *call, Node *mask, int rank) {
    call_require(call, call->sizes.rank == rank, "its result has an unexpected rank");
    late_settle(call, call->sizes.at[0], mask_count(call, mask));
    return mask_positions(call, mask, call->sizes.at[0], 0);
}

// A row of coordinates for each position.
static Expr *coordinate_table(const Call *call, Node *positions, const Dims *sizes) {
    Expr *position = node_load(positions, &(Dims){1, {call->index.at[0]}}), *element = like(position, 0);
    for (int i = 0; i < sizes->rank; i++)
        element = expr_select(equal(call->index.at[1], expr_index(call->pool, i)),
                              coordinate(position, sizes, i), element);
    return element;
}

static void nonzero(Call *call) {
    Node *self = call_node(call, "self");
    call_return_element(call, 0, coordinate_table(call, all_positions(call, self, 2), &self->sizes));
}

static Expr *nonzero_static(Call *call) {
    Node *self = call_node(call, "self");
    call_require(call, call->sizes.rank == 2, "its result has an unexpected rank");
    Node *positions = mask_positions(call, self, call->sizes.at[0], -1);
    return expr_select(is_negative(node_load(positions, &(Dims){1, {call->index.at[0]}})),
                       call_number(call, "fill_value", DTYPE_I64, -1),
                       coordinate_table(call, positions, &self->sizes));
}

static void nonzero_columns(Call *call) {
    Node *self = shape_at_least(call_node(call, call_has(call, "self") ? "self" : "condition"), 1);
    Node *positions = all_positions(call, self, 1);
    for (int i = 0; i < self->sizes.rank && i < call->result_count; i++)
        call_return(call, i, mask_coordinates(positions, &self->sizes, i));
}

static Expr *masked_select(Call *call) {
    Node *self = call_node(call, "self"), *mask = call_node(call, "mask");
    Dims sizes = shape_common(&self->sizes, &mask->sizes);
    Node *positions = all_positions(call, shape_broadcast(mask, &sizes), 1);
    return pick_from_row(shape_flatten(shape_broadcast(self, &sizes)), &(Dims){0}, node_element(positions));
}

// ---- counts ----

// Scatters into a vector, one point after the other. Those outside it are dropped.
static Node *accumulate(Node *base, const Dims *points, Expr *position, Expr *value) {
    Expr *length = base->sizes.at[0];
    Loop loop = {*points,
                 0,
                 value,
                 {1, {expr_position(position, length)}},
                 expr_within(position, expr_cast(length, DTYPE_I64)),
                 .combine = OP_ADD};
    return graph_scatter(base->graph, base, &loop);
}

static void assert_none_negative(const Call *call, Node *counts, const char *message) {
    late_assert(call,
                invert(late_total(call, OP_MAX, &counts->sizes,
                                  is_negative(expr_cast(node_element(counts), DTYPE_I64)))),
                BRAZE_ASSERTION_FAILED, message);
}

// Each position of `repeats`, as often as it says: how many of their runs have ended by each place.
static Node *repeated_positions(const Call *call, Node *repeats, Expr *length) {
    Expr *count = expr_cast(node_element(repeats), DTYPE_I64);
    assert_none_negative(call, repeats, "repeats can not be negative");
    late_settle(call, length, late_total(call, OP_ADD, &repeats->sizes, count));
    Node *ends = graph_scan(call->graph, OP_ADD, &repeats->sizes, 0, count);
    Node *ended =
        accumulate(filled(call, length, DTYPE_I64, 0), &repeats->sizes, node_element(ends), like(count, 1));
    return graph_scan(call->graph, OP_ADD, &ended->sizes, 0, node_element(ended));
}

static void repeat_positions(Call *call) {
    call_require(call, call->sizes.rank == 1, "its result has an unexpected rank");
    call_return(call, 0,
                repeated_positions(call, call_node_of_rank(call, "repeats", 1, 1), call->sizes.at[0]));
}

static Expr *repeat_slices(Call *call) {
    Node *self = call_has(call, "dim") ? call_node(call, "self") : shape_flatten(call_node(call, "self"));
    call_require(call, call->sizes.rank == self->sizes.rank && self->sizes.rank,
                 "its result has an unexpected rank");
    int dimension = call_dimension(call, "dim", self->sizes.rank, 0);
    Expr *size = self->sizes.at[dimension];
    Node *repeats = shape_broadcast(call_node_of_rank(call, "repeats", 0, 1), &(Dims){1, {size}});
    Node *positions = repeated_positions(call, repeats, call->sizes.at[dimension]);
    Dims index = call->index;
    index.at[dimension] = expr_position(node_load(positions, &(Dims){1, {index.at[dimension]}}), size);
    return node_load_if(self, &index, is_positive(size));
}

static void count_bins(Call *call) {
    Node *self = call_node_of_rank(call, "self", 1, 1);
    call_require(call, call->sizes.rank == 1, "its result has an unexpected rank");
    Expr *bin = expr_cast(node_element(self), DTYPE_I64), *weight = expr_integer(call->pool, call->math, 1);
    call_require(call, !call_has(call, "weights") || dtype_is_float(call->dtype),
                 "this release of PyTorch traces it with the wrong dtype");
    assert_none_negative(call, self, "bincount only supports 1-d non-negative integral inputs");
    late_settle(call, call->sizes.at[0],
                maximum(plus(late_total(call, OP_MAX, &self->sizes, bin), 1),
                        call_number(call, "minlength", DTYPE_I64, 0)));
    if (call_has(call, "weights"))
        weight =
            expr_cast(node_element(shape_broadcast(call_node_of_rank(call, "weights", 1, 1), &self->sizes)),
                      call->math);
    call_return(call, 0,
                accumulate(filled(call, call->sizes.at[0], call->math, 0), &self->sizes, bin, weight));
}

const Lowering mask_lowerings[] = {
    {"nonzero", .lower = nonzero},
    {"argwhere", .lower = nonzero},
    {"nonzero_static", .element = nonzero_static},
    {"nonzero_numpy", .lower = nonzero_columns},
    {"where.default", .lower = nonzero_columns},
    {"masked_select", .element = masked_select},
    {"repeat_interleave.Tensor", .lower = repeat_positions},
    {"repeat_interleave.self_Tensor", .element = repeat_slices},
    {"bincount", .lower = count_bins},
    {0},
};
