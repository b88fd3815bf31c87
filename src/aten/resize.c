// Which pixel is read depends on how floats round, so the coordinates are computed step for step as eager
// computes them.
#include "aten/resize.h"

const Tensor *resize_operand(const Call *call) {
    const Tensor *image = call_tensor(call, call_has(call, "grad_output") ? "grad_output"
                                            : call_has(call, "input")     ? "input"
                                                                          : "self");
    call_require(call,
                 call->sizes.rank >= 3 && call->sizes.rank <= 5 && image->sizes.rank == call->sizes.rank,
                 "it is not 1-d, 2-d or 3-d");
    return image;
}

Resize resize_of(const Call *call, int dimension) {
    static const char *const names[] = {"scales_w", "scales_h", "scales_d"};
    const Dims *operand = &resize_operand(call)->sizes;
    const char *name = call->sizes.rank == 3 ? "scales" : names[call->sizes.rank - 1 - dimension];
    Resize resize = {.call = call,
                     .interpolation = (Interpolation)(call->variant & ~ANTIALIASED),
                     .is_backward = call_has(call, "grad_output"),
                     .math = dtype_is_float(call->dtype) ? call->math : DTYPE_F64,
                     .dimension = dimension};
    resize.source = resize.is_backward ? &call->sizes : operand;
    resize.result = resize.is_backward ? operand : &call->sizes;
    resize.from = resize.source->at[dimension];
    resize.to = resize.result->at[dimension];
    resize.factor = call_has(call, "scale_factors")
                        ? call_number_at(call, "scale_factors", dimension - 2, DTYPE_F64)
                    : call_has(call, name) ? call_number(call, name, DTYPE_F64, 0)
                                           : NULL;
    resize.pixel = expr_axis(0, resize.to);
    return resize;
}

// A kernel copies each dimension that keeps its size, or does so only if they all do, or never.
Expr *resize_is_copied(const Resize *resize) {
    const Call *call = resize->call;
    bool needs_all = call->operation->on_gpu || (resize->is_backward && call->variant != LINEAR);
    Expr *copied = equal(resize->from, resize->to);
    for (int i = 2; needs_all && i < call->sizes.rank; i++)
        copied = both(copied, equal(resize->source->at[i], resize->result->at[i]));
    bool never = call->variant == CUBIC && !needs_all && dtype_is_float(call->dtype);
    return never ? expr_bool(call->pool, false) : copied;
}

Expr *resize_step(const Resize *resize, Dtype dtype) {
    if (call_flag(resize->call, "align_corners", false)) {
        Expr *gaps = maximum(plus(resize->to, -1), like(resize->to, 1));
        Expr *step = divide(expr_cast(plus(resize->from, -1), dtype), expr_cast(gaps, dtype));
        return expr_select(less(like(gaps, 1), resize->to), step, like(step, 0));
    }
    Expr *step = divide(expr_cast(resize->from, dtype), expr_cast(resize->to, dtype));
    return resize->factor
               ? expr_select(is_positive(resize->factor), expr_cast(reciprocal(resize->factor), dtype), step)
               : step;
}

static Expr *source_coordinate(const Resize *resize, Dtype dtype) {
    Expr *step = resize_step(resize, dtype), *pixel = expr_cast(resize->pixel, dtype);
    return call_flag(resize->call, "align_corners", false)
               ? multiply(step, pixel)
               : expr_fma(step, plus(pixel, 0.5), like(step, -0.5));
}

static Expr *is_channels_last(const Tensor *image) {
    Expr *stride = like(image->offset, 1), *result = expr_bool(stride->pool, true);
    for (int i = image->sizes.rank; i > 0; i--) {
        int dimension = i == image->sizes.rank ? 1 : i == 1 ? 0 : i;
        Expr *size = image->sizes.at[dimension];
        result =
            both(result, either(equal(size, like(size, 1)), equal(image->strides.at[dimension], stride)));
        stride = multiply(stride, size);
    }
    return result;
}

// Eager has two kernels for nearest neighbours that pick different pixels, and chooses by layout and size.
static Expr *takes_vector_kernel(const Call *call) {
    const Tensor *image = resize_operand(call);
    Expr *const *sizes = call->sizes.at;
    if (call->sizes.rank == 3)
        return expr_bool(call->pool, false);
    Expr *has_wide_pixels = both(is_channels_last(image), less(like(sizes[1], 3), sizes[1]));
    return call->sizes.rank == 5
               ? has_wide_pixels
               : either(has_wide_pixels, at_most(add(sizes[2], sizes[3]), like(sizes[2], 128)));
}

bool resize_repeats(const Resize *resize, int64_t times) {
    return resize->to == multiply(resize->from, expr_index(resize->call->pool, times)) &&
           (!resize->factor || is_real_constant(resize->factor, (double)times));
}

static Expr *nearest_coordinate(const Resize *resize) {
    const Call *call = resize->call;
    Dtype dtype = call->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    Expr *pixel = expr_cast(resize->pixel, DTYPE_F32), *step = resize_step(resize, DTYPE_F32), *general;
    Expr *vector = multiply(resize->interpolation == NEAREST_EXACT ? plus(pixel, 0.5) : pixel, step);
    if (call->operation->on_gpu)
        return call->sizes.rank == 4 ? expr_select(equal(resize->to, resize->from), pixel, vector) : vector;
    if (resize->interpolation == NEAREST_EXACT) {
        general = plus(source_coordinate(resize, dtype), 0.5);
    } else {
        vector = expr_select(equal(resize->to, times(resize->from, 2)), times(pixel, 0.5), vector);
        vector = expr_select(equal(resize->to, resize->from), pixel, vector);
        general = multiply(expr_cast(resize->pixel, dtype), resize_step(resize, dtype));
    }
    return resize->is_backward
               ? vector
               : expr_select(takes_vector_kernel(call), vector, expr_cast(general, DTYPE_F32));
}

static Expr *within_image(const Resize *resize, Expr *pixel) {
    Expr *last = expr_cast(plus(resize->from, -1), DTYPE_I64);
    return clamp(expr_cast(pixel, DTYPE_I64), like(last, 0), last);
}

Taps resize_taps(const Resize *resize) {
    if (resize->interpolation <= NEAREST_EXACT)
        return (Taps){1, .position = {within_image(resize, nearest_coordinate(resize))}};
    bool is_linear = resize->interpolation == LINEAR;
    Expr *coordinate = source_coordinate(resize, resize->math), *zero = like(coordinate, 0);
    Expr *is_copied = resize_is_copied(resize);
    coordinate = expr_select(is_copied, expr_cast(resize->pixel, resize->math),
                             is_linear ? maximum(coordinate, zero) : coordinate);
    Expr *first = expr_cast(expr_unary(OP_FLOOR, expr_cast(coordinate, DTYPE_F32)), resize->math);
    first = minimum(first, expr_cast(plus(resize->from, -1), resize->math));
    Taps taps = taps_around(is_linear ? 2 : 4, clamp(subtract(coordinate, first), zero, like(zero, 1)));
    Expr *leftmost = plus(expr_cast(first, DTYPE_I64), is_linear ? 0 : -1);
    for (int i = 0; i < taps.count; i++) {
        // A dimension that is copied reads no neighbour, whose NaN a weight of zero would not hide.
        Expr *pixel = is_linear ? expr_select(is_copied, leftmost, plus(leftmost, i)) : plus(leftmost, i);
        taps.position[i] = within_image(resize, pixel);
    }
    return taps;
}
