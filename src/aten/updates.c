// Operators that give a tensor with some elements changed.
#include "aten/indexing.h"
#include "aten/masks.h"
#include "aten/shapes.h"

#include <string.h>

// ---- at positions known in advance ----

// Writes "src", which has `sizes`, into "self" at `index`.
static void replace_part(Call *call, const Dims *sizes, const Dims *index, Expr *guard) {
    Loop loop = {
        .domain = *sizes,
        .parallel = sizes->rank,
        .body = expr_cast(node_element(shape_broadcast(call_node(call, "src"), sizes)), call->dtype),
        .index = *index,
        .guard = guard,
        .overwrite = true,
    };
    call_return(call, 0, graph_scatter(call->graph, call_node(call, "self"), &loop));
}

static void slice_scatter(Call *call) {
    Node *source = call_node_of_rank(call, "src", call->sizes.rank, call->sizes.rank);
    if (dims_equal(&source->sizes, &call->sizes)) {
        call_return(call, 0, source);
        return;
    }
    int dimension = call_dimension(call, "dim", call->sizes.rank, 0);
    Expr *start = shape_from_front(call_size(call, "start", 0), call->sizes.at[dimension]);
    Dims index = dims_axes(&source->sizes);
    index.at[dimension] =
        add(maximum(start, like(start, 0)), multiply(index.at[dimension], call_size(call, "step", 1)));
    replace_part(call, &source->sizes, &index, NULL);
}

static void select_scatter(Call *call) {
    call_require(call, call->sizes.rank > 0, "it selects from a 0-d tensor");
    int dimension = call_dimension(call, "dim", call->sizes.rank, 0);
    Expr *size = call->sizes.at[dimension], *position = shape_from_front(call_size(call, "index", 0), size);
    Dims sizes = shape_remove(&call->sizes, dimension), axes = dims_axes(&sizes);
    Dims index = dims_insert(&axes, dimension, position);
    replace_part(call, &sizes, &index, lookup_guard(call, &(Lookup){.valid = expr_within(position, size)}));
}

static void diagonal_scatter(Call *call) {
    int rank = call->sizes.rank;
    Node *source = call_node_of_rank(call, "src", rank > 1 ? rank - 1 : 1, rank - 1);
    Dims axes = dims_axes(&source->sizes);
    Dims index = shape_diagonal(&axes, call_dimension(call, "dim1", rank, 0),
                                call_dimension(call, "dim2", rank, 1), call_size(call, "offset", 0));
    replace_part(call, &source->sizes, &index, NULL);
}

// ---- at positions from data ----

// The points of a row may meet in one element. Those of different rows never do.
typedef struct Update {
    Rows rows;
    Dims index;
    Expr *guard;
} Update;

static Node *overwrite(Node *base, const Update *update, Expr *value) {
    Loop loop = {update->rows.domain, update->rows.sizes.rank, expr_cast(value, base->dtype),
                 update->index,       update->guard,           .overwrite = true};
    return graph_scatter(base->graph, base, &loop);
}

// Narrow floats come back as float32.
static Node *combine(Node *base, const Update *update, Op op, Expr *value) {
    Loop loop = {update->rows.domain, update->rows.sizes.rank, round_to(value, base->dtype),
                 update->index,       update->guard,           .combine = op};
    return graph_scatter(base->graph, shape_cast(base, loop.body->dtype), &loop);
}

static Node *average(Node *total, const Update *update, bool counts_base) {
    Expr *one = expr_integer(total->graph->pool, DTYPE_I64, 1), *sum = node_element(total);
    Node *counts =
        combine(graph_map(total->graph, &total->sizes, like(one, counts_base)), update, OP_ADD, one);
    Expr *count = expr_cast(maximum(node_element(counts), one), sum->dtype);
    return graph_map(total->graph, &total->sizes,
                     dtype_is_float(sum->dtype) ? divide(sum, count) : floor_divide(sum, count));
}

