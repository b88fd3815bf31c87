// The operators that resize images, and their gradients.
#include "aten/filters.h"
#include "aten/shapes.h"

// Values for each result pixel are kept in small nodes of their own.
static Expr *tabulate(const Resize *resize, Expr *value) {
    Node *table = graph_map(resize->call->graph, &(Dims){1, {resize->to}}, value);
    return node_load(table, &(Dims){1, {resize->call->index.at[resize->dimension]}});
}

static Taps tabulated_taps(const Resize *resize) {
    Taps taps = resize_taps(resize);
    for (int i = 0; i < taps.count; i++) {
        taps.position[i] = expr_position(tabulate(resize, taps.position[i]), resize->from);
        taps.weight[i] = taps.weight[i] ? tabulate(resize, taps.weight[i]) : NULL;
    }
    return taps;
}

// How often each pixel is repeated, or NULL. Only for a power of two is it certain that floats are exact.
static Expr *exact_repeats(const Resize *resize) {
    for (int repeats = 1; repeats <= 32; repeats *= 2)
        if (resize_repeats(resize, repeats))
            return like(resize->to, repeats);
    return NULL;
}

static Expr *resize_nearest(Call *call) {
    Node *image = resize_operand(call)->node;
    Dims index = call->index;
    for (int i = 2; i < index.rank; i++) {
        Resize resize = resize_of(call, i);
        Expr *repeats = exact_repeats(&resize);
        index.at[i] = repeats ? floor_divide(index.at[i], repeats) : tabulated_taps(&resize).position[0];
    }
    return node_load(image, &index);
}

// One dimension at a time, from the last.
static void resize_by_filters(Call *call) {
    bool is_float = dtype_is_float(call->dtype);
    call_require(call,
                 is_float || (call->dtype == DTYPE_U8 && call->variant != AREA && !call->operation->on_gpu),
                 "it interpolates integers");
    Node *image = resize_operand(call)->node;
    for (int i = call->sizes.rank - 1; i >= 2; i--) {
        Resize resize = resize_of(call, i);
        if (!proven(resize_is_copied(&resize)) || call->variant == AREA)
            image = is_float ? filter_floats(&resize, image) : filter_bytes(&resize, image);
    }
    call_return(call, 0, image);
}

static void resize_smoothly(Call *call) {
    if (!dtype_is_float(call->dtype)) {
        resize_by_filters(call);
        return;
    }
    Node *image = resize_operand(call)->node;
    Taps taps[3];
    for (int i = 2; i < image->sizes.rank; i++) {
        Resize resize = resize_of(call, i);
        taps[i - 2] = tabulated_taps(&resize);
    }
    call_return_element(call, 0, taps_blend(image, taps, &call->index));
}

static Node *sum_of_repeats(const Resize *resize, Node *gradient, Expr *repeats) {
    Dims sizes = dims_insert(&gradient->sizes, resize->dimension, resize->from);
    sizes.at[resize->dimension + 1] = repeats;
    return shape_sum(shape_reshape(gradient, &sizes), 2U << resize->dimension);
}

// The first result pixel whose gradient eager's GPU kernel gives to a source pixel. It works that out by a
// formula of its own, which is not always the inverse of the forward pass.
static Expr *first_claimed(const Resize *resize, Expr *pixel) {
    Expr *scale = divide(expr_cast(resize->to, DTYPE_F32), expr_cast(resize->from, DTYPE_F32));
    if (resize->factor)
        scale = expr_select(is_positive(resize->factor), expr_cast(resize->factor, DTYPE_F32), scale);
    Expr *start = expr_fma(expr_cast(pixel, DTYPE_F32), scale,
                           like(scale, resize->interpolation == NEAREST_EXACT ? -0.5 : 0));
    start = expr_cast(expr_unary(OP_CEIL, start), DTYPE_I64);
    if (resize->call->sizes.rank == 4)
        start = expr_select(resize_is_copied(resize), expr_cast(pixel, DTYPE_I64), start);
    return minimum(start, expr_cast(resize->to, DTYPE_I64));
}

