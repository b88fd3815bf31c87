#include "aten/filters.h"

#include "aten/shapes.h"

#include <math.h>

// The expressions use the axes of `table`, which is [result pixels, taps].
typedef struct Filter {
    Rows table;
    // The source pixel as an int64, which is negative for a tap that is not used.
    Expr *pixel, *weight;
} Filter;

static Filter filter_create(const Resize *resize, Expr *taps) {
    return (Filter){.table = rows_along(resize->call->graph, &(Dims){2, {resize->to, taps}}, 1U << 1)};
}

static Filter interpolating_filter(const Resize *resize, const Taps *taps) {
    Filter filter = filter_create(resize, like(resize->to, taps->count));
    filter.pixel = taps_choose(taps->position, taps->count, filter.table.position);
    filter.weight = taps->weight[0] ? taps_choose(taps->weight, taps->count, filter.table.position)
                                    : expr_real(resize->call->pool, resize->math, 1);
    return filter;
}

static Expr *sinc(Expr *x) {
    return sine_over(times(x, M_PI));
}

static int radius_of(Interpolation interpolation) {
    return interpolation == LANCZOS ? 3 : interpolation == CUBIC ? 2 : 1;
}

static Expr *kernel_at(Interpolation interpolation, Expr *distance) {
    Expr *value = subtract(like(distance, 1), distance);
    if (interpolation == LANCZOS)
        value = multiply(sinc(distance), sinc(divide(distance, like(distance, 3))));
    else if (interpolation == CUBIC)
        value = expr_select(is_positive(value), cubic_near(distance, -0.5), cubic_far(distance, -0.5));
    return expr_select(less(distance, like(distance, radius_of(interpolation))), value, like(value, 0));
}

// At least as many as the source pixels that a stretch of `steps` result pixels touches.
static Expr *most_taps(const Resize *resize, Expr *stretch, int steps) {
    Expr *widest = stretch->op == OP_CONSTANT
                       ? like(resize->to, stretch->value.real + 1)
                       : expr_ceil_div(resize->from, maximum(plus(resize->to, -1), like(resize->to, 1)));
    return minimum(plus(times(widest, steps), 1), resize->from);
}

static Filter normalized(Filter filter, Expr *used) {
    Expr *weight = expr_select(used, filter.weight, like(filter.weight, 0));
    filter.weight = divide(weight, rows_reduce(&filter.table, OP_ADD, weight));
    filter.pixel = expr_select(used, filter.pixel, like(filter.pixel, -1));
    return filter;
}

// The kernel is stretched when the image shrinks.
static Filter antialiasing_filter(const Resize *resize) {
    int radius = radius_of(resize->interpolation);
    Expr *step = resize_step(resize, resize->math);
    step = expr_select(resize_is_copied(resize), like(step, 1), step);
    Expr *stretch = maximum(step, like(step, 1)), *reach = times(stretch, radius);
    Expr *center = multiply(step, plus(expr_cast(resize->pixel, resize->math), 0.5));
    Expr *begin = expr_cast(plus(subtract(center, reach), 0.5), DTYPE_I64),
         *end = expr_cast(plus(add(center, reach), 0.5), DTYPE_I64);
    Filter filter = filter_create(resize, most_taps(resize, stretch, 2 * radius));
    filter.pixel = add(maximum(begin, like(begin, 0)), expr_cast(filter.table.position, DTYPE_I64));
    Expr *offset = plus(subtract(expr_cast(filter.pixel, resize->math), center), 0.5);
    filter.weight = kernel_at(resize->interpolation, magnitude(multiply(offset, reciprocal(stretch))));
    return normalized(filter, less(filter.pixel, minimum(end, expr_cast(resize->from, DTYPE_I64))));
}

// A source pixel counts by how much of it the result pixel covers. If either dimension grows, only the first
// two count. Slivers are left out otherwise.
static Filter area_filter(const Resize *resize) {
    Resize across = resize_of(resize->call, resize->dimension == 2 ? 3 : 2);
    Expr *step = resize_step(resize, DTYPE_F64), *one = like(step, 1);
    Expr *shrinks = both(at_most(one, step), at_most(one, resize_step(&across, DTYPE_F64)));
    Expr *begin = multiply(expr_cast(resize->pixel, DTYPE_F64), step), *end = add(begin, step);
    Filter filter = filter_create(resize, most_taps(resize, step, 1));
    Expr *tap = filter.table.position, *size = expr_cast(resize->from, DTYPE_F64);
    Expr *left = add(minimum(expr_unary(OP_FLOOR, begin), plus(size, -1)), expr_cast(tap, DTYPE_F64));
    Expr *right = expr_select(either(shrinks, is_zero(tap)), minimum(plus(left, 1), end), end);
    Expr *covered = subtract(right, maximum(left, begin));
    Expr *counts = expr_select(shrinks, less(like(one, 1e-3), covered),
                               both(less(tap, like(tap, 2)), is_positive(covered)));
    filter.pixel = expr_cast(left, DTYPE_I64);
    filter.weight = expr_cast(covered, resize->math);
    return normalized(filter, both(counts, less(left, size)));
}