// As the arguments "reduce" and "include_self" say.
static Node *reduce_into(const Call *call, Node *base, const Update *update, Expr *value) {
    static const struct {
        const char *name;
        Op op;
    } reductions[] = {{"sum", OP_ADD},      {"add", OP_ADD},  {"mean", OP_ADD}, {"prod", OP_MUL},
                      {"multiply", OP_MUL}, {"amax", OP_MAX}, {"amin", OP_MIN}};
    const char *name = call_string(call, "reduce", "sum");
    int found = 0;
    while (strcmp(reductions[found].name, name) != 0)
        call_require(call, ++found < COUNT_OF(reductions), "its reduction is unknown");
    Op op = reductions[found].op;
    bool include_self = call_flag(call, "include_self", true), is_mean = strcmp(name, "mean") == 0;
    call_require(call, !is_mean || call->dtype != DTYPE_BOOL, "it averages bools");
    if (!include_self)
        base =
            overwrite(base, update, expr_constant(call->pool, call->math, scalar_identity(op, call->math)));
    Node *result = combine(base, update, op, value);
    return is_mean ? average(result, update, include_self) : result;
}

enum { OVERWRITES, REDUCES, FILLS };

// Along one dimension, to the positions in `indices`, from the same places in `source`.
static void scatter_from(Call *call, Node *self, int dimension, Node *indices, Node *source) {
    Rows rows = rows_along(call->graph, &indices->sizes, 1U << dimension);
    Lookup lookup = {.index = rows.index};
    lookup_set(&lookup, dimension, rows_element(&rows, indices), self->sizes.at[dimension],
               call->variant == FILLS);
    Update update = {rows, lookup.index, lookup_guard(call, &lookup)};
    Expr *value = source->sizes.rank ? rows_element(&rows, source) : node_element(source);
    if (call_has(call, "alpha"))
        value = multiply(round_to(value, call->dtype), widen(call_number(call, "alpha", call->dtype, 1)));
    call_return(call, 0,
                call->variant == REDUCES ? reduce_into(call, self, &update, value)
                                         : overwrite(self, &update, value));
}

static void scatter(Call *call) {
    Node *self = shape_at_least(call_node(call, "self"), 1),
         *indices = shape_at_least(call_node(call, "index"), 1);
    if (dims_have_zero(&indices->sizes))
        call_return(call, 0, self);
    else
        scatter_from(call, self, call_dimension(call, "dim", self->sizes.rank, 0), indices,
                     call_node(call, call_has(call, "src") ? "src" : "value"));
}

static void scatter_slices(Call *call) {
    Node *self = shape_at_least(call_node(call, "self"), 1);
    int dimension = call_dimension(call, "dim", self->sizes.rank, 0);
    scatter_from(call, self, dimension, shape_spread(call_node(call, "index"), &self->sizes, dimension),
                 call_node(call, call->variant == FILLS ? "value" : "source"));
}

// self[mask] = values needs no positions when the same values go to every place that the mask picks.
static bool put_under_mask(Call *call) {
    int first = call_length(call, "indices") - 1;
    Node *mask = first < 0 ? NULL : call_node_at(call, "indices", first), *values = call_node(call, "values");
    if (!is_mask(mask))
        return false;
    int end = first + mask->sizes.rank;
    bool same_values = end <= call->sizes.rank;
    for (int i = 0; i < first; i++)
        same_values &= !call_node_at(call, "indices", i);
    while (values->sizes.rank > call->sizes.rank - end && values->sizes.rank &&
           expr_is(values->sizes.at[0], 1)) {
        Dims sizes = shape_remove(&values->sizes, 0);
        values = shape_reshape(values, &sizes);
    }
    if (!same_values || values->sizes.rank > call->sizes.rank - end)
        return false;
    Dims place = dims_slice(&call->index, first, end);
    Expr *old = call_element(call, "self"), *new = shape_broadcast_load(values, &call->sizes, &call->index);
    if (call_flag(call, "accumulate", false))
        new = add(widen(old), round_to(new, call->dtype));
    call_return_element(
        call, 0,
        expr_select(expr_cast(node_load(mask, &place), DTYPE_BOOL), expr_cast(new, call->dtype), old));
    return true;
}

