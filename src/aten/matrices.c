// Matrices with a pattern, and products that sum over nothing.
#include "aten/call.h"
#include "aten/shapes.h"
#include "aten/sorting.h"

// The last dimension of `self` lies along a diagonal of the result.
static Expr *on_diagonal(const Call *call, Node *self, int first, int second, Expr *offset) {
    call_require(call, first != second && self->sizes.rank == call->sizes.rank - 1,
                 "its result has an unexpected rank");
    Expr *row = call->index.at[first], *column = call->index.at[second];
    Expr *zero = expr_integer(call->pool, self->dtype, 0), *is_on = equal(subtract(column, row), offset);
    if (dims_have_zero(&self->sizes))
        return zero;
    Dims index = {0};
    for (int i = 0; i < call->sizes.rank; i++)
        if (i != first && i != second)
            dims_push(&index, call->index.at[i]);
    dims_push(&index, minimum(row, column));
    return expr_select(is_on, node_load_if(self, &index, is_on), zero);
}

static Expr *embed_diagonal(Call *call) {
    int rank = call->sizes.rank;
    return on_diagonal(call, call_node(call, "self"), call_dimension(call, "dim1", rank, -2),
                       call_dimension(call, "dim2", rank, -1), call_size(call, "offset", 0));
}

static Expr *embed_flat(Call *call) {
    return on_diagonal(call, shape_flatten(call_node(call, "self")), 0, 1, call_size(call, "offset", 0));
}

// Makes a matrix of a vector, and a vector of a matrix.
static Expr *swap_diagonal(Call *call) {
    Expr *offset = call_size(call, "diagonal", 0);
    if (call->sizes.rank != 1)
        return on_diagonal(call, call_node_of_rank(call, "self", 1, 1), 0, 1, offset);
    Dims index = shape_diagonal(&call->index, 0, 1, offset);
    return node_load(call_node_of_rank(call, "self", 2, 2), &index);
}

static void trace(Call *call) {
    Node *self = call_node_of_rank(call, "self", 2, 2);
    Rows rows = rows_along(call->graph, &(Dims){1, {minimum(self->sizes.at[0], self->sizes.at[1])}}, 1);
    Expr *x = round_to(node_load(self, &(Dims){2, {rows.position, rows.position}}), call->dtype);
    call_return(call, 0, rows_node(&rows, rows_reduce(&rows, OP_ADD, x)));
}

static void block_diagonal(Call *call) {
    call_require(call, call->sizes.rank == 2, "it should give a matrix");
    Node *result = graph_zeros(call->graph, call->dtype, &call->sizes);
    Expr *corner[] = {expr_index(call->pool, 0), expr_index(call->pool, 0)};
    for (int i = 0; i < call_length(call, "tensors"); i++) {
        Node *block = shape_at_least(call_node_in(call, "tensors", i), 2);
        call_require(call, block->sizes.rank == 2, "a block is not a matrix");
        Loop loop = {block->sizes, 2, expr_cast(node_element(block), call->dtype), dims_axes(&block->sizes),
                     .overwrite = true};
        for (int side = 0; side < 2; side++) {
            loop.index.at[side] = add(loop.index.at[side], corner[side]);
            corner[side] = add(corner[side], block->sizes.at[side]);
        }
        result = graph_scatter(call->graph, result, &loop);
    }
    call_return(call, 0, result);
}

static Expr *vandermonde(Call *call) {
    call_require(call, call->sizes.rank == 2, "it should give a matrix");
    Expr *x = round_to(node_element(shape_spread(call_node(call, "x"), &call->sizes, 0)), call->dtype);
    Expr *column = call->index.at[1];
    Node *powers =
        graph_scan(call->graph, OP_MUL, &call->sizes, 1, expr_select(is_zero(column), like(x, 1), x));
    Dims reversed = shape_replace(&call->index, 1, subtract(plus(call->sizes.at[1], -1), column));
    return node_load(powers, call_flag(call, "increasing", false) ? &call->index : &reversed);
}

enum { LOWER, UPPER };

// Where the triangle's part of a row begins if it is the upper one, and ends if it is the lower.
static Expr *triangle_edge(const Call *call, Expr *row) {
    Expr *edge = add(row, expr_cast(plus(call_size(call, "offset", 0), call->variant == LOWER), DTYPE_I64));
    return clamp(edge, like(row, 0), expr_cast(call_size(call, "col", 0), DTYPE_I64));
}