static Filter filter_of(const Resize *resize) {
    if (resize->call->variant & ANTIALIASED)
        return antialiasing_filter(resize);
    if (resize->interpolation == AREA)
        return area_filter(resize);
    Taps taps = resize_taps(resize);
    return interpolating_filter(resize, &taps);
}

// The filter as a loop sees it, in which the result pixel and the tap are at `entry`.
static Filter filter_at(const Filter *filter, const Dims *entry) {
    return (Filter){.pixel = node_load(rows_map(&filter->table, filter->pixel), entry),
                    .weight = node_load(rows_map(&filter->table, filter->weight), entry)};
}

static Node *weighted_sums(const Resize *resize, const Filter *filter, Node *image) {
    int rank = image->sizes.rank;
    Dims domain = shape_replace(&image->sizes, resize->dimension, resize->to), index = dims_axes(&domain);
    dims_push(&domain, filter->table.length);
    Filter tap =
        filter_at(filter, &(Dims){2, {index.at[resize->dimension], expr_axis(rank, domain.at[rank])}});
    index.at[resize->dimension] = expr_position(tap.pixel, resize->from);
    Expr *term = multiply(expr_cast(node_load(image, &index), tap.weight->dtype), tap.weight);
    return graph_reduce(image->graph, OP_ADD, &domain, rank,
                        expr_select(is_negative(tap.pixel), like(term, 0), term));
}

Node *filter_floats(const Resize *resize, Node *image) {
    Filter filter = filter_of(resize);
    return weighted_sums(resize, &filter, image);
}

Node *filter_gradient(const Resize *resize, Node *gradient) {
    Filter filter = filter_of(resize);
    Rows rows = rows_along(gradient->graph, &gradient->sizes, 1U << resize->dimension);
    Loop loop = {rows.domain, rows.sizes.rank, .index = rows.index, .combine = OP_ADD};
    dims_push(&loop.domain, filter.table.length);
    Filter tap =
        filter_at(&filter, &(Dims){2, {rows.position, expr_axis(rows.domain.rank, filter.table.length)}});
    loop.body = multiply(widen(rows_element(&rows, gradient)), tap.weight);
    loop.index.at[resize->dimension] = expr_position(tap.pixel, resize->from);
    loop.guard = invert(is_negative(tap.pixel));
    Dims sizes = shape_replace(&gradient->sizes, resize->dimension, resize->from);
    return graph_scatter(gradient->graph, graph_zeros(gradient->graph, loop.body->dtype, &sizes), &loop);
}

// ---- fixed point ----

// Taps that the border has brought to one pixel are summed, into the last of them, before they are rounded.
// `peak` gets the sums along the way, which count towards the largest weight.
static Filter merged_filter(const Resize *resize, Expr **peak) {
    Taps taps = resize_taps(resize);
    for (int i = 1; i < taps.count; i++)
        taps.weight[i] = expr_select(equal(taps.position[i - 1], taps.position[i]),
                                     add(taps.weight[i - 1], taps.weight[i]), taps.weight[i]);
    *peak = interpolating_filter(resize, &taps).weight;
    for (int i = 1; i < taps.count; i++)
        taps.weight[i - 1] =
            expr_select(equal(taps.position[i - 1], taps.position[i]), like(*peak, 0), taps.weight[i - 1]);
    return interpolating_filter(resize, &taps);
}

static Expr *power_of_two(Expr *exponent) {
    return expr_binary(OP_SHL, like(exponent, 1), exponent);
}

// The most fractional bits that leave the largest weight an int16.
static Expr *fraction_bits(const Rows *table, Expr *weight) {
    enum { MOST_BITS = 22 };
    Expr *largest = node_element(graph_reduce(table->graph, OP_MAX, &table->domain, 0, weight));
    Dims choices = {1, {like(table->length, MOST_BITS)}};
    Expr *unit = power_of_two(expr_cast(plus(expr_axis(0, choices.at[0]), 1), DTYPE_I32));
    Expr *fits = less(plus(multiply(largest, expr_cast(unit, DTYPE_F64)), 0.5), like(largest, INT16_MAX + 1));
    return node_element(graph_reduce(table->graph, OP_ADD, &choices, 0, expr_cast(fits, DTYPE_I32)));
}

Node *filter_bytes(const Resize *resize, Node *image) {
    Expr *peak = NULL;
    Filter filter = resize->call->variant & ANTIALIASED ? filter_of(resize) : merged_filter(resize, &peak);
    Expr *bits = fraction_bits(&filter.table, peak ? peak : filter.weight);
    Expr *scaled = multiply(filter.weight, expr_cast(power_of_two(bits), DTYPE_F64));
    filter.weight = expr_cast(add(scaled, expr_binary(OP_COPYSIGN, like(scaled, 0.5), scaled)), DTYPE_I32);
    Node *sums = weighted_sums(resize, &filter, image);
    Expr *value = expr_binary(OP_SHR, add(node_element(sums), power_of_two(plus(bits, -1))), bits);
    return graph_map(image->graph, &sums->sizes,
                     expr_cast(clamp(value, like(value, 0), like(value, UINT8_MAX)), DTYPE_U8));
}
