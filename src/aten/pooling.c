// Pooling is a reduction over a window. The variant is the number of spatial dimensions.
#include "aten/call.h"
#include "aten/shapes.h"

// The windows of all results, built up a spatial dimension at a time.
typedef struct Pool {
    Node *input;
    // The result's sizes, then the taps.
    Dims domain;
    // The input's index at a point of the domain, and whether that is part of the window and the input.
    Dims index;
    Expr *inside;
    // For each result: the taps that lie in the input, and those in the input or its padding.
    Expr *count, *padded_count;
} Pool;

static Pool pool_create(const Call *call) {
    Node *input = call_node_of_rank(call, "self", call->sizes.rank, call->sizes.rank);
    call_require(call, call->sizes.rank > call->variant, "it has too few dimensions");
    Expr *one = expr_index(call->pool, 1);
    return (Pool){input, call->sizes, call->index, expr_bool(call->pool, true), one, one};
}

static Expr *add_taps(Pool *pool, Expr *count) {
    dims_push(&pool->domain, count);
    return expr_axis(pool->domain.rank - 1, count);
}

static Pool sliding_pool(const Call *call) {
    Pool pool = pool_create(call);
    bool overhangs = call_flag(call, "ceil_mode", false);
    for (int i = 0; i < call->variant; i++) {
        int dimension = call->sizes.rank - call->variant + i;
        Expr *taps = call_size_at(call, "kernel_size", i, 1), *padding = call_size_at(call, "padding", i, 0);
        Expr *stride = call_length(call, "stride") ? call_size_at(call, "stride", i, 1) : taps;
        Expr *start = subtract(multiply(call->index.at[dimension], stride), padding), *end = add(start, taps);
        Expr *size = pool.input->sizes.at[dimension], *count = taps, *padded_count = taps;
        pool.index.at[dimension] =
            add(start, multiply(add_taps(&pool, taps), call_size_at(call, "dilation", i, 1)));
        if (overhangs || !expr_is(padding, 0)) {
            pool.inside = both(pool.inside, expr_within(pool.index.at[dimension], size));
            count = subtract(minimum(end, size), maximum(start, like(start, 0)));
        }
        if (overhangs)
            padded_count = subtract(minimum(end, add(size, padding)), start);
        pool.count = multiply(pool.count, count);
        pool.padded_count = multiply(pool.padded_count, padded_count);
    }
    return pool;
}

static Pool adaptive_pool(const Call *call) {
    Pool pool = pool_create(call);
    for (int i = call->sizes.rank - call->variant; i < call->sizes.rank; i++) {
        Expr *size = pool.input->sizes.at[i], *windows = call->sizes.at[i], *window = call->index.at[i];
        Expr *start = floor_divide(multiply(window, size), windows),
             *count = expr_exact_quotient(size, windows);
        if (count) {
            pool.index.at[i] = add(multiply(window, count), add_taps(&pool, count));
        } else {
            count = subtract(expr_ceil_div(multiply(plus(window, 1), size), windows), start);
            Expr *tap = add_taps(&pool, plus(expr_ceil_div(size, windows), 1));
            pool.index.at[i] = add(start, tap);
            pool.inside = both(pool.inside, less(tap, count));
        }
        pool.count = multiply(pool.count, count);
    }
    return pool;
}

// The windows start at irregular steps, which a sample for each plane sets. Eager computes them in the
// input's own dtype on the CPU.
static Pool fractional_pool(const Call *call) {
    Pool pool = pool_create(call);
    int first = call->sizes.rank - call->variant;
    Node *samples = call_node_of_rank(call, "random_samples", 3, 3);
    Dtype dtype = call->operation->on_gpu ? call->math : call->dtype;
    for (int i = 0; i < call->variant; i++) {
        Expr *taps = call_size_at(call, "kernel_size", i, 1), *last = plus(call->sizes.at[first + i], -1);
        Expr *room = subtract(pool.input->sizes.at[first + i], taps), *window = call->index.at[first + i];
        Dims place = {3,
                      {first > 1 ? call->index.at[0] : like(taps, 0), call->index.at[first - 1],
                       like(taps, call->variant == 2 ? 1 - i : i)}};
        Expr *sample = round_to(node_load(samples, &place), dtype);
        Expr *step = round_to(divide(round_to(room, dtype), round_to(last, dtype)), dtype);
        Expr *moved = round_to(add(round_to(window, dtype), sample), dtype);
        Expr *start = subtract(expr_cast(round_to(multiply(moved, step), dtype), DTYPE_I64),
                               expr_cast(round_to(multiply(sample, step), dtype), DTYPE_I64));
        start = expr_select(equal(window, last), expr_cast(room, DTYPE_I64), start);
        pool.index.at[first + i] = add(expr_position(start, plus(room, 1)), add_taps(&pool, taps));
    }
    return pool;
}

