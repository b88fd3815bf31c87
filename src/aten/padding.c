// Operators that put tensors beside each other or beside a border.
#include "aten/call.h"
#include "aten/shapes.h"

#include <string.h>

// A choice among more pieces than this costs more than writing each into place.
enum { MAX_SELECTED_PIECES = 3 };

static Node *select_pieces(const Call *call, const NodeList *pieces, int dimension) {
    Expr *position = call->index.at[dimension], *start = like(position, 0), *result = NULL;
    for (int i = 0; i < pieces->count; i++) {
        Node *piece = pieces->items[i];
        Expr *end = add(start, piece->sizes.at[dimension]), *reached = at_most(start, position);
        Expr *inside = i == pieces->count - 1 ? reached : both(reached, less(position, end));
        Dims index = shape_replace(&call->index, dimension, subtract(position, start));
        Expr *element = expr_cast(node_load_if(piece, &index, inside), call->dtype);
        result = result ? expr_select(reached, element, result) : element;
        start = end;
    }
    return graph_map(call->graph, &call->sizes, result);
}

static Node *scatter_pieces(const Call *call, const NodeList *pieces, int dimension) {
    Node *result = graph_empty(call->graph, call->dtype, &call->sizes);
    Expr *start = expr_index(call->pool, 0);
    FOR_EACH (piece, *pieces) {
        Loop loop = {
            .domain = (*piece)->sizes,
            .parallel = call->sizes.rank,
            .body = expr_cast(node_element(*piece), call->dtype),
            .index = dims_axes(&(*piece)->sizes),
            .overwrite = true,
        };
        loop.index.at[dimension] = add(loop.index.at[dimension], start);
        result = graph_scatter(call->graph, result, &loop);
        start = add(start, loop.domain.at[dimension]);
    }
    return result;
}

// Also stack, whose pieces lack the dimension. The variant is the default dimension, if there is such a one.
static void concatenate(Call *call) {
    int dimension =
        call_dimension(call, "dim", call->sizes.rank, call->variant < call->sizes.rank ? call->variant : 0);
    NodeList pieces = {0};
    for (int i = 0; i < call_length(call, "tensors"); i++) {
        Node *piece = call_node_at(call, "tensors", i);
        if (!piece || dims_have_zero(&piece->sizes))
            continue;
        if (piece->sizes.rank < call->sizes.rank) {
            Dims sizes = shape_replace(&call->sizes, dimension, expr_index(call->pool, 1));
            piece = shape_reshape(piece, &sizes);
        }
        PUSH(call->graph->arena, pieces, piece);
    }
    call_require(call, pieces.count > 0 && call->sizes.rank > 0, "it has nothing to join");
    call_return(
        call, 0,
        (pieces.count <= MAX_SELECTED_PIECES ? select_pieces : scatter_pieces)(call, &pieces, dimension));
}

// Stacks tensors that differ in length.
static void pad_sequences(Call *call) {
    int batch = !call_flag(call, "batch_first", false), rank = call->sizes.rank;
    bool pads_left = strcmp(call_string(call, "padding_side", "right"), "left") == 0;
    Node *result = graph_map(call->graph, &call->sizes, call_number(call, "padding_value", call->dtype, 0));
    for (int i = 0; i < call_length(call, "sequences"); i++) {
        Node *piece = call_node_in(call, "sequences", i);
        call_require(call, rank > 1 && piece->sizes.rank == rank - 1, "a tensor has an unexpected rank");
        Dims index = dims_axes(&piece->sizes);
        if (pads_left)
            index.at[0] = add(index.at[0], subtract(call->sizes.at[!batch], piece->sizes.at[0]));
        Loop loop = {piece->sizes, rank - 1, expr_cast(node_element(piece), call->dtype),
                     dims_insert(&index, batch, expr_index(call->pool, i)), .overwrite = true};
        result = graph_scatter(call->graph, result, &loop);
    }
    call_return(call, 0, result);
}

// The list holds a pair for each of the last dimensions, the very last first.
static Expr *margin(const Call *call, const char *name, int dimension, bool after) {
    int position = 2 * (call->sizes.rank - 1 - dimension) + after;
    return position < call_length(call, name) ? call_size_at(call, name, position, 0)
                                              : expr_index(call->pool, 0);
}

static void pad_with_constant(Call *call) {
    Node *self = call_node_of_rank(call, "self", call->sizes.rank, call->sizes.rank);
    Expr *value = call_number(call, "value", call->dtype, 0), *inside = expr_bool(call->pool, true);
    Dims index = call->index, *padding = NEW(call->graph->arena, Dims);
    bool only_adds_zeros = value == like(value, 0);
    for (int i = 0; i < index.rank; i++) {
        Expr *before = margin(call, "pad", i, false), *after = margin(call, "pad", i, true);
        dims_push(padding, before);
        only_adds_zeros &= before->low >= 0 && after->low >= 0;
        index.at[i] = subtract(index.at[i], before);
        if (!expr_is(before, 0) || !expr_is(after, 0))
            inside = both(inside, expr_within(index.at[i], self->sizes.at[i]));
    }
    if (dims_have_zero(&self->sizes))
        inside = expr_bool(call->pool, false);
    call_return_element(call, 0, expr_select(inside, node_load_if(self, &index, inside), value));
    if (only_adds_zeros) {
        call->results->unpadded = self;
        call->results->padding = padding;
    }
}

enum { REPLICATE, REFLECT, WRAP };

