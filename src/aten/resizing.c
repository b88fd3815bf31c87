// Resizing images. Which pixel is read depends on how floats round, so the coordinates are computed step
// for step as eager computes them.
#include "aten/call.h"
#include "aten/shapes.h"
#include "aten/taps.h"

enum { NEAREST, NEAREST_EXACT, LINEAR, CUBIC };

// One dimension of a resize. Values for each result pixel are kept in small nodes of their own.
typedef struct Resize {
    const Call *call;
    int dimension;
    Expr *from, *to;
    // The caller's factor as a float64, or NULL.
    Expr *factor;
    // The result pixel, as the axis of such a node.
    Expr *pixel;
} Resize;

static const char *image_name(const Call *call) {
    return call_has(call, "input") ? "input" : "self";
}

static Node *image_of(const Call *call) {
    call_require(call, call->sizes.rank >= 3 && call->sizes.rank <= 5, "it is not 1-d, 2-d or 3-d");
    return call_node_of_rank(call, image_name(call), call->sizes.rank, call->sizes.rank);
}

static Resize resize_of(const Call *call, int dimension) {
    static const char *const names[] = {"scales_w", "scales_h", "scales_d"};
    const char *name = call->sizes.rank == 3 ? "scales" : names[call->sizes.rank - 1 - dimension];
    Expr *to = call->sizes.at[dimension];
    Expr *factor = call_has(call, "scale_factors")
                       ? call_number_at(call, "scale_factors", dimension - 2, DTYPE_F64)
                   : call_has(call, name) ? call_number(call, name, DTYPE_F64, 0)
                                          : NULL;
    return (Resize){call, dimension, image_of(call)->sizes.at[dimension], to, factor, expr_axis(0, to)};
}

static Expr *tabulate(const Resize *resize, Expr *value) {
    Node *table = graph_map(resize->call->graph, &(Dims){1, {resize->to}}, value);
    return node_load(table, &(Dims){1, {resize->call->index.at[resize->dimension]}});
}

static Expr *tabulate_position(const Resize *resize, Expr *pixel) {
    Expr *last = expr_cast(plus(resize->from, -1), DTYPE_I64);
    return expr_position(tabulate(resize, clamp(expr_cast(pixel, DTYPE_I64), like(last, 0), last)),
                         resize->from);
}

// Whether eager copies along this dimension, whatever the factor. On the CPU it does if the dimension keeps
// its size, and on a GPU only if they all do.
static Expr *is_copied(const Resize *resize) {
    const Call *call = resize->call;
    Expr *copied = equal(resize->from, resize->to);
    for (int i = 2; call->operation->on_gpu && i < call->sizes.rank; i++)
        copied = both(copied, equal(image_of(call)->sizes.at[i], call->sizes.at[i]));
    return copied;
}

// Source pixels for each result pixel.
static Expr *source_step(const Resize *resize, Dtype dtype) {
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
    Expr *step = source_step(resize, dtype), *pixel = expr_cast(resize->pixel, dtype);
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
    const Tensor *image = call_tensor(call, image_name(call));
    Expr *const *sizes = call->sizes.at;
    if (call->sizes.rank == 3)
        return expr_bool(call->pool, false);
    Expr *has_wide_pixels = both(is_channels_last(image), less(like(sizes[1], 3), sizes[1]));
    return call->sizes.rank == 5
               ? has_wide_pixels
               : either(has_wide_pixels, at_most(add(sizes[2], sizes[3]), like(sizes[2], 128)));
}

