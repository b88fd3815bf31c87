// Sampling images at the points of a grid.
#include "aten/call.h"
#include "aten/shapes.h"
#include "aten/taps.h"

enum { GRID_LINEAR, GRID_NEAREST, GRID_CUBIC };
enum { PAD_ZEROS, PAD_BORDER, PAD_REFLECTION };
// Those operators have no options: they are linear, pad with zeros and align the corners.
enum { CUDNN = 1 };

// A position in pixels, and its derivative by the grid's coordinate.
typedef struct Coordinate {
    Expr *value, *slope;
} Coordinate;

static bool aligns_corners(const Call *call) {
    return call_flag(call, "align_corners", call->variant == CUDNN);
}

static Coordinate pad_coordinate(const Call *call, Coordinate x, Expr *size) {
    int64_t mode = call_integer(call, "padding_mode", PAD_ZEROS);
    Expr *zero = like(size, 0), *last = plus(size, -1);
    if (mode == PAD_ZEROS)
        return x;
    if (mode == PAD_REFLECTION) {
        bool aligned = aligns_corners(call);
        Expr *edge = like(size, aligned ? 0 : -0.5), *period = times(aligned ? last : size, 2);
        Expr *distance = magnitude(subtract(x.value, edge));
        Expr *phase = subtract(distance, multiply(expr_unary(OP_TRUNC, divide(distance, period)), period));
        Expr *turns = unequal(less(x.value, edge), less(subtract(period, phase), phase));
        x = (Coordinate){add(minimum(phase, subtract(period, phase)), edge),
                         expr_select(turns, negate(x.slope), x.slope)};
    }
    return (Coordinate){expr_select(is_positive(x.value), minimum(x.value, last), zero),
                        expr_select(both(is_positive(x.value), less(x.value, last)), x.slope, zero)};
}

typedef struct Sampling {
    const Call *call;
    // The grid is [images, result's spatial dimensions..., coordinates], with the last dimension's first.
    Node *image, *grid;
    int rank;
} Sampling;

static Sampling sampling_of(const Call *call) {
    Node *image = call_node_of_rank(call, call->variant == CUDNN ? "self" : "input", 4, 5);
    int rank = image->sizes.rank;
    return (Sampling){call, image, call_node_of_rank(call, "grid", rank, rank), rank};
}

// Along one dimension, for the result's element at `index`. The weights may be their own derivatives by the
// grid's coordinate.
static Taps grid_taps(const Sampling *sampling, const Dims *index, int dimension, bool differentiates) {
    const Call *call = sampling->call;
    int64_t mode = call_integer(call, "interpolation_mode", GRID_LINEAR);
    Dims point = shape_remove(index, 1);
    dims_push(&point, expr_index(call->pool, sampling->rank - 1 - dimension));
    Expr *extent = sampling->image->sizes.at[dimension], *size = expr_cast(extent, call->math);
    Expr *shifted = plus(expr_cast(node_load(sampling->grid, &point), call->math), 1);
    Coordinate x = {.slope = times(aligns_corners(call) ? plus(size, -1) : size, 0.5)};
    x.value =
        aligns_corners(call) ? multiply(shifted, x.slope) : expr_fma(shifted, x.slope, like(size, -0.5));
    if (mode != GRID_CUBIC)
        x = pad_coordinate(call, x, size);
    Expr *first = expr_unary(mode == GRID_NEAREST ? OP_ROUND : OP_FLOOR, x.value);
    Taps taps = mode == GRID_NEAREST ? (Taps){.count = 1}
                                     : (differentiates ? taps_slopes : taps_around)(
                                           mode == GRID_CUBIC ? 4 : 2, subtract(x.value, first));
    for (int i = 0; i < taps.count; i++) {
        Expr *pixel = mode == GRID_CUBIC
                          ? pad_coordinate(call, (Coordinate){plus(first, i - 1), x.slope}, size).value
                          : plus(first, i);
        taps.inside[i] = both(at_most(like(pixel, 0), pixel), less(pixel, size));
        taps.position[i] = expr_position(expr_cast(pixel, DTYPE_I64), extent);
        if (differentiates)
            taps.weight[i] = multiply(taps.weight[i], x.slope);
    }
    return taps;
}

// The result's element at `index`, or its derivative by the coordinate along dimension `by`, unless that is
// 0.
static Expr *sample_at(const Sampling *sampling, const Dims *index, int by) {
    Taps taps[3];
    for (int i = 2; i < sampling->rank; i++)
        taps[i - 2] = grid_taps(sampling, index, i, i == by);
    return taps_blend(sampling->image, taps, index);
}

