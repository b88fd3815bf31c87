// Reads at positions that come from data.
#include "aten/indexing.h"

#include "aten/late.h"
#include "aten/masks.h"
#include "aten/shapes.h"

static const char out_of_range[] = "index out of range";

void lookup_set(Lookup *lookup, int dimension, Expr *value, Expr *size, bool wraps) {
    value = expr_cast(value, DTYPE_I64);
    Expr *limit = expr_cast(size, DTYPE_I64);
    if (wraps)
        value = shape_from_front(value, limit);
    Expr *valid = both(at_most(like(value, 0), value), less(value, limit));
    lookup->valid = lookup->valid ? both(lookup->valid, valid) : valid;
    lookup->nonempty = lookup->nonempty ? both(lookup->nonempty, is_positive(size)) : is_positive(size);
    lookup->index.at[dimension] = expr_position(value, size);
}

Expr *lookup_load(const Call *call, const Lookup *lookup, Node *node) {
    Expr *element = node_load_if(node, &lookup->index, lookup->nonempty);
    return lookup->valid
               ? call_check(call, element, invert(lookup->valid), BRAZE_INDEX_OUT_OF_RANGE, out_of_range)
               : element;
}

Expr *lookup_guard(const Call *call, const Lookup *lookup) {
    return lookup->valid ? call_check(call, lookup->valid, invert(lookup->valid), BRAZE_INDEX_OUT_OF_RANGE,
                                      out_of_range)
                         : NULL;
}

// A mask is listed for each of the dimensions that it covers.
static void list_indices(const Call *call, int rank, Selection *selection) {
    for (int i = 0, dimension = 0; i < call_length(call, "indices"); i++) {
        Node *indices = call_node_at(call, "indices", i);
        int covered = is_mask(indices) ? indices->sizes.rank : 1;
        call_require(call, covered && dimension + covered <= rank, "its indices do not fit its dimensions");
        while (covered--)
            selection->indices[dimension++] = indices;
    }
}

// How many positions the masks must pick, as the result, the other indices or the values tell. NULL if
// nothing does. `after` dimensions follow the indices' shape.
static Expr *mask_length(const Call *call, const Dims *shape, int after) {
    if (!expr_is(shape->at[shape->rank - 1], 1) && call_has(call, "values"))
        return shape->at[shape->rank - 1];
    const Dims *sizes = call_has(call, "values") ? &call_node(call, "values")->sizes : &call->sizes;
    Expr *size = sizes->rank > after ? sizes->at[sizes->rank - 1 - after] : NULL;
    return size && expr_is(size, 1) && call_has(call, "values") ? NULL : size;
}

// Replaces each mask by the coordinates of the positions that it picks, and returns their number.
static Expr *replace_masks(const Call *call, Selection *selection, int rank, Expr *length) {
    for (int i = 0; i < rank; i++) {
        Node *mask = selection->indices[i];
        if (!is_mask(mask))
            continue;
        Expr *count = mask_count(call, mask);
        if (!length) {
            length = dims_product(call->pool, &mask->sizes);
            selection->count = count;
        }
        late_settle(call, selection->count ? selection->count : length, count);
        Node *positions = mask_positions(call, mask, length, 0);
        for (int j = 0; j < mask->sizes.rank; j++)
            selection->indices[i + j] = mask_coordinates(positions, &mask->sizes, j);
    }
    return length;
}

Selection selection_of(const Call *call) {
    const Dims *self = &call_node(call, "self")->sizes;
    const Dims one = {1, {expr_index(call->pool, 1)}};
    Selection selection = {.begin = -1};
    Dims shape = {0}, *others = &selection.sizes;
    bool has_mask = false;
    list_indices(call, self->rank, &selection);
    for (int i = 0; i < self->rank; i++) {
        Node *indices = selection.indices[i];
        if (!indices) {
            dims_push(others, self->at[i]);
            continue;
        }
        has_mask |= is_mask(indices);
        // The shape takes the place of adjacent indexed dimensions. For scattered ones it goes first.
        selection.begin = selection.begin < 0 || selection.begin == others->rank ? others->rank : 0;
        shape = shape_common(&shape, is_mask(indices) ? &one : &indices->sizes);
    }
    call_require(call, selection.begin >= 0, "it has no index tensor");
    if (has_mask)
        shape.at[shape.rank - 1] = replace_masks(call, &selection, self->rank,
                                                 mask_length(call, &shape, others->rank - selection.begin));
    for (int i = 0; i < shape.rank; i++)
        *others = dims_insert(others, selection.begin + i, shape.at[i]);
    selection.end = selection.begin + shape.rank;
    return selection;
}

Lookup selection_lookup(const Call *call, const Selection *selection, const Dims *index) {
    const Dims *self = &call_node(call, "self")->sizes;
    Dims shape = dims_slice(&selection->sizes, selection->begin, selection->end);
    Dims point = dims_slice(index, selection->begin, selection->end);
    Lookup lookup = {.index = {.rank = self->rank}};
    for (int i = 0, next = 0; i < self->rank; i++) {
        Node *indices = selection->indices[i];
        if (next == selection->begin)
            next = selection->end;
        if (indices)
            lookup_set(&lookup, i, shape_broadcast_load(indices, &shape, &point), self->at[i], true);
        else
            lookup.index.at[i] = index->at[next++];
    }
    return lookup;
}