// Each element finds its row among the running counts, and its column back from that row's end.
static Expr *triangle_indices(Call *call) {
    call_require(call, call->sizes.rank == 2, "it should give a matrix");
    Dims rows = {1, {call_size(call, "row", 0)}}, only = {0};
    Expr *columns = expr_cast(call_size(call, "col", 0), DTYPE_I64);
    Expr *edge = triangle_edge(call, expr_cast(expr_axis(0, rows.at[0]), DTYPE_I64));
    Node *ends =
        graph_scan(call->graph, OP_ADD, &rows, 0, call->variant == LOWER ? edge : subtract(columns, edge));
    Expr *number = expr_cast(call->index.at[1], DTYPE_I64), *row = search_row(ends, &only, number, true);
    Expr *end = call->variant == LOWER ? triangle_edge(call, row) : columns;
    return expr_select(is_zero(call->index.at[0]), row,
                       subtract(end, subtract(pick_from_row(ends, &only, row), number)));
}

static Expr *kronecker_product(Call *call) {
    int rank = call->sizes.rank;
    Node *left = shape_at_least(call_node_of_rank(call, "self", 0, rank), rank);
    Node *right = shape_at_least(call_node_of_rank(call, "other", 0, rank), rank);
    Dims block = call->index, within = call->index;
    for (int i = 0; i < rank; i++) {
        block.at[i] = floor_divide(block.at[i], right->sizes.at[i]);
        within.at[i] = modulo(within.at[i], right->sizes.at[i]);
    }
    return multiply(round_to(node_load(left, &block), call->dtype),
                    round_to(node_load(right, &within), call->dtype));
}

static Expr *component(const Call *call, const char *name, int dimension, int ahead) {
    Expr *position = plus(call->index.at[dimension], ahead);
    Dims index = shape_replace(&call->index, dimension, modulo(position, like(position, 3)));
    return round_to(shape_broadcast_load(call_node(call, name), &call->sizes, &index), call->dtype);
}

enum { LAST_DIMENSION, FIRST_OF_THREE };

static Expr *cross_product(Call *call) {
    const Dims *sizes = &call_node_of_rank(call, "self", 1, call->sizes.rank)->sizes;
    int absent = call->variant == FIRST_OF_THREE ? 0 : sizes->rank - 1;
    while (absent < sizes->rank - 1 && !expr_is(sizes->at[absent], 3))
        absent++;
    int dimension = call_dimension(call, "dim", call->sizes.rank, absent);
    call_require(call, expr_is(call->sizes.at[dimension], 3), "its vectors do not have three components");
    return subtract(multiply(component(call, "self", dimension, 1), component(call, "other", dimension, 2)),
                    multiply(component(call, "self", dimension, 2), component(call, "other", dimension, 1)));
}

static Expr *cartesian_product(Call *call) {
    int count = call_length(call, "tensors");
    call_require(call, count > 0 && call->sizes.rank == 1 + (count > 1), "its result has an unexpected rank");
    call->gives_view = count == 1;
    Expr *rest = call->index.at[0], *element = NULL;
    for (int i = count - 1; i >= 0; i--) {
        Node *vector = shape_flatten(call_node_in(call, "tensors", i));
        Expr *item = node_load(vector, &(Dims){1, {modulo(rest, vector->sizes.at[0])}});
        item = expr_cast(item, call->dtype);
        element = element ? expr_select(equal(call->index.at[1], like(rest, i)), item, element) : item;
        rest = floor_divide(rest, vector->sizes.at[0]);
    }
    return element;
}

const Lowering matrix_lowerings[] = {
    {"diag_embed", .element = embed_diagonal},
    {"diagflat", .element = embed_flat},
    {"diag", .element = swap_diagonal},
    {"trace", .lower = trace},
    {"block_diag", .lower = block_diagonal},
    {"vander", .element = vandermonde},
    {"tril_indices", .element = triangle_indices, .variant = LOWER},
    {"triu_indices", .element = triangle_indices, .variant = UPPER},
    {"kron", .element = kronecker_product},
    {"cross", .element = cross_product, .variant = FIRST_OF_THREE},
    {"linalg_cross", .element = cross_product, .variant = LAST_DIMENSION},
    {"cartesian_prod", .element = cartesian_product},
    {0},
};