static Expr *nearest_position(const Resize *resize) {
    const Call *call = resize->call;
    // Floats are exact for a power of two, so no table is needed.
    for (int repeats = 1; repeats <= 32; repeats *= 2)
        if (resize->to == times(resize->from, repeats) &&
            (!resize->factor || is_real_constant(resize->factor, repeats)))
            return floor_divide(call->index.at[resize->dimension], like(resize->to, repeats));
    Dtype dtype = call->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
    Expr *pixel = expr_cast(resize->pixel, DTYPE_F32), *step = source_step(resize, DTYPE_F32), *vector,
         *general;
    if (call->operation->on_gpu) {
        Expr *scaled = multiply(call->variant == NEAREST_EXACT ? plus(pixel, 0.5) : pixel, step);
        return tabulate_position(resize, call->sizes.rank == 4
                                             ? expr_select(equal(resize->to, resize->from), pixel, scaled)
                                             : scaled);
    }
    if (call->variant == NEAREST_EXACT) {
        vector = multiply(plus(pixel, 0.5), step);
        general = plus(source_coordinate(resize, dtype), 0.5);
    } else {
        vector =
            expr_select(equal(resize->to, times(resize->from, 2)), times(pixel, 0.5), multiply(pixel, step));
        vector = expr_select(equal(resize->to, resize->from), pixel, vector);
        general = multiply(expr_cast(resize->pixel, dtype), source_step(resize, dtype));
    }
    return tabulate_position(resize,
                             expr_select(takes_vector_kernel(call), vector, expr_cast(general, DTYPE_F32)));
}

static Expr *resize_nearest(Call *call) {
    Node *image = image_of(call);
    Dims index = call->index;
    for (int i = 2; i < index.rank; i++) {
        Resize resize = resize_of(call, i);
        index.at[i] = nearest_position(&resize);
    }
    return node_load(image, &index);
}

static Taps smooth_taps(const Resize *resize) {
    const Call *call = resize->call;
    Expr *coordinate = source_coordinate(resize, call->math), *zero = like(coordinate, 0);
    if (call->variant == LINEAR)
        coordinate = maximum(coordinate, zero);
    if (call->variant == LINEAR || call->operation->on_gpu)
        coordinate = expr_select(is_copied(resize), expr_cast(resize->pixel, call->math), coordinate);
    Expr *first = expr_cast(expr_unary(OP_FLOOR, expr_cast(coordinate, DTYPE_F32)), call->math);
    first = minimum(first, expr_cast(plus(resize->from, -1), call->math));
    Taps taps =
        taps_around(call->variant == LINEAR ? 2 : 4, clamp(subtract(coordinate, first), zero, like(zero, 1)));
    Expr *leftmost = plus(expr_cast(first, DTYPE_I64), call->variant == LINEAR ? 0 : -1);
    for (int i = 0; i < taps.count; i++) {
        Expr *pixel = plus(leftmost, i);
        // A dimension that is copied reads no neighbour, whose NaN a weight of zero would not hide.
        if (call->variant == LINEAR)
            pixel = expr_select(is_copied(resize), leftmost, pixel);
        taps.position[i] = tabulate_position(resize, pixel);
        taps.weight[i] = tabulate(resize, taps.weight[i]);
    }
    return taps;
}

static Expr *resize_smoothly(Call *call) {
    call_require(call, dtype_is_float(call->dtype), "it interpolates integers");
    Node *image = image_of(call);
    Taps taps[3];
    for (int i = 2; i < image->sizes.rank; i++) {
        Resize resize = resize_of(call, i);
        taps[i - 2] = smooth_taps(&resize);
    }
    return taps_blend(image, taps, &call->index);
}

static Expr *antialias_filter(const Call *call, Expr *distance) {
    Expr *zero = like(distance, 0), *is_near = less(distance, like(distance, 1));
    if (call->variant == LINEAR)
        return expr_select(is_near, subtract(like(distance, 1), distance), zero);
    return expr_select(is_near, cubic_near(distance, -0.5),
                       expr_select(less(distance, like(distance, 2)), cubic_far(distance, -0.5), zero));
}