static void overwrite_or_add(Call *call, Node *self, const Update *update, Expr *value) {
    bool adds = call_flag(call, "accumulate", false);
    call_return(call, 0, adds ? combine(self, update, OP_ADD, value) : overwrite(self, update, value));
}

static void index_put(Call *call) {
    if (put_under_mask(call))
        return;
    Selection selection = selection_of(call);
    Rows rows = rows_along(call->graph, &selection.sizes, (1U << selection.end) - (1U << selection.begin));
    Lookup lookup = selection_lookup(call, &selection, &rows.index);
    Update update = {rows, lookup.index, lookup_guard(call, &lookup)};
    if (selection.count)
        update.guard =
            both(update.guard, less(expr_cast(rows.index.at[selection.end - 1], DTYPE_I64), selection.count));
    Node *self = call_node(call, "self");
    Expr *value = shape_broadcast_load(call_node(call, "values"), &selection.sizes, &rows.index);
    overwrite_or_add(call, self, &update, value);
}

static void put(Call *call) {
    Node *self = shape_flatten(call_node(call, "self")), *indices = shape_flatten(call_node(call, "index"));
    Rows rows = rows_along(call->graph, &indices->sizes, 1);
    Lookup lookup = {.index = {.rank = 1}};
    lookup_set(&lookup, 0, rows_element(&rows, indices), self->sizes.at[0], true);
    Update update = {rows, lookup.index, lookup_guard(call, &lookup)};
    overwrite_or_add(call, self, &update, rows_element(&rows, shape_flatten(call_node(call, "source"))));
}

// The gradients under the mask go in turn to the source's first elements.
static void masked_scatter_backward(Call *call) {
    Node *gradient = call_node(call, "grad_output"), *mask = call_node(call, "mask");
    Dims sizes = shape_common(&gradient->sizes, &mask->sizes),
         flat = {1, {dims_product(call->pool, &call->sizes)}};
    mask = shape_flatten(shape_broadcast(mask, &sizes));
    Expr *is_set = expr_cast(node_element(mask), DTYPE_BOOL);
    Node *counts = graph_scan(call->graph, OP_ADD, &mask->sizes, 0, expr_cast(is_set, DTYPE_I64));
    Update update = {rows_along(call->graph, &mask->sizes, 0),
                     {1, {expr_position(plus(node_element(counts), -1), flat.at[0])}},
                     is_set};
    Node *zeros = graph_zeros(call->graph, call->dtype, &flat);
    call_return(call, 0,
                overwrite(zeros, &update, node_element(shape_flatten(shape_broadcast(gradient, &sizes)))));
}

const Lowering update_lowerings[] = {
    {"slice_scatter", .lower = slice_scatter},
    {"select_scatter", .lower = select_scatter},
    {"diagonal_scatter", .lower = diagonal_scatter},
    {"scatter.src,value", .lower = scatter, .variant = OVERWRITES},
    {"scatter.reduce,value_reduce", .lower = scatter, .variant = REDUCES},
    {"scatter_add", .lower = scatter, .variant = REDUCES},
    {"scatter_reduce.two", .lower = scatter, .variant = REDUCES},
    {"index_copy", .lower = scatter_slices, .variant = OVERWRITES},
    {"index_add", .lower = scatter_slices, .variant = REDUCES},
    {"index_reduce", .lower = scatter_slices, .variant = REDUCES},
    {"index_fill.int_Scalar,int_Tensor", .lower = scatter_slices, .variant = FILLS},
    {"index_put", .lower = index_put},
    {"_unsafe_index_put", .lower = index_put},
    {"_index_put_impl", .lower = index_put},
    {"put", .lower = put},
    {"masked_scatter_backward", .lower = masked_scatter_backward},
    {0},
};