static Expr *index_with_tensors(Call *call) {
    Selection selection = selection_of(call);
    call_require(call, selection.sizes.rank == call->sizes.rank, "its result has an unexpected rank");
    selection.sizes = call->sizes;
    Lookup lookup = selection_lookup(call, &selection, &call->index);
    return lookup_load(call, &lookup, call_node(call, "self"));
}

static Expr *embedding(Call *call) {
    Node *weight = call_node_of_rank(call, "weight", 2, 2);
    Node *indices = call_node_of_rank(call, "indices", call->sizes.rank - 1, call->sizes.rank - 1);
    Dims token = dims_slice(&call->index, 0, indices->sizes.rank);
    Lookup lookup = {.index = {2, {NULL, call->index.at[token.rank]}}};
    lookup_set(&lookup, 0, node_load(indices, &token), weight->sizes.at[0], false);
    return lookup_load(call, &lookup, weight);
}

// `self` along "dim" at the positions that `indices`, which has the result's sizes, holds.
static void gather_from(Call *call, Node *self, int dimension, Node *indices) {
    Lookup lookup = {.index = dims_axes(&indices->sizes)};
    lookup_set(&lookup, dimension, node_element(indices), self->sizes.at[dimension], false);
    call_return(call, 0, graph_map(call->graph, &indices->sizes, lookup_load(call, &lookup, self)));
}

static void gather(Call *call) {
    Node *self = shape_at_least(call_node(call, "self"), 1);
    gather_from(call, self, call_dimension(call, "dim", self->sizes.rank, 0),
                shape_at_least(call_node(call, "index"), 1));
}

static void index_select(Call *call) {
    Node *self = shape_at_least(call_node(call, "self"), 1);
    int dimension = call_dimension(call, "dim", self->sizes.rank, 0);
    gather_from(call, self, dimension, shape_spread(call_node(call, "index"), &self->sizes, dimension));
}

static void take_along(Call *call) {
    bool is_flat = !call_has(call, "dim");
    Node *self = is_flat ? shape_flatten(call_node(call, "self"))
                         : call_node_of_rank(call, "self", call->sizes.rank, call->sizes.rank);
    call_require(call, self->sizes.rank == call->sizes.rank && self->sizes.rank,
                 "its result has an unexpected rank");
    int dimension = call_dimension(call, "dim", self->sizes.rank, 0);
    Dims sizes = shape_replace(&call->sizes, dimension, self->sizes.at[dimension]);
    Node *indices = call_node(call, "indices");
    indices = is_flat ? shape_flatten(indices) : shape_broadcast(indices, &call->sizes);
    Lookup lookup = {.index = call->index};
    lookup_set(&lookup, dimension, node_element(indices), sizes.at[dimension], !is_flat);
    call_return_element(call, 0, lookup_load(call, &lookup, shape_broadcast(self, &sizes)));
}

static Expr *one_hot(Call *call) {
    int rank = call->sizes.rank - 1;
    Dims place = dims_slice(&call->index, 0, rank);
    Expr *class = expr_cast(node_load(call_node_of_rank(call, "self", rank, rank), &place), DTYPE_I64);
    return call_check(call, equal(class, expr_cast(call->index.at[rank], DTYPE_I64)),
                      invert(expr_within(class, expr_cast(call->sizes.at[rank], DTYPE_I64))),
                      BRAZE_ASSERTION_FAILED, "class values must be from 0 to below num_classes");
}

static Expr *take(Call *call) {
    Node *self = shape_flatten(call_node(call, "self"));
    Lookup lookup = {.index = {.rank = 1}};
    lookup_set(&lookup, 0, call_element(call, "index"), self->sizes.at[0], true);
    return lookup_load(call, &lookup, self);
}

// Where the mask is set, the source's elements in turn.
static void masked_scatter(Call *call) {
    Node *mask = shape_flatten(shape_broadcast(call_node(call, "mask"), &call->sizes));
    Node *self = shape_flatten(shape_broadcast(call_node(call, "self"), &call->sizes));
    Node *source = shape_flatten(call_node(call, "source"));
    Expr *is_set = expr_cast(node_element(mask), DTYPE_BOOL);
    Node *counts = graph_scan(call->graph, OP_ADD, &mask->sizes, 0, expr_cast(is_set, DTYPE_I64));
    Lookup lookup = {.index = {.rank = 1}};
    lookup_set(&lookup, 0, plus(node_element(counts), -1), source->sizes.at[0], false);
    lookup.valid = either(lookup.valid, invert(is_set));
    Expr *element = expr_select(is_set, lookup_load(call, &lookup, source), node_element(self));
    call_return(call, 0, graph_map(call->graph, &self->sizes, element));
}

const Lowering indexing_lowerings[] = {
    {"index.Tensor", .element = index_with_tensors},
    {"_unsafe_index.Tensor", .element = index_with_tensors},
    {"embedding", .element = embedding},
    {"gather", .lower = gather},
    {"index_select", .lower = index_select},
    {"take_along_dim", .lower = take_along},
    {"one_hot", .element = one_hot},
    {"take", .element = take},
    {"masked_scatter", .lower = masked_scatter},
    {0},
};