static Expr *edge_element(const Call *call, const char *name, int mode) {
    Node *self = call_node_of_rank(call, "self", call->sizes.rank, call->sizes.rank);
    Dims index = call->index;
    for (int i = index.rank - 1; i >= 0 && i >= index.rank - call_length(call, name) / 2; i--) {
        Expr *before = margin(call, name, i, false), *position = subtract(index.at[i], before);
        Expr *last = plus(self->sizes.at[i], -1);
        call_require(call, mode != WRAP || (before->low >= 0 && margin(call, name, i, true)->low >= 0),
                     "it both crops and wraps around");
        if (mode == REFLECT)
            index.at[i] = minimum(magnitude(position), subtract(times(last, 2), position));
        else
            index.at[i] =
                mode == WRAP ? modulo(position, self->sizes.at[i]) : clamp(position, like(last, 0), last);
    }
    return node_load(self, &index);
}

static Expr *pad_from_edges(Call *call) {
    return edge_element(call, "padding", call->variant);
}

static void pad(Call *call) {
    static const char *const modes[] = {
        [REPLICATE] = "replicate", [REFLECT] = "reflect", [WRAP] = "circular"};
    for (int mode = 0; mode < COUNT_OF(modes); mode++)
        if (strcmp(call_string(call, "mode", "constant"), modes[mode]) == 0) {
            call_return_element(call, 0, edge_element(call, "pad", mode));
            return;
        }
    pad_with_constant(call);
}

// The differences between neighbours, "n" times over, in "self" between "prepend" and "append".
static void differences(Call *call) {
    enum { MAX_ORDER = 64 };
    static const char *const names[] = {"prepend", "self", "append"};
    int64_t order = call_integer(call, "n", 1);
    call_require(call, order > 0 && order <= MAX_ORDER && call->sizes.rank, "its order is zero or very high");
    int dimension = call_dimension(call, "dim", call->sizes.rank, -1);
    NodeList pieces = {0};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (call_has(call, names[i]) && !dims_have_zero(&call_node(call, names[i])->sizes))
            PUSH(call->graph->arena, pieces,
                 call_node_of_rank(call, names[i], call->sizes.rank, call->sizes.rank));
    call_require(call, pieces.count > 0, "it has nothing to join");
    Dims joined = shape_replace(&call->sizes, dimension, plus(call->sizes.at[dimension], (double)order));
    Call whole = call_with_sizes(call, &joined);
    Node *node = select_pieces(&whole, &pieces, dimension);
    while (order--) {
        Dims sizes = shape_replace(&call->sizes, dimension, plus(call->sizes.at[dimension], (double)order));
        Dims index = dims_axes(&sizes), next = shape_replace(&index, dimension, plus(index.at[dimension], 1));
        Expr *step = expr_binary(call->dtype == DTYPE_BOOL ? OP_XOR : OP_SUB, widen(node_load(node, &next)),
                                 widen(node_load(node, &index)));
        node = graph_map(call->graph, &sizes, expr_cast(step, call->dtype));
    }
    call_return(call, 0, node);
}

// [batch..., channels, height, width] to [batch..., channels * taps, windows].
static void image_to_columns(Call *call) {
    Node *self = call_node_of_rank(call, "self", 3, 4);
    int height = self->sizes.rank - 2;
    Dims sizes = dims_slice(&self->sizes, 0, height);
    for (int i = 0; i < 2; i++)
        dims_push(&sizes, call_size_at(call, "kernel_size", i, 1));
    Dims index = dims_axes(&sizes);
    Expr *inside = expr_bool(call->pool, true);
    for (int i = 0; i < 2; i++) {
        Expr *stride = call_size_at(call, "stride", i, 1), *dilation = call_size_at(call, "dilation", i, 1);
        Expr *padding = call_size_at(call, "padding", i, 0), *size = self->sizes.at[height + i];
        Expr *starts =
            subtract(add(size, times(padding, 2)), multiply(dilation, plus(sizes.at[height + i], -1)));
        Expr *windows = expr_ceil_div(starts, stride), *window = expr_axis(sizes.rank, windows);
        dims_push(&sizes, windows);
        Expr *position =
            subtract(add(multiply(window, stride), multiply(index.at[height + i], dilation)), padding);
        index.at[height + i] = position;
        if (!expr_is(padding, 0))
            inside = both(inside, expr_within(position, size));
    }
    Expr *element = node_load_if(self, &index, inside);
    call_return(call, 0, graph_map(call->graph, &sizes, expr_select(inside, element, like(element, 0))));
}

const Lowering padding_lowerings[] = {
    {"cat", .lower = concatenate},
    {"concat", .lower = concatenate},
    {"concatenate", .lower = concatenate},
    {"stack", .lower = concatenate},
    {"vstack", .lower = concatenate},
    {"hstack", .lower = concatenate, .variant = 1},
    {"row_stack", .lower = concatenate},
    {"column_stack", .lower = concatenate, .variant = 1},
    {"dstack", .lower = concatenate, .variant = 2},
    {"pad_sequence", .lower = pad_sequences},
    {"diff", .lower = differences},
    {"pad", .lower = pad},
    {"constant_pad_nd", .lower = pad_with_constant},
    {"reflection_pad1d", .element = pad_from_edges, .variant = REFLECT},
    {"reflection_pad2d", .element = pad_from_edges, .variant = REFLECT},
    {"reflection_pad3d", .element = pad_from_edges, .variant = REFLECT},
    {"replication_pad1d", .element = pad_from_edges, .variant = REPLICATE},
    {"replication_pad2d", .element = pad_from_edges, .variant = REPLICATE},
    {"replication_pad3d", .element = pad_from_edges, .variant = REPLICATE},
    {"im2col", .lower = image_to_columns},
    {0},
};
