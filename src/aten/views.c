// Operators that only choose which element goes where, each from one tensor.
#include "aten/call.h"
#include "aten/shapes.h"

static Expr *broadcast(Call *call) {
    return call_element(call, "self");
}

static Expr *copy(Call *call) {
    return call_element(call, "src");
}

static void reshape(Call *call) {
    call_return(call, 0, call_node(call, "self"));
}

static void transpose(Call *call) {
    Node *self = call_node(call, "self");
    int rank = self->sizes.rank;
    call_return(
        call, 0,
        shape_transpose(self, call_dimension(call, "dim0", rank, 0), call_dimension(call, "dim1", rank, -1)));
}

static Node *self_of_result_rank(const Call *call) {
    return call_node_of_rank(call, "self", call->sizes.rank, call->sizes.rank);
}

static Expr *permute(Call *call) {
    Dims index = call->index;
    for (int i = 0; i < index.rank; i++)
        index.at[call_dimension_at(call, "dims", i, index.rank)] = call->index.at[i];
    return node_load(self_of_result_rank(call), &index);
}

// The result's size already accounts for the end, and for a start beyond it.
static Expr *slice(Call *call) {
    Node *self = call_node_of_rank(call, "self", 1, call->sizes.rank);
    int dimension = call_dimension(call, "dim", self->sizes.rank, 0);
    Expr *start = shape_from_front(call_size(call, "start", 0), self->sizes.at[dimension]);
    Dims index = call->index;
    index.at[dimension] =
        add(maximum(start, like(start, 0)), multiply(index.at[dimension], call_size(call, "step", 1)));
    return node_load(self, &index);
}

static Expr *select_one(Call *call) {
    Node *self = call_node_of_rank(call, "self", call->sizes.rank + 1, call->sizes.rank + 1);
    int dimension = call_dimension(call, "dim", self->sizes.rank, 0);
    Expr *size = self->sizes.at[dimension], *position = shape_from_front(call_size(call, "index", 0), size);
    Dims index = shape_insert(&call->index, dimension, position);
    if (!(position->uses & USES_LATE_SYMBOL))
        return node_load(self, &index);
    // PyTorch could not check a position that comes from data.
    Expr *inside = expr_within(position, size);
    return call_check(call, node_load_if(self, &index, inside), invert(inside), BRAZE_INDEX_OUT_OF_RANGE,
                      "index out of range");
}

// Also unbind, whose pieces lack the dimension.
static void split(Call *call) {
    Node *self = call_node_of_rank(call, "self", 1, BRAZE_MAX_RANK);
    int dimension = call_dimension(call, "dim", self->sizes.rank, 0);
    Expr *start = expr_index(call->pool, 0);
    for (int i = 0; i < call->result_count; i++) {
        Dims sizes = call->results[i].sizes;
        if (sizes.rank < self->sizes.rank)
            sizes = shape_replace(&self->sizes, dimension, like(start, 1));
        Dims index = dims_axes(&sizes);
        index.at[dimension] = add(index.at[dimension], start);
        call_return(call, i, graph_map(call->graph, &sizes, node_load(self, &index)));
        start = add(start, sizes.at[dimension]);
    }
}

static Expr *diagonal(Call *call) {
    Node *self = call_node_of_rank(call, "self", 2, call->sizes.rank + 1);
    int rank = self->sizes.rank;
    Dims index = shape_diagonal(&call->index, call_dimension(call, "dim1", rank, 0),
                                call_dimension(call, "dim2", rank, 1), call_size(call, "offset", 0));
    return node_load(self, &index);
}

static Expr *unfold(Call *call) {
    Node *self = call_node_of_rank(call, "self", call->sizes.rank - 1, call->sizes.rank - 1);
    int rank = self->sizes.rank, dimension = call_dimension(call, "dimension", rank, 0);
    Dims index = dims_slice(&call->index, 0, rank);
    if (rank)
        index.at[dimension] =
            add(multiply(index.at[dimension], call_size(call, "step", 1)), call->index.at[rank]);
    return node_load(self, &index);
}

static Expr *flip(Call *call) {
    uint32_t flipped = call_dimension_set(call, "dims", call->sizes.rank);
    Dims index = call->index;
    for (int i = 0; i < index.rank; i++)
        if (flipped >> i & 1)
            index.at[i] = subtract(plus(call->sizes.at[i], -1), index.at[i]);
    return node_load(self_of_result_rank(call), &index);
}

static void roll(Call *call) {
    Node *self = call_node(call, "self");
    self = call_length(call, "dims") ? shape_at_least_1d(self) : shape_flatten(self);
    Dims index = dims_axes(&self->sizes);
    for (int i = 0; i < call_length(call, "shifts"); i++) {
        int dimension = call_dimension_at(call, "dims", i, index.rank);
        index.at[dimension] = modulo(subtract(index.at[dimension], call_size_at(call, "shifts", i, 0)),
                                     self->sizes.at[dimension]);
    }
    call_return(call, 0, graph_map(call->graph, &self->sizes, node_load(self, &index)));
}

static Expr *repeat(Call *call) {
    Node *self = call_node_of_rank(call, "self", 0, call->sizes.rank);
    int added = call->sizes.rank - self->sizes.rank;
    Dims index = dims_slice(&call->index, added, call->sizes.rank);
    for (int i = 0; i < index.rank; i++)
        if (self->sizes.at[i] != call->sizes.at[added + i])
            index.at[i] = modulo(index.at[i], self->sizes.at[i]);
    return node_load(self, &index);
}