// The filter is stretched when the image shrinks, so the taps are an axis to reduce along.
static Node *antialias_dimension(const Resize *resize, Node *image) {
    const Call *call = resize->call;
    int radius = call->variant == LINEAR ? 1 : 2, rank = image->sizes.rank;
    Expr *step = source_step(resize, call->math);
    step = expr_select(is_copied(resize), like(step, 1), step);
    Expr *stretch = maximum(step, like(step, 1));
    Expr *center = multiply(step, plus(expr_cast(resize->pixel, call->math), 0.5)),
         *reach = times(stretch, radius);
    Expr *begin = expr_cast(plus(subtract(center, reach), 0.5), DTYPE_I64),
         *end = expr_cast(plus(add(center, reach), 0.5), DTYPE_I64);
    begin = maximum(begin, like(begin, 0));
    end = minimum(end, expr_cast(resize->from, DTYPE_I64));

    Expr *widest = stretch->op == OP_CONSTANT
                       ? like(resize->to, stretch->value.real + 1)
                       : expr_ceil_div(resize->from, maximum(plus(resize->to, -1), like(resize->to, 1)));
    Dims table = {2, {resize->to, minimum(plus(times(widest, 2 * radius), 1), resize->from)}};
    Rows rows = rows_along(call->graph, &table, 1U << 1);
    Expr *pixel = add(begin, expr_cast(rows.position, DTYPE_I64)), *used = less(pixel, end);
    Expr *distance =
        magnitude(multiply(plus(subtract(expr_cast(pixel, call->math), center), 0.5), reciprocal(stretch)));
    Expr *weight = expr_select(used, antialias_filter(call, distance), like(step, 0));
    Node *weights = rows_map(&rows, divide(weight, rows_reduce(&rows, OP_ADD, weight)));
    Node *pixels = rows_map(&rows, expr_select(used, pixel, like(pixel, -1)));

    Dims domain = shape_replace(&image->sizes, resize->dimension, resize->to), index = dims_axes(&domain);
    dims_push(&domain, table.at[1]);
    Dims entry = {2, {index.at[resize->dimension], expr_axis(rank, table.at[1])}};
    Expr *source = node_load(pixels, &entry);
    index.at[resize->dimension] = expr_position(source, resize->from);
    Expr *term = multiply(widen(node_load(image, &index)), node_load(weights, &entry));
    return graph_reduce(call->graph, OP_ADD, &domain, rank,
                        expr_select(is_negative(source), like(term, 0), term));
}

static void resize_antialiased(Call *call) {
    call_require(call, dtype_is_float(call->dtype), "it interpolates integers");
    Node *image = image_of(call);
    for (int i = image->sizes.rank - 1; i >= 2; i--) {
        Resize resize = resize_of(call, i);
        if (!expr_is(is_copied(&resize), true))
            image = antialias_dimension(&resize, image);
    }
    call_return(call, 0, image);
}

const Lowering resizing_lowerings[] = {
    {"upsample_nearest1d.default,vec", .element = resize_nearest, .variant = NEAREST},
    {"upsample_nearest2d.default,vec", .element = resize_nearest, .variant = NEAREST},
    {"upsample_nearest3d.default,vec", .element = resize_nearest, .variant = NEAREST},
    {"_upsample_nearest_exact1d.default,vec", .element = resize_nearest, .variant = NEAREST_EXACT},
    {"_upsample_nearest_exact2d.default,vec", .element = resize_nearest, .variant = NEAREST_EXACT},
    {"_upsample_nearest_exact3d.default,vec", .element = resize_nearest, .variant = NEAREST_EXACT},
    {"upsample_linear1d.default,vec", .element = resize_smoothly, .variant = LINEAR},
    {"upsample_bilinear2d.default,vec", .element = resize_smoothly, .variant = LINEAR},
    {"upsample_trilinear3d.default,vec", .element = resize_smoothly, .variant = LINEAR},
    {"upsample_bicubic2d.default,vec", .element = resize_smoothly, .variant = CUBIC},
    {"_upsample_bilinear2d_aa.default,vec", .lower = resize_antialiased, .variant = LINEAR},
    {"_upsample_bicubic2d_aa.default,vec", .lower = resize_antialiased, .variant = CUBIC},
    {0},
};