static Expr *sample_grid(Call *call) {
    Sampling sampling = sampling_of(call);
    call_require(call, call->sizes.rank == sampling.rank, "its result has an unexpected rank");
    return sample_at(&sampling, &call->index, 0);
}

// ---- backward ----

static Node *image_gradient(const Sampling *sampling, Node *gradient) {
    Dims index = dims_axes(&gradient->sizes);
    Loop loop = {gradient->sizes,
                 2,
                 expr_cast(node_element(gradient), sampling->call->math),
                 index,
                 expr_bool(sampling->call->pool, true),
                 .combine = OP_ADD};
    for (int i = 2; i < sampling->rank; i++) {
        Taps taps = grid_taps(sampling, &index, i, false);
        dims_push(&loop.domain, expr_index(sampling->call->pool, taps.count));
        Expr *tap = expr_axis(loop.domain.rank - 1, loop.domain.at[loop.domain.rank - 1]);
        loop.index.at[i] = taps_choose(taps.position, taps.count, tap);
        loop.guard = both(loop.guard, taps_choose(taps.inside, taps.count, tap));
        if (taps.weight[0])
            loop.body = multiply(loop.body, taps_choose(taps.weight, taps.count, tap));
    }
    return graph_scatter(gradient->graph,
                         graph_zeros(gradient->graph, loop.body->dtype, &sampling->image->sizes), &loop);
}

static Node *grid_gradient(const Sampling *sampling, Node *gradient) {
    const Call *call = sampling->call;
    const Dims *sizes = &sampling->grid->sizes;
    if (call_integer(call, "interpolation_mode", GRID_LINEAR) == GRID_NEAREST)
        return graph_zeros(call->graph, call->math, sizes);
    int last = sampling->rank - 1;
    Rows points = rows_along(call->graph, &gradient->sizes, 1U << 1);
    Expr *slope = expr_cast(rows_element(&points, gradient), call->math), *sums[3];
    for (int i = 2; i <= last; i++)
        sums[last - i] = rows_reduce(&points, OP_ADD, multiply(slope, sample_at(sampling, &points.index, i)));
    return graph_map(call->graph, sizes, taps_choose(sums, last - 1, expr_axis(last, sizes->at[last])));
}

// Either gradient may be left out.
static void sample_grid_backward(Call *call) {
    Sampling sampling = sampling_of(call);
    Node *gradient = call_node_of_rank(call, "grad_output", sampling.rank, sampling.rank);
    bool wants_image = call->result_count > 1 || call_integer_at(call, "output_mask", 0, 1);
    if (wants_image)
        call_return(call, 0, image_gradient(&sampling, gradient));
    call_return(call, wants_image, grid_gradient(&sampling, gradient));
}

// ---- grids ----

// From -1 to 1, at the centres of the outermost pixels or at their outer edges.
static Expr *even_coordinate(const Call *call, Expr *pixel, Expr *size) {
    Expr *span = aligns_corners(call) ? maximum(plus(size, -1), like(size, 1)) : size;
    return divide(expr_cast(subtract(plus(times(pixel, 2), 1), size), call->math),
                  expr_cast(span, call->math));
}

// Each image's matrix times (x, y, 1) or (x, y, z, 1).
static Expr *affine_grid(Call *call) {
    int last = call->sizes.rank - 1;
    call_require(call, (last == 3 || last == 4) && dtype_is_float(call->dtype), "it is not 2-d or 3-d");
    Node *matrices = call_node_of_rank(call, "theta", 3, 3);
    Expr *sum = NULL;
    for (int column = 0; column < last; column++) {
        Dims entry = {3, {call->index.at[0], call->index.at[last], expr_index(call->pool, column)}};
        Expr *term = round_to(node_load(matrices, &entry), call->dtype);
        int dimension = last - 1 - column;
        if (dimension > 0)
            term = multiply(
                term, round_to(even_coordinate(call, call->index.at[dimension], call->sizes.at[dimension]),
                               call->dtype));
        sum = sum ? add(sum, term) : term;
    }
    return sum;
}

const Lowering sampling_lowerings[] = {
    {"grid_sampler", .element = sample_grid},
    {"grid_sampler_2d", .element = sample_grid},
    {"grid_sampler_3d", .element = sample_grid},
    {"cudnn_grid_sampler", .element = sample_grid, .variant = CUDNN},
    {"grid_sampler_2d_backward", .lower = sample_grid_backward},
    {"grid_sampler_3d_backward", .lower = sample_grid_backward},
    {"cudnn_grid_sampler_backward", .lower = sample_grid_backward, .variant = CUDNN},
    {"affine_grid_generator", .element = affine_grid},
    {0},
};