static Expr *pool_element(const Pool *pool) {
    return widen(node_load_if(pool->input, &pool->index, pool->inside));
}

// Taps where `counts` is false are left out.
static Expr *pool_reduce(const Call *call, const Pool *pool, Op combine, Expr *counts, Expr *x) {
    Expr *body =
        expr_select(counts, x, expr_constant(call->pool, x->dtype, scalar_identity(combine, x->dtype)));
    return node_element(graph_reduce(call->graph, combine, &pool->domain, call->sizes.rank, body));
}

// Eager gives the place of the last NaN or else of the first maximum. Complementing a NaN's place lets one
// minimum find either.
static void return_maxima(Call *call, const Pool *pool) {
    Expr *x = pool_element(pool), *largest = pool_reduce(call, pool, OP_MAX, pool->inside, x);
    int rank = call->sizes.rank;
    Dims sizes = dims_slice(&pool->input->sizes, rank - call->variant, rank);
    Dims index = dims_slice(&pool->index, rank - call->variant, rank);
    Expr *place = expr_cast(dims_flatten(call->pool, &index, &sizes), DTYPE_I64);
    Expr *wins = both(pool->inside, either(equal(x, largest), is_nan(x)));
    Expr *winner = pool_reduce(call, pool, OP_MIN, wins, expr_select(is_nan(x), invert(place), place));
    call_return_element(call, 0, largest);
    call_return_element(call, 1, maximum(winner, invert(winner)));
}

static void max_pool(Call *call) {
    Pool pool = sliding_pool(call);
    return_maxima(call, &pool);
}

static void adaptive_max_pool(Call *call) {
    Pool pool = adaptive_pool(call);
    return_maxima(call, &pool);
}

static void fractional_max_pool(Call *call) {
    Pool pool = fractional_pool(call);
    return_maxima(call, &pool);
}

static Expr *pool_average(const Call *call, const Pool *pool, Expr *divisor) {
    return divide(pool_reduce(call, pool, OP_ADD, pool->inside, pool_element(pool)),
                  expr_cast(divisor, call->math));
}

static Expr *sliding_divisor(const Call *call, const Pool *pool) {
    Expr *count = call_flag(call, "count_include_pad", true) ? pool->padded_count : pool->count;
    return call_has(call, "divisor_override") ? call_size(call, "divisor_override", 1) : count;
}

static Expr *average_pool(Call *call) {
    Pool pool = sliding_pool(call);
    return pool_average(call, &pool, sliding_divisor(call, &pool));
}

static Expr *adaptive_average_pool(Call *call) {
    Pool pool = adaptive_pool(call);
    return pool_average(call, &pool, pool.count);
}

// ---- backward: each pixel gathers from the windows that it lies in ----

// Here the pool's input is the gradient, and its taps are the windows that may hold the pixel.
static Pool windows_around(const Call *call, Node *gradient) {
    Pool pool = pool_create(call);
    pool.input = gradient;
    for (int i = 0; i < call->variant; i++) {
        int dimension = call->sizes.rank - call->variant + i;
        Expr *size = call->sizes.at[dimension], *windows = gradient->sizes.at[dimension];
        Expr *pixel = call->index.at[dimension], *window, *holds = expr_bool(call->pool, true);
        if (call_has(call, "kernel_size")) {
            Expr *taps = call_size_at(call, "kernel_size", i, 1);
            Expr *stride = call_length(call, "stride") ? call_size_at(call, "stride", i, 1) : taps;
            Expr *reach = plus(multiply(plus(taps, -1), call_size_at(call, "dilation", i, 1)), 1);
            pixel = add(pixel, call_size_at(call, "padding", i, 0));
            Expr *back = add_taps(&pool, expr_ceil_div(reach, stride));
            window = subtract(floor_divide(pixel, stride), back);
            holds = less(add(modulo(pixel, stride), multiply(back, stride)), reach);
        } else if (expr_exact_quotient(size, windows)) {
            window = floor_divide(pixel, expr_exact_quotient(size, windows));
        } else {
            window = add(floor_divide(multiply(pixel, windows), size),
                         add_taps(&pool, plus(expr_ceil_div(windows, size), 1)));
            holds = less(window, expr_ceil_div(multiply(plus(pixel, 1), windows), size));
        }
        pool.index.at[dimension] = window;
        pool.inside = both(pool.inside, both(holds, expr_within(window, windows)));
    }
    return pool;
}

