#include "aten/convolution.h"

#include "aten/shapes.h"

#include <string.h>

enum { GENERAL, TRANSPOSED, NAMED_PADDING };

// Unused leading spatial dimensions get size 1.
static Dims with_three_spatial(ExprPool *pool, const Dims *sizes) {
    Dims result = *sizes;
    while (result.rank < 5)
        result = dims_insert(&result, 2, expr_index(pool, 1));
    return result;
}

Node *convolution_image(Node *image) {
    Dims sizes = with_three_spatial(image->graph->pool, &image->sizes);
    return shape_reshape(image, &sizes);
}

Node *convolution_weights(const Call *call, Node *weight, bool transposed) {
    Expr *groups = call_size(call, "groups", 1);
    Dims sizes = with_three_spatial(call->pool, &weight->sizes);
    sizes = dims_insert(&sizes, 0, groups);
    sizes.at[1] = sizes.at[1] == groups ? like(groups, 1) : floor_divide(sizes.at[1], groups);
    weight = shape_reshape(weight, &sizes);
    return transposed ? shape_transpose(weight, 1, 2) : weight;
}

// Zeros that an earlier call put around the image can be the convolution's own padding.
static bool has_absorbable_padding(const Tensor *input, int spatial) {
    if (!input->unpadded || dims_have_zero(&input->unpadded->sizes))
        return false;
    for (int i = 0; i < input->sizes.rank; i++)
        if (i < input->sizes.rank - spatial ? input->sizes.at[i] != input->unpadded->sizes.at[i]
                                            : input->padding->at[i]->op != OP_CONSTANT)
            return false;
    return true;
}

// "same" puts the odd one after the image.
static int64_t padding_before(const Call *call, const Node *weight, int dimension) {
    if (call->variant != NAMED_PADDING)
        return call_integer_at(call, "padding", dimension, 0);
    if (strcmp(call_string(call, "padding", "valid"), "same") != 0)
        return 0;
    Expr *reach =
        multiply(call_size_at(call, "dilation", dimension, 1), plus(weight->sizes.at[2 + dimension], -1));
    call_require(call, reach->op == OP_CONSTANT, "its padding is not known until the program runs");
    return reach->integer / 2;
}

Window convolution_window(const Call *call, const Node *weight) {
    Window window = {.stride = {1, 1, 1},
                     .dilation = {1, 1, 1},
                     .transposed = call_flag(call, "transposed", call->variant == TRANSPOSED)};
    for (int i = 0, place = 5 - weight->sizes.rank; place < 3; i++, place++) {
        window.stride[place] = call_integer_at(call, "stride", i, 1);
        window.dilation[place] = call_integer_at(call, "dilation", i, 1);
        window.padding[place] = padding_before(call, weight, i);
    }
    return window;
}

// [images, channels, d, h, w]. A single image may lack the first.
static Dims as_images(ExprPool *pool, const Dims *sizes, int spatial) {
    Dims batched = sizes->rank == spatial + 2 ? *sizes : dims_insert(sizes, 0, expr_index(pool, 1));
    return with_three_spatial(pool, &batched);
}

// The routine takes only floats, so this is a plain reduction over a group's inputs and the taps.
static Node *integer_convolution(Node *image, Node *weights, const Window *window, const Dims *sizes) {
    Dims domain = *sizes;
    for (int i = 2; i < 6; i++)
        dims_push(&domain, weights->sizes.at[i]);
    Dims axes = dims_axes(&domain), pixel = dims_slice(&axes, 0, 5), tap = dims_slice(&axes, 3, 9);
    tap.at[0] = floor_divide(axes.at[1], weights->sizes.at[1]);
    tap.at[1] = modulo(axes.at[1], weights->sizes.at[1]);
    pixel.at[1] = add(multiply(tap.at[0], weights->sizes.at[2]), tap.at[2]);
    Expr *inside = expr_bool(image->graph->pool, true);
    for (int i = 0; i < 3; i++) {
        Expr *stride = expr_index(image->graph->pool, window->stride[i]), *own = axes.at[2 + i];
        Expr *offset = plus(times(tap.at[3 + i], (double)window->dilation[i]), -(double)window->padding[i]);
        if (window->transposed)
            inside = both(inside, is_zero(modulo(subtract(own, offset), stride)));
        pixel.at[2 + i] = window->transposed ? floor_divide(subtract(own, offset), stride)
                                             : add(multiply(own, stride), offset);
        inside = both(inside, expr_within(pixel.at[2 + i], image->sizes.at[2 + i]));
    }
    Expr *term = multiply(node_load_if(image, &pixel, inside), node_load(weights, &tap));
    return graph_reduce(image->graph, OP_ADD, &domain, 5, expr_select(inside, term, like(term, 0)));
}

static Expr *convolution(Call *call) {
    const Tensor *input = call_tensor(call, "input");
    Node *weight = call_node_of_rank(call, "weight", 3, 5);
    int rank = call->sizes.rank, spatial = weight->sizes.rank - 2, first = rank - spatial;
    call_require(call, (first == 1 || first == 2) && input->sizes.rank == rank, "it is not 1-d, 2-d or 3-d");
    call_require(call, call->dtype != DTYPE_BOOL && input->dtype == weight->dtype,
                 "its operands are not numbers of one dtype");
    Window window = convolution_window(call, weight);
    bool absorbs = !window.transposed && has_absorbable_padding(input, spatial);
    for (int i = 0; absorbs && i < spatial; i++)
        window.padding[3 - spatial + i] += input->padding->at[first + i]->integer;
    Node *image = absorbs ? input->unpadded : input->node;
    Dims image_sizes = as_images(call->pool, &image->sizes, spatial),
         sizes = as_images(call->pool, &call->sizes, spatial);
    image = shape_reshape(image, &image_sizes);
    weight = convolution_weights(call, weight, window.transposed);
    Node *sums = dtype_is_float(weight->dtype)
                     ? graph_convolution(call->graph, image, weight, &window, &sizes)
                     : integer_convolution(image, weight, &window, &sizes);
    Expr *result = node_element(shape_reshape(sums, &call->sizes));
    if (!call_has(call, "bias"))
        return result;
    Dims channel = {1, {call->index.at[first - 1]}};
    return add(result, expr_cast(node_load(call_node_of_rank(call, "bias", 1, 1), &channel), call->math));
}

const Lowering convolution_lowerings[] = {
    {"convolution", .element = convolution},
    {"_convolution", .element = convolution},
    {"conv1d", .element = convolution},
    {"conv2d", .element = convolution},
    {"conv3d", .element = convolution},
    {"conv1d.padding", .element = convolution, .variant = NAMED_PADDING},
    {"conv2d.padding", .element = convolution, .variant = NAMED_PADDING},
    {"conv3d.padding", .element = convolution, .variant = NAMED_PADDING},
    {"conv_transpose1d", .element = convolution, .variant = TRANSPOSED},
    {"conv_transpose2d.input", .element = convolution, .variant = TRANSPOSED},
    {"conv_transpose3d.input", .element = convolution, .variant = TRANSPOSED},
    {0},
};
