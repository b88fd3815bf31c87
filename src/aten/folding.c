// The transposes of padding and of im2col: each pixel sums the places that it was copied to.
#include "aten/call.h"
#include "aten/shapes.h"

static Expr *element_or_zero(Node *node, const Dims *index, Expr *exists) {
    Expr *element = widen(node_load_if(node, index, exists));
    return expr_select(exists, element, like(element, 0));
}

// The same at a position along one dimension, which may be out of range.
static Expr *element_along(Node *node, const Dims *index, int dimension, Expr *position, Expr *counts) {
    Dims moved = shape_replace(index, dimension, position);
    return element_or_zero(node, &moved, both(counts, expr_within(position, node->sizes.at[dimension])));
}

// The sum of `count` elements from `start` on, at `index` in the other dimensions.
static Expr *border_sum(Node *node, const Dims *index, int dimension, Expr *start, Expr *count) {
    Dims sizes = shape_replace(&node->sizes, dimension, maximum(count, like(count, 0)));
    Rows rows = rows_along(node->graph, &sizes, 1U << dimension);
    Expr *term = element_along(node, &rows.index, dimension, add(start, rows.index.at[dimension]),
                               expr_bool(start->pool, true));
    Dims row = shape_remove(index, dimension);
    return node_load(rows_node(&rows, rows_reduce(&rows, OP_ADD, term)), &row);
}

enum { REPLICATE, REFLECT };

static Node *fold_borders(const Call *call, Node *gradient, int dimension, Expr *before) {
    Dims sizes = shape_replace(&gradient->sizes, dimension, call->sizes.at[dimension]),
         index = dims_axes(&sizes);
    Expr *pixel = index.at[dimension], *last = plus(sizes.at[dimension], -1),
         *end = add(before, sizes.at[dimension]);
    Expr *sum = element_along(gradient, &index, dimension, add(before, pixel), expr_bool(call->pool, true));
    if (call->variant == REFLECT) {
        Expr *mirrored = add(before, subtract(times(last, 2), pixel));
        sum =
            add(sum, element_along(gradient, &index, dimension, subtract(before, pixel), is_positive(pixel)));
        sum = add(sum, element_along(gradient, &index, dimension, mirrored, less(pixel, last)));
    } else {
        Expr *head = border_sum(gradient, &index, dimension, like(before, 0), before);
        Expr *tail =
            border_sum(gradient, &index, dimension, end, subtract(gradient->sizes.at[dimension], end));
        sum = add(sum, expr_select(is_zero(pixel), head, like(sum, 0)));
        sum = add(sum, expr_select(equal(pixel, last), tail, like(sum, 0)));
    }
    return graph_map(call->graph, &sizes, sum);
}

static void edge_padding_backward(Call *call) {
    int rank = call->sizes.rank, padded = call_length(call, "padding") / 2;
    Node *gradient = call_node_of_rank(call, "grad_output", rank, rank);
    call_require(call, padded <= rank, "it has too few dimensions");
    for (int i = 0; i < padded; i++)
        gradient = fold_borders(call, gradient, rank - 1 - i, call_size_at(call, "padding", 2 * i, 0));
    call_return(call, 0, gradient);
}

// [batch..., channels * taps, windows] to [batch..., channels, height, width].
static Expr *columns_to_image(Call *call) {
    int rank = call->sizes.rank, height = rank - 2;
    call_require(call, rank == 3 || rank == 4, "it should give images");
    // The columns are seen as [batch..., channels, taps down, taps across, windows down, windows across].
    Dims sizes = call->sizes, index = call->index, domain = call->sizes;
    Expr *inside = expr_bool(call->pool, true);
    for (int i = 0; i < 2; i++) {
        Expr *stride = call_size_at(call, "stride", i, 1), *dilation = call_size_at(call, "dilation", i, 1);
        Expr *padding = call_size_at(call, "padding", i, 0), *taps = call_size_at(call, "kernel_size", i, 1);
        Expr *reach = multiply(dilation, plus(taps, -1)), *pixel = add(call->index.at[height + i], padding);
        Expr *windows =
            expr_ceil_div(subtract(add(call->sizes.at[height + i], times(padding, 2)), reach), stride);
        dims_push(&domain, plus(floor_divide(reach, stride), 1));
        Expr *back = expr_axis(rank + i, domain.at[rank + i]);
        Expr *window = subtract(floor_divide(pixel, stride), back);
        Expr *offset = add(modulo(pixel, stride), multiply(back, stride));
        inside = both(both(inside, expr_within(window, windows)),
                      both(at_most(offset, reach), is_zero(modulo(offset, dilation))));
        sizes.at[height + i] = taps;
        index.at[height + i] = floor_divide(offset, dilation);
        dims_push(&sizes, windows);
        dims_push(&index, window);
    }
    Expr *term = element_or_zero(shape_reshape(call_node(call, "self"), &sizes), &index, inside);
    return node_element(graph_reduce(call->graph, OP_ADD, &domain, rank, term));
}

const Lowering folding_lowerings[] = {
    {"reflection_pad1d_backward", .lower = edge_padding_backward, .variant = REFLECT},
    {"reflection_pad2d_backward", .lower = edge_padding_backward, .variant = REFLECT},
    {"reflection_pad3d_backward", .lower = edge_padding_backward, .variant = REFLECT},
    {"replication_pad1d_backward", .lower = edge_padding_backward, .variant = REPLICATE},
    {"replication_pad2d_backward", .lower = edge_padding_backward, .variant = REPLICATE},
    {"replication_pad3d_backward", .lower = edge_padding_backward, .variant = REPLICATE},
    {"col2im", .element = columns_to_image},
    {0},
};