static Node *pooled_gradient(const Call *call) {
    return call_node_of_rank(call, "grad_output", call->sizes.rank, call->sizes.rank);
}

static Expr *max_pool_backward(Call *call) {
    Pool pool = windows_around(call, pooled_gradient(call));
    int rank = call->sizes.rank;
    Dims sizes = dims_slice(&call->sizes, rank - call->variant, rank);
    Dims index = dims_slice(&call->index, rank - call->variant, rank);
    Dtype lanes = dims_product(call->pool, &sizes)->high <= INT32_MAX ? DTYPE_I32 : DTYPE_I64;
    Expr *winner = node_load_if(call_node_of_rank(call, "indices", rank, rank), &pool.index, pool.inside);
    Expr *won = equal(expr_cast(winner, lanes), expr_cast(dims_flatten(call->pool, &index, &sizes), lanes));
    return pool_reduce(call, &pool, OP_ADD, both(pool.inside, won), pool_element(&pool));
}

static Expr *average_pool_backward(Call *call) {
    Node *gradient = pooled_gradient(call);
    Call forward = call_with_sizes(call, &gradient->sizes);
    bool slides = call_has(call, "kernel_size");
    Pool pool = slides ? sliding_pool(&forward) : adaptive_pool(&forward);
    Expr *divisor = expr_cast(slides ? sliding_divisor(call, &pool) : pool.count, call->math);
    pool = windows_around(
        call, graph_map(call->graph, &gradient->sizes, divide(widen(node_element(gradient)), divisor)));
    return pool_reduce(call, &pool, OP_ADD, pool.inside, pool_element(&pool));
}

const Lowering pooling_lowerings[] = {
    {"max_pool1d", .lower = max_pool, .variant = 1},
    {"max_pool2d", .lower = max_pool, .variant = 2},
    {"max_pool3d", .lower = max_pool, .variant = 3},
    {"max_pool1d_with_indices", .lower = max_pool, .variant = 1},
    {"max_pool2d_with_indices", .lower = max_pool, .variant = 2},
    {"max_pool3d_with_indices", .lower = max_pool, .variant = 3},
    {"adaptive_max_pool1d", .lower = adaptive_max_pool, .variant = 1},
    {"adaptive_max_pool2d", .lower = adaptive_max_pool, .variant = 2},
    {"adaptive_max_pool3d", .lower = adaptive_max_pool, .variant = 3},
    {"fractional_max_pool2d", .lower = fractional_max_pool, .variant = 2},
    {"fractional_max_pool3d", .lower = fractional_max_pool, .variant = 3},
    {"avg_pool1d", .element = average_pool, .variant = 1},
    {"avg_pool2d", .element = average_pool, .variant = 2},
    {"avg_pool3d", .element = average_pool, .variant = 3},
    {"adaptive_avg_pool1d", .element = adaptive_average_pool, .variant = 1},
    {"adaptive_avg_pool2d", .element = adaptive_average_pool, .variant = 2},
    {"adaptive_avg_pool3d", .element = adaptive_average_pool, .variant = 3},
    {"_adaptive_avg_pool2d", .element = adaptive_average_pool, .variant = 2},
    {"_adaptive_avg_pool3d", .element = adaptive_average_pool, .variant = 3},
    {"max_pool2d_with_indices_backward", .element = max_pool_backward, .variant = 2},
    {"max_pool3d_with_indices_backward", .element = max_pool_backward, .variant = 3},
    {"adaptive_max_pool2d_backward", .element = max_pool_backward, .variant = 2},
    {"adaptive_max_pool3d_backward", .element = max_pool_backward, .variant = 3},
    {"avg_pool2d_backward", .element = average_pool_backward, .variant = 2},
    {"avg_pool3d_backward", .element = average_pool_backward, .variant = 3},
    {"_adaptive_avg_pool2d_backward", .element = average_pool_backward, .variant = 2},
    {"_adaptive_avg_pool3d_backward", .element = average_pool_backward, .variant = 3},
    {0},
};