static Expr *pixel_shuffle(Call *call) {
    Node *self = call_node_of_rank(call, "self", 3, call->sizes.rank);
    Expr *factor = call_size(call, "upscale_factor", 1);
    Dims index = call->index;
    int channel = index.rank - 3;
    for (int i = channel + 1; i < index.rank; i++) {
        index.at[channel] = add(multiply(index.at[channel], factor), modulo(index.at[i], factor));
        index.at[i] = floor_divide(index.at[i], factor);
    }
    return node_load(self, &index);
}

static Expr *pixel_unshuffle(Call *call) {
    Node *self = call_node_of_rank(call, "self", 3, call->sizes.rank);
    Expr *factor = call_size(call, "downscale_factor", 1);
    Dims index = call->index;
    int channel = index.rank - 3;
    for (int i = index.rank - 1; i > channel; i--) {
        index.at[i] = add(multiply(index.at[i], factor), modulo(index.at[channel], factor));
        index.at[channel] = floor_divide(index.at[channel], factor);
    }
    return node_load(self, &index);
}

static Expr *channel_shuffle(Call *call) {
    Node *self = call_node_of_rank(call, "self", 2, call->sizes.rank);
    Expr *groups = call_size(call, "groups", 1), *channel = call->index.at[1];
    Expr *group_start = multiply(modulo(channel, groups), floor_divide(self->sizes.at[1], groups));
    Dims index = shape_replace(&call->index, 1, add(group_start, floor_divide(channel, groups)));
    return node_load(self, &index);
}

static Dtype unsigned_like(Dtype dtype) {
    static const Dtype by_bytes[] = {[1] = DTYPE_U8, [2] = DTYPE_U16, [4] = DTYPE_U32, [8] = DTYPE_U64};
    return by_bytes[dtype_bytes(dtype)];
}

// Between dtypes of different widths, the last dimension is cut or joined in little-endian order.
static Expr *reinterpret(Call *call) {
    Node *self = self_of_result_rank(call);
    int from = dtype_bytes(self->dtype), to = dtype_bytes(call->dtype), last = call->sizes.rank - 1;
    if (from == to)
        return expr_bitcast(node_load(self, &call->index), call->dtype);
    call_require(call, last >= 0, "a 0-d tensor cannot change its width");
    Expr *position = call->index.at[last], *bits = expr_integer(call->pool, unsigned_like(call->dtype), 0);
    if (from > to) {
        Expr *parts = expr_index(call->pool, from / to);
        Dims index = shape_replace(&call->index, last, floor_divide(position, parts));
        Expr *whole = expr_bitcast(node_load(self, &index), unsigned_like(self->dtype));
        Expr *shift = expr_cast(times(modulo(position, parts), 8 * to), whole->dtype);
        return expr_bitcast(expr_cast(expr_binary(OP_SHR, whole, shift), bits->dtype), call->dtype);
    }
    for (int parts = to / from, i = 0; i < parts; i++) {
        Dims index = shape_replace(&call->index, last, plus(times(position, parts), i));
        Expr *part =
            expr_cast(expr_bitcast(node_load(self, &index), unsigned_like(self->dtype)), bits->dtype);
        bits = either(bits, expr_binary(OP_SHL, part, like(part, 8 * from * i)));
    }
    return expr_bitcast(bits, call->dtype);
}

const Lowering view_lowerings[] = {
    {"alias", .lower = reshape},
    {"alias_copy", .lower = reshape},
    {"clone", .lower = reshape},
    {"detach", .lower = reshape},
    {"lift_fresh", .lower = reshape},
    {"lift_fresh_copy", .lower = reshape},
    {"_to_copy", .lower = reshape},
    {"view", .lower = reshape},
    {"view_copy", .lower = reshape},
    {"_unsafe_view", .lower = reshape},
    {"_reshape_alias", .lower = reshape},
    {"squeeze.default,dim,dims", .lower = reshape},
    {"unsqueeze", .lower = reshape},
    {"view.dtype", .element = reinterpret},
    {"copy", .element = copy},
    {"expand", .element = broadcast},
    {"t", .lower = transpose},
    {"transpose.int", .lower = transpose},
    {"permute", .element = permute},
    {"permute_copy", .element = permute},
    {"narrow_copy", .element = slice},
    {"slice.Tensor", .element = slice},
    {"select.int", .element = select_one},
    {"split.Tensor", .lower = split},
    {"split_with_sizes", .lower = split},
    {"unsafe_split.Tensor", .lower = split},
    {"unsafe_split_with_sizes", .lower = split},
    {"unbind.int", .lower = split},
    {"unbind_copy.int", .lower = split},
    {"diagonal", .element = diagonal},
    {"diagonal_copy", .element = diagonal},
    {"unfold", .element = unfold},
    {"unfold_copy", .element = unfold},
    {"flip", .element = flip},
    {"roll", .lower = roll},
    {"repeat", .element = repeat},
    {"pixel_shuffle", .element = pixel_shuffle},
    {"pixel_unshuffle", .element = pixel_unshuffle},
    {"channel_shuffle", .element = channel_shuffle},
    {0},
};