static Node *sum_of_claimed(const Resize *resize, Node *gradient) {
    int rank = gradient->sizes.rank;
    Dims domain = shape_replace(&gradient->sizes, resize->dimension, resize->from),
         index = dims_axes(&domain);
    // The factor is below (to + 1) / from, and rounding may add one.
    dims_push(&domain, plus(floor_divide(resize->to, resize->from), 2));
    Expr *pixel = index.at[resize->dimension];
    Expr *claimed = add(first_claimed(resize, pixel), expr_cast(expr_axis(rank, domain.at[rank]), DTYPE_I64));
    index.at[resize->dimension] = expr_position(claimed, resize->to);
    Expr *term = widen(node_load(gradient, &index));
    return graph_reduce(
        gradient->graph, OP_ADD, &domain, rank,
        expr_select(less(claimed, first_claimed(resize, plus(pixel, 1))), term, like(term, 0)));
}

static void resize_backward(Call *call) {
    call_require(call, dtype_is_float(call->dtype), "its gradient is not a float");
    Node *gradient = resize_operand(call)->node;
    for (int i = 2; i < call->sizes.rank; i++) {
        Resize resize = resize_of(call, i);
        bool is_nearest = resize.interpolation <= NEAREST_EXACT;
        Expr *repeats = is_nearest ? exact_repeats(&resize) : NULL;
        if (repeats)
            gradient = sum_of_repeats(&resize, gradient, repeats);
        else if (is_nearest && call->operation->on_gpu)
            gradient = sum_of_claimed(&resize, gradient);
        else if (is_nearest || !proven(resize_is_copied(&resize)))
            gradient = filter_gradient(&resize, gradient);
    }
    call_return(call, 0, gradient);
}

const Lowering resizing_lowerings[] = {
    {"upsample_nearest1d.default,vec", .element = resize_nearest, .variant = NEAREST},
    {"upsample_nearest2d.default,vec", .element = resize_nearest, .variant = NEAREST},
    {"upsample_nearest3d.default,vec", .element = resize_nearest, .variant = NEAREST},
    {"_upsample_nearest_exact1d.default,vec", .element = resize_nearest, .variant = NEAREST_EXACT},
    {"_upsample_nearest_exact2d.default,vec", .element = resize_nearest, .variant = NEAREST_EXACT},
    {"_upsample_nearest_exact3d.default,vec", .element = resize_nearest, .variant = NEAREST_EXACT},
    {"upsample_linear1d.default,vec", .lower = resize_smoothly, .variant = LINEAR},
    {"upsample_bilinear2d.default,vec", .lower = resize_smoothly, .variant = LINEAR},
    {"upsample_trilinear3d.default,vec", .lower = resize_smoothly, .variant = LINEAR},
    {"upsample_bicubic2d.default,vec", .lower = resize_smoothly, .variant = CUBIC},
    {"_upsample_bilinear2d_aa.default,vec", .lower = resize_by_filters, .variant = LINEAR | ANTIALIASED},
    {"_upsample_bicubic2d_aa.default,vec", .lower = resize_by_filters, .variant = CUBIC | ANTIALIASED},
    {"_upsample_lanczos2d_aa.default,vec", .lower = resize_by_filters, .variant = LANCZOS | ANTIALIASED},
    {"_upsample_inter_area2d.default,vec", .lower = resize_by_filters, .variant = AREA},
    {"upsample_nearest1d_backward", .lower = resize_backward, .variant = NEAREST},
    {"upsample_nearest2d_backward", .lower = resize_backward, .variant = NEAREST},
    {"upsample_nearest3d_backward", .lower = resize_backward, .variant = NEAREST},
    {"_upsample_nearest_exact1d_backward", .lower = resize_backward, .variant = NEAREST_EXACT},
    {"_upsample_nearest_exact2d_backward", .lower = resize_backward, .variant = NEAREST_EXACT},
    {"_upsample_nearest_exact3d_backward", .lower = resize_backward, .variant = NEAREST_EXACT},
    {"upsample_linear1d_backward", .lower = resize_backward, .variant = LINEAR},
    {"upsample_bilinear2d_backward", .lower = resize_backward, .variant = LINEAR},
    {"upsample_trilinear3d_backward", .lower = resize_backward, .variant = LINEAR},
    {"upsample_bicubic2d_backward", .lower = resize_backward, .variant = CUBIC},
    {"_upsample_bilinear2d_aa_backward", .lower = resize_backward, .variant = LINEAR | ANTIALIASED},
    {"_upsample_bicubic2d_aa_backward", .lower = resize_backward, .variant = CUBIC | ANTIALIASED},
    {"_upsample_lanczos2d_aa_backward", .lower = resize_backward, .variant = LANCZOS | ANTIALIASED},
    {0},
};
