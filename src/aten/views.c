// Operators that only choose which element goes where, each from one tensor.
#include "aten/indexing.h"
#include "aten/shapes.h"

#include <string.h>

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

static void matrix_transpose(Call *call) {
    Node *self = call_node(call, "self");
    int rank = self->sizes.rank;
    call_return(call, 0, rank < 2 ? self : shape_transpose(self, rank - 2, rank - 1));
}

static void swap_axes(Call *call) {
    Node *self = call_node(call, "self");
    int rank = self->sizes.rank;
    call_return(call, 0,
                shape_transpose(self, call_dimension(call, "axis0", rank, 0),
                                call_dimension(call, "axis1", rank, 0)));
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

static Expr *reverse_dimensions(Call *call) {
    Dims index = call->index;
    for (int i = 0; i < index.rank; i++)
        index.at[i] = call->index.at[index.rank - 1 - i];
    return node_load(self_of_result_rank(call), &index);
}

// The dimensions that are not named keep their order.
static Expr *move_dimensions(Call *call) {
    int rank = call->sizes.rank;
    Dims index = {.rank = rank};
    for (int i = 0; rank && i < call_length(call, "source"); i++)
        index.at[call_dimension_at(call, "source", i, rank)] =
            call->index.at[call_dimension_at(call, "destination", i, rank)];
    uint32_t taken = call_dimension_set(call, "destination", rank);
    for (int i = 0, next = 0; i < rank; i++) {
        if (index.at[i])
            continue;
        while (taken >> next & 1)
            next++;
        call_require(call, next < rank, "it names a dimension twice");
        index.at[i] = call->index.at[next++];
    }
    return node_load(self_of_result_rank(call), &index);
}

// The element at `index`, which lies `distance` past a position that `self.item()` or the like gave.
static Expr *load_past_computed(const Call *call, const char *name, Dims index, int dimension,
                                Expr *distance) {
    Node *self = call_node(call, "self");
    Expr *size = self->sizes.at[dimension];
    Expr *start = shape_from_front(call_number(call, name, DTYPE_I64, 0), expr_cast(size, DTYPE_I64));
    Lookup lookup = {.index = index};
    lookup_set(&lookup, dimension, add(start, expr_cast(distance, DTYPE_I64)), size, false);
    return lookup_load(call, &lookup, self);
}

// The result's size already accounts for the end, and for a start beyond it.
static Expr *slice(Call *call) {
    Node *self = call_node_of_rank(call, "self", call->sizes.rank ? call->sizes.rank : 1, call->sizes.rank);
    int dimension = call_dimension(call, "dim", self->sizes.rank, 0);
    Dims index = call->index;
    Expr *distance = multiply(index.at[dimension], call_size(call, "step", 1));
    if (!call_is_integer(call, "start"))
        return load_past_computed(call, "start", index, dimension, distance);
    Expr *start = shape_from_front(call_size(call, "start", 0), self->sizes.at[dimension]);
    index.at[dimension] = add(maximum(start, like(start, 0)), distance);
    return node_load(self, &index);
}

static Expr *select_one(Call *call) {
    Node *self = call_node_of_rank(call, "self", call->sizes.rank + 1, call->sizes.rank + 1);
    int dimension = call_dimension(call, "dim", self->sizes.rank, 0);
    Expr *size = self->sizes.at[dimension], *zero = like(size, 0);
    if (!call_is_integer(call, "index"))
        return load_past_computed(call, "index", dims_insert(&call->index, dimension, zero), dimension, zero);
    Expr *position = shape_from_front(call_size(call, "index", 0), size);
    Dims index = dims_insert(&call->index, dimension, position);
    if (!((position->uses | size->uses) & USES_LATE_SYMBOL))
        return node_load(self, &index);
    // PyTorch could not check a position or a size that comes from data.
    Expr *inside = expr_within(position, size);
    return call_check(call, node_load_if(self, &index, inside), invert(inside), BRAZE_INDEX_OUT_OF_RANGE,
                      "index out of range");
}

// Also unbind, whose pieces lack the dimension. The variant is the default dimension, if there is such a one.
static void split(Call *call) {
    Node *self = call_node_of_rank(call, "self", 1, BRAZE_MAX_RANK);
    int dimension =
        call_dimension(call, "dim", self->sizes.rank, call->variant < self->sizes.rank ? call->variant : 0);
    Expr *start = expr_index(call->pool, 0);
    for (int i = 0; i < call->result_count; i++) {
        Dims sizes = call->results[i].sizes;
        if (sizes.rank != self->sizes.rank)
            sizes = shape_replace(&self->sizes, dimension, like(start, 1));
        // The pieces of tensor_split may overlap.
        if (i && call_has(call, "indices")) {
            start = shape_from_front(call_size_at(call, "indices", i - 1, 0), self->sizes.at[dimension]);
            start = maximum(start, like(start, 0));
        }
        Dims index = dims_axes(&sizes);
        index.at[dimension] = add(index.at[dimension], start);
        call_return(call, i, graph_map(call->graph, &sizes, node_load(self, &index)));
        start = add(start, sizes.at[dimension]);
    }
}

static void reshape_each(Call *call) {
    for (int i = 0; i < call->result_count; i++)
        call_return(call, i, call_node_in(call, "tensors", i));
}

static void broadcast_each(Call *call) {
    for (int i = 0; i < call->result_count; i++)
        call_return(call, i, shape_broadcast(call_node_in(call, "tensors", i), &call->sizes));
}

static void mesh(Call *call) {
    bool swaps = call->result_count > 1 && strcmp(call_string(call, "indexing", "ij"), "xy") == 0;
    call_require(call, call->result_count == call->sizes.rank, "it should give a result for each dimension");
    for (int i = 0; i < call->result_count; i++)
        call_return(call, i,
                    shape_spread(call_node_in(call, "tensors", i), &call->sizes, swaps && i < 2 ? 1 - i : i));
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

// The variant has a bit for each dimension that the operator's name implies.
static Expr *flip(Call *call) {
    uint32_t flipped = (uint32_t)call->variant | call_dimension_set(call, "dims", call->sizes.rank);
    Dims index = call->index;
    for (int i = 0; i < index.rank; i++)
        if (flipped >> i & 1)
            index.at[i] = subtract(plus(call->sizes.at[i], -1), index.at[i]);
    return node_load(self_of_result_rank(call), &index);
}

static Expr *rotate_quarters(Call *call) {
    int rank = call->sizes.rank, first = call_dimension_at(call, "dims", 0, rank);
    int second = call_length(call, "dims") ? call_dimension_at(call, "dims", 1, rank) : 1;
    call_require(call, rank >= 2, "it needs a plane");
    Dims index = call->index;
    Expr *extents[] = {call->sizes.at[first], call->sizes.at[second]};
    for (int64_t turn = 0; turn < (call_integer(call, "k", 1) & 3); turn++) {
        Expr *row = index.at[first];
        index.at[first] = index.at[second];
        index.at[second] = subtract(plus(extents[turn % 2], -1), row);
    }
    return node_load(self_of_result_rank(call), &index);
}

static void roll(Call *call) {
    Node *self = call_node(call, "self");
    self = call_length(call, "dims") ? shape_at_least(self, 1) : shape_flatten(self);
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

static Expr *repeat_each(Call *call) {
    Node *self = call_has(call, "dim") ? self_of_result_rank(call) : shape_flatten(call_node(call, "self"));
    call_require(call, call->sizes.rank == self->sizes.rank && self->sizes.rank,
                 "its result has an unexpected rank");
    int dimension = call_dimension(call, "dim", self->sizes.rank, 0);
    Dims index = call->index;
    index.at[dimension] = floor_divide(index.at[dimension], call_size(call, "repeats", 1));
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

#define VIEW .shares = SHARES_ALWAYS

const Lowering view_lowerings[] = {
    {"alias", .lower = reshape, VIEW},
    {"alias_copy", .lower = reshape},
    {"clone", .lower = reshape},
    {"detach", .lower = reshape, VIEW},
    {"detach_copy", .lower = reshape},
    {"requires_grad_", .lower = reshape, VIEW},
    {"resolve_conj", .lower = reshape, VIEW},
    {"resolve_neg", .lower = reshape, VIEW},
    {"conj", .lower = reshape, VIEW},
    {"real", .lower = reshape, VIEW},
    {"positive", .lower = reshape, VIEW},
    {"lift_fresh", .lower = reshape, VIEW},
    {"lift_fresh_copy", .lower = reshape},
    {"_to_copy", .lower = reshape},
    {"to.dtype,dtype_layout,device,other", .lower = reshape, .shares = SHARES_IF_UNCHANGED},
    {"type_as", .lower = reshape, .shares = SHARES_IF_UNCHANGED},
    {"contiguous", .lower = reshape, .shares = SHARES_IF_UNCHANGED},
    {"view", .lower = reshape, VIEW},
    {"view_as", .lower = reshape, VIEW},
    {"view_copy", .lower = reshape},
    {"_unsafe_view", .lower = reshape, VIEW},
    {"_reshape_alias", .lower = reshape, VIEW},
    {"reshape", .lower = reshape, .shares = SHARES_IF_VIEWABLE},
    {"reshape_as", .lower = reshape, .shares = SHARES_IF_VIEWABLE},
    {"flatten.using_ints", .lower = reshape, .shares = SHARES_IF_VIEWABLE},
    {"ravel", .lower = reshape, .shares = SHARES_IF_VIEWABLE},
    {"unflatten.int", .lower = reshape, VIEW},
    {"squeeze.default,dim,dims", .lower = reshape, VIEW},
    {"unsqueeze", .lower = reshape, VIEW},
    {"atleast_1d", .lower = reshape, VIEW},
    {"atleast_2d", .lower = reshape, VIEW},
    {"atleast_3d", .lower = reshape, VIEW},
    {"view.dtype", .element = reinterpret, VIEW},
    {"copy", .element = copy},
    {"expand", .element = broadcast, VIEW},
    {"expand_as", .element = broadcast, VIEW},
    {"broadcast_to", .element = broadcast, VIEW},
    {"broadcast_tensors", .lower = broadcast_each, .shares = SHARES_EACH},
    {"meshgrid.default,indexing", .lower = mesh, .shares = SHARES_EACH},
    {"t", .lower = transpose, VIEW},
    {"transpose.int,default", .lower = transpose, VIEW},
    {"swapdims", .lower = transpose, VIEW},
    {"swapaxes", .lower = swap_axes, VIEW},
    {"mT", .lower = matrix_transpose, VIEW},
    {"mH", .lower = matrix_transpose, VIEW},
    {"matrix_H", .lower = matrix_transpose, VIEW},
    {"adjoint", .lower = matrix_transpose, VIEW},
    {"numpy_T", .element = reverse_dimensions, VIEW},
    {"movedim.int,intlist", .element = move_dimensions, VIEW},
    {"moveaxis.int,intlist", .element = move_dimensions, VIEW},
    {"permute", .element = permute, VIEW},
    {"permute_copy", .element = permute},
    {"narrow.default,Tensor", .element = slice, VIEW},
    {"narrow_copy", .element = slice},
    {"slice.Tensor", .element = slice, VIEW},
    {"select.int", .element = select_one, VIEW},
    {"split.Tensor,sizes", .lower = split, VIEW},
    {"split_with_sizes", .lower = split, VIEW},
    {"chunk", .lower = split, VIEW},
    {"tensor_split.sections,indices", .lower = split, VIEW},
    {"unsafe_chunk", .lower = split, VIEW},
    {"unsafe_split.Tensor", .lower = split, VIEW},
    {"unsafe_split_with_sizes", .lower = split, VIEW},
    {"unbind.int", .lower = split, VIEW},
    {"unbind_copy.int", .lower = split},
    {"diagonal", .element = diagonal, VIEW},
    {"diagonal_copy", .element = diagonal},
    {"unfold", .element = unfold, VIEW},
    {"unfold_copy", .element = unfold},
    {"flip", .element = flip},
    {"roll", .lower = roll},
    {"repeat", .element = repeat},
    {"tile", .element = repeat},
    {"repeat_interleave.self_int", .element = repeat_each},
    {"pixel_shuffle", .element = pixel_shuffle},
    {"pixel_unshuffle", .element = pixel_unshuffle},
    {"channel_shuffle", .element = channel_shuffle},
    {"native_channel_shuffle", .element = channel_shuffle},
    {"hsplit.int,array", .lower = split, .variant = 1, VIEW},
    {"vsplit.int,array", .lower = split, VIEW},
    {"dsplit.int,array", .lower = split, .variant = 2, VIEW},
    {"flipud", .element = flip, .variant = 1 << 0},
    {"fliplr", .element = flip, .variant = 1 << 1},
    {"rot90", .element = rotate_quarters},
    {"conj_physical", .lower = reshape, VIEW},
    {"atleast_1d.Sequence", .lower = reshape_each, .shares = SHARES_EACH},
    {"atleast_2d.Sequence", .lower = reshape_each, .shares = SHARES_EACH},
    {"atleast_3d.Sequence", .lower = reshape_each, .shares = SHARES_EACH},
    {"expand_copy", .element = broadcast},
    {"select_copy.int", .element = select_one},
    {"slice_copy.Tensor", .element = slice},
    {"split_copy.Tensor", .lower = split},
    {"split_with_sizes_copy", .lower = split},
    {"squeeze_copy.default,dim,dims", .lower = reshape},
    {"unsqueeze_copy", .lower = reshape},
    {"t_copy", .lower = transpose},
    {"transpose_copy.int", .lower = transpose},
    {"view_copy.dtype", .element = reinterpret},
    {0},
};
