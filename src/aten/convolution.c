#include "aten/call.h"
#include "aten/shapes.h"

// Unused leading spatial dimensions get size 1.
static Dims with_three_spatial(ExprPool *pool, const Dims *sizes) {
    Dims result = *sizes;
    while (result.rank < 5)
        result = shape_insert(&result, 2, expr_index(pool, 1));
    return result;
}

// Eager's are [outputs, group inputs, taps...], or [inputs, group outputs, taps...] when transposed.
static Node *grouped_weights(const Call *call, Node *weight, bool transposed) {
    Expr *groups = call_size(call, "groups", 1);
    Dims sizes = with_three_spatial(call->pool, &weight->sizes);
    sizes = shape_insert(&sizes, 0, groups);
    sizes.at[1] = floor_divide(sizes.at[1], groups);
    weight = shape_reshape(weight, &sizes);
    return transposed ? shape_transpose(weight, 1, 2) : weight;
}

// Zeros that an earlier call put around the image can be the convolution's own padding.
static bool has_absorbable_padding(const Tensor *input) {
    if (!input->unpadded || shape_is_empty(&input->unpadded->sizes))
        return false;
    for (int i = 0; i < input->sizes.rank; i++)
        if (i < 2 ? input->sizes.at[i] != input->unpadded->sizes.at[i]
                  : input->padding->at[i]->op != OP_CONSTANT)
            return false;
    return true;
}

static Expr *convolution(Call *call) {
    int rank = call->sizes.rank, spatial = rank - 2;
    const Tensor *input = call_tensor(call, "input");
    Node *weight = call_node_of_rank(call, "weight", rank, rank);
    call_require(call, spatial >= 1 && spatial <= 3 && input->sizes.rank == rank,
                 "it is not 1-d, 2-d or 3-d");
    call_require(call, dtype_is_float(call->dtype) && input->dtype == weight->dtype,
                 "its operands are not floats of one dtype");
    Window window = {
        .stride = {1, 1, 1}, .dilation = {1, 1, 1}, .transposed = call_flag(call, "transposed", false)};
    bool absorbs = !window.transposed && has_absorbable_padding(input);
    for (int i = 0; i < spatial; i++) {
        int place = 3 - spatial + i;
        window.stride[place] = call_integer_at(call, "stride", i, 1);
        window.dilation[place] = call_integer_at(call, "dilation", i, 1);
        window.padding[place] =
            call_integer_at(call, "padding", i, 0) + (absorbs ? input->padding->at[2 + i]->integer : 0);
    }
    Node *image = absorbs ? input->unpadded : input->node;
    Dims image_sizes = with_three_spatial(call->pool, &image->sizes),
         sizes = with_three_spatial(call->pool, &call->sizes);
    Node *sums = graph_convolution(call->graph, shape_reshape(image, &image_sizes),
                                   grouped_weights(call, weight, window.transposed), &window, &sizes);
    Expr *result = shape_element(shape_reshape(sums, &call->sizes));
    if (!call_has(call, "bias"))
        return result;
    return add(result,
               expr_cast(node_load(call_node_of_rank(call, "bias", 1, 1), &(Dims){1, {call->index.at[1]}}),
                         call->math));
}

const Lowering convolution_lowerings[] = {
    {"convolution", .element = convolution},
    {"_convolution", .element = convolution},
    {0},
};
