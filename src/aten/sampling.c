// Sampling images at the points of a grid.
#include "aten/call.h"
#include "aten/shapes.h"
#include "aten/taps.h"

enum { GRID_LINEAR, GRID_NEAREST, GRID_CUBIC };
enum { PAD_ZEROS, PAD_BORDER, PAD_REFLECTION };
// That operator has no options: it is linear, pads with zeros and aligns the corners.
enum { CUDNN = 1 };

static Expr *pad_coordinate(const Call *call, Expr *x, Expr *size) {
    int64_t mode = call_integer(call, "padding_mode", PAD_ZEROS);
    Expr *zero = like(x, 0), *last = plus(size, -1);
    if (mode == PAD_REFLECTION) {
        bool aligned = call_flag(call, "align_corners", call->variant == CUDNN);
        Expr *edge = like(x, aligned ? 0 : -0.5), *period = times(aligned ? last : size, 2);
        Expr *distance = magnitude(subtract(x, edge));
        Expr *phase = subtract(distance, multiply(expr_unary(OP_TRUNC, divide(distance, period)), period));
        x = add(minimum(phase, subtract(period, phase)), edge);
    }
    return mode == PAD_ZEROS ? x : expr_select(is_positive(x), minimum(x, last), zero);
}

static Taps grid_taps(const Call *call, Expr *normalized, Expr *extent) {
    int64_t mode = call_integer(call, "interpolation_mode", GRID_LINEAR);
    Expr *size = expr_cast(extent, call->math), *x = plus(normalized, 1);
    x = call_flag(call, "align_corners", call->variant == CUDNN)
            ? multiply(x, times(plus(size, -1), 0.5))
            : expr_fma(x, times(size, 0.5), like(x, -0.5));
    if (mode != GRID_CUBIC)
        x = pad_coordinate(call, x, size);
    Expr *first = expr_unary(mode == GRID_NEAREST ? OP_ROUND : OP_FLOOR, x);
    Taps taps = mode == GRID_NEAREST ? (Taps){.count = 1}
                                     : taps_around(mode == GRID_CUBIC ? 4 : 2, subtract(x, first));
    for (int i = 0; i < taps.count; i++) {
        Expr *pixel = mode == GRID_CUBIC ? pad_coordinate(call, plus(first, i - 1), size) : plus(first, i);
        taps.inside[i] = both(at_most(like(pixel, 0), pixel), less(pixel, size));
        taps.position[i] = expr_position(expr_cast(pixel, DTYPE_I64), extent);
    }
    return taps;
}

// The grid is [images, result's spatial dimensions..., coordinates], with the last dimension's first.
static Expr *sample_grid(Call *call) {
    int rank = call->sizes.rank;
    call_require(call, rank == 4 || rank == 5, "it is not 2-d or 3-d");
    Node *image = call_node_of_rank(call, call->variant == CUDNN ? "self" : "input", rank, rank),
         *grid = call_node_of_rank(call, "grid", rank, rank);
    Taps taps[3];
    for (int i = 2; i < rank; i++) {
        Dims point = shape_remove(&call->index, 1);
        dims_push(&point, expr_index(call->pool, rank - 1 - i));
        taps[i - 2] = grid_taps(call, expr_cast(node_load(grid, &point), call->math), image->sizes.at[i]);
    }
    return taps_blend(image, taps, &call->index);
}

const Lowering sampling_lowerings[] = {
    {"grid_sampler", .element = sample_grid},
    {"grid_sampler_2d", .element = sample_grid},
    {"grid_sampler_3d", .element = sample_grid},
    {"cudnn_grid_sampler", .element = sample_grid, .variant = CUDNN},
    {0},
};
