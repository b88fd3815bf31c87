#include "codegen/cuda/loop_shape.h"

enum {
    // About what fills a large card.
    MANY_THREADS = 1 << 16,
    // A card starts about one block in a nanosecond, so each of many needs this much to do.
    MANY_BLOCKS = 1 << 11,
    BLOCK_POINTS = 1 << 11,
    // A kernel with fewer takes only microseconds in any shape.
    POINTS_WORTH_TUNING = 1 << 24,
};

Expr *product_of_axes(const Nest *nest, int begin, int end) {
    Dims trips = dims_slice(&nest->trips, begin, end);
    return dims_product(nest->emitter->schedule->graph->pool, &trips);
}

Expr *all_sweep_trips(const Nest *nest) {
    return product_of_axes(nest, nest->kernel->parallel, nest->kernel->domain.rank);
}

static bool sums_in_one_sweep(const Kernel *kernel) {
    FOR_EACH (stage, kernel->stages)
        if (stage->per_point && (stage->pass > 0 || stage->node->kind != NODE_REDUCE))
            return false;
    return true;
}

// Where a row starts, if it is swept more than once and is off alignment by as much in all `accesses`.
static Expr *shared_row_offset(const Kernel *kernel, int axis, const ExprList *accesses, int lanes) {
    if (!accesses->count || axis != kernel->parallel || axis != kernel->domain.rank - 1 ||
        sums_in_one_sweep(kernel))
        return NULL;
    Expr *start = expr_sub(accesses->items[0]->args[1], expr_axis(axis, kernel->domain.at[axis]));
    bool shared = !(start->uses & USES_MEMORY);
    FOR_EACH (access, *accesses)
        shared &= is_aligned(expr_sub((*access)->args[1], start), &kernel->domain, axis, lanes);
    return shared ? start : NULL;
}

// The accesses that could move as whole vectors. One vector under a guard, such as a convolution's window, is
// read lane by lane anyway, and must not keep the rest from being whole.
static ExprList contiguous_accesses(const Kernel *kernel, int axis) {
    bool is_one_vector = expr_example(kernel->domain.at[axis]) == MAX_LANES;
    ExprList contiguous = {0};
    FOR_EACH (stage, kernel->stages) {
        ExprList accesses = stage_accesses(kernel, stage);
        FOR_EACH (access, accesses)
            if (offset_steps_by_one((*access)->args[1], axis) &&
                !(is_one_vector && (*access)->args[0]->axes & 1U << axis))
                PUSH((*access)->pool->arena, contiguous, *access);
    }
    return contiguous;
}

// As many as make 16 bytes of the narrowest access.
static int widest_lanes(const Emitter *emitter, const ExprList *accesses) {
    const Kernel *kernel = emitter->kernel;
    bool along_sweep = emitter->vector_axis >= kernel->parallel;
    int lanes = 1;
    FOR_EACH (access, *accesses) {
        Dtype dtype = (*access)->dtype;
        int filling = emitter->target->vector_bytes / dtype_bytes(dtype);
        // The lanes decide the order of a row's sums, which saving it in float8 must not change.
        bool saves = along_sweep && kernel_stage(kernel, (*access)->node) && dtype_is_float(dtype) &&
                     dtype_bytes(dtype) == 1;
        lanes = filling > lanes && !saves ? filling : lanes;
    }
    // A sweep that only sums holds so little that it can take 16 bytes of int8.
    int most = along_sweep && sums_in_one_sweep(kernel) ? 2 * MAX_LANES : MAX_LANES;
    return lanes < most ? lanes : most;
}

// If the vectors cannot be aligned, even by starting a row with a short one, a thread's lanes lie a warp
// apart, so that each narrow load is contiguous across the warp. A row too short for that takes fewer lanes.
void choose_lanes(Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    int axis = emitter->vector_axis;
    emitter->lanes = emitter->is_part ? PART_LANES : 1;
    if (axis == NO_AXIS)
        return;
    ExprList accesses = contiguous_accesses(kernel, axis);
    int64_t extent = expr_example(kernel->domain.at[axis]);
    for (int lanes = emitter->is_part ? PART_LANES : widest_lanes(emitter, &accesses); lanes > 1;
         lanes /= 2) {
        bool aligned = extent >= lanes;
        FOR_EACH (access, accesses)
            aligned &= is_aligned((*access)->args[1], &kernel->domain, axis, lanes);
        if (aligned || emitter->is_part || extent >= (int64_t)TRIPS_IN_FLIGHT * WARP * lanes) {
            emitter->lanes = lanes;
            emitter->row_offset = aligned ? NULL : shared_row_offset(kernel, axis, &accesses, lanes);
            emitter->lane_step = aligned || emitter->row_offset ? 1 : WARP;
            return;
        }
    }
}

static bool sweeps_along_rows(const Nest *nest) {
    return nest->emitter->vector_axis == NO_AXIS || nest->emitter->vector_axis >= nest->kernel->parallel;
}

static int usual_team(const Nest *nest) {
    int64_t rows = expr_example(product_of_axes(nest, 0, nest->kernel->parallel));
    // The short vector at a row's start is no reason for a larger team.
    int64_t trips = expr_example(all_sweep_trips(nest)) - (nest->emitter->row_offset != NULL);
    int team = 1;
    if (sweeps_along_rows(nest)) {
        // A warp needs no barrier and shares its block with other rows, which is worth more trips if they are
        // narrow.
        int64_t in_a_warp = (int64_t)WARP * TRIPS_IN_FLIGHT * (nest->emitter->lanes < MAX_LANES ? 2 : 1);
        while (team < MAX_TEAM && team < trips &&
               (team < WARP || (trips > (int64_t)team * TRIPS_IN_FLIGHT && trips > in_a_warp) ||
                rows * team < MANY_THREADS))
            team *= 2;
        return team;
    }
    // Neighbouring threads take neighbouring rows, a cache line's worth at least.
    while (team < WARP && trips > MAX_UNROLLED_TRIPS && trips > (int64_t)team * TRIPS_IN_FLIGHT &&
           rows * team < MANY_THREADS)
        team *= 2;
    return team;
}

Block choose_block(const Nest *nest) {
    const Emitter *emitter = nest->emitter;
    if (emitter->is_part)
        return (Block){PART_THREADS, 1, 1};
    int team = emitter->code->team ? emitter->code->team : usual_team(nest);
    if (team > 1 && !sweeps_along_rows(nest))
        return (Block){2 * BLOCK_THREADS, team, 2 * BLOCK_THREADS / team};
    if (team > WARP)
        return (Block){team, team, 1};
    int64_t rows = expr_example(product_of_axes(nest, 0, nest->kernel->parallel));
    int64_t row_points = expr_example(all_sweep_trips(nest)) * emitter->lanes;
    int threads = BLOCK_THREADS;
    while (threads < MAX_TEAM && threads / team * row_points < BLOCK_POINTS &&
           rows * team > (int64_t)threads * MANY_BLOCKS)
        threads *= 2;
    return (Block){threads, team, 1};
}

bool indices_fit_narrow(const Kernel *kernel, const Dims *trips) {
    ExprPool *pool = kernel->stages.items->offset->pool;
    Dims rows = dims_slice(trips, 0, kernel->parallel),
         sweep = dims_slice(trips, kernel->parallel, trips->rank);
    ExprList expressions = kernel_expressions(kernel);
    FOR_EACH (port, kernel->ports)
        expr_collect(port->value, &(Map){0}, &expressions);
    bool fit = fits_narrow(dims_product(pool, &rows)) && fits_narrow(dims_product(pool, &sweep));
    FOR_EACH (expr, expressions)
        fit &= (*expr)->dtype != DTYPE_INDEX || fits_narrow(*expr);
    return fit;
}

ExprList streamed_weights(const Nest *nest) {
    const Emitter *emitter = nest->emitter;
    const Kernel *kernel = nest->kernel;
    uint32_t rows = (1U << kernel->parallel) - 1;
    ExprList weights = {0};
    FOR_EACH (stage, kernel->stages) {
        if (stage->per_point && stage->node->kind != NODE_REDUCE && stage->stored)
            return (ExprList){0};
        ExprList reads = stage->node->kind == NODE_REDUCE ? stage_accesses(kernel, stage) : (ExprList){0};
        FOR_EACH (at, reads) {
            Expr *read = *at;
            Expr *offset = read->args[1];
            Storage storage = emitter->schedule->values[read->node->id].buffer->storage;
            if ((storage == STORAGE_INPUT || storage == STORAGE_PREPARED) && !(read->args[0]->axes & ~rows) &&
                !((offset->uses | read->args[0]->uses) & USES_MEMORY) && offset->axes & rows &&
                offset->axes & ~rows && offset_steps_by_one(offset, emitter->vector_axis))
                PUSH(emitter->arena, weights, read);
        }
    }
    return weights;
}

// The runtime times the other shapes by launching them again and again on the same memory.
static bool is_worth_tuning(const Nest *nest) {
    const Emitter *emitter = nest->emitter;
    const Kernel *kernel = nest->kernel;
    for (int i = 0; i < emitter->code->arguments.written; i++)
        if (emitter->code->arguments.buffers.items[i]->storage == STORAGE_INPUT)
            return false;
    // Launched again, a matrix-vector product would find its weights in the cache, as it never does in use.
    return emitter->tunable && !emitter->is_part && !kernel->constant && !kernel_is_sequential(kernel) &&
           dims_example_product(emitter->schedule->graph->pool, &kernel->domain) >= POINTS_WORTH_TUNING &&
           !(sums_in_one_sweep(kernel) && sweeps_along_rows(nest) && streamed_weights(nest).count);
}

bool rows_fit_registers(const Nest *nest, int rows, const Expr *trips) {
    enum { MAX_KEPT_VALUES = 96 };
    return !rows || trips->high <= MAX_KEPT_VALUES / (rows * nest->emitter->lanes);
}

// The longest unrolled sweeps take a second to compile, as do those that must compute their rows again.
static bool is_slow_to_compile(const Nest *nest, int team) {
    const Expr *trips = expr_ceil_div(all_sweep_trips(nest), expr_index(nest->sweep_trips->pool, team));
    int rows = 0;
    FOR_EACH (stage, nest->kernel->stages)
        rows += outlives_its_pass(nest->kernel, stage);
    bool loses_rows =
        rows_fit_registers(nest, rows, nest->sweep_trips) && !rows_fit_registers(nest, rows, trips);
    return trips->high <= MAX_UNROLLED_TRIPS && (trips->low > MAX_UNROLLED_TRIPS / 2 || loses_rows);
}

void offer_other_teams(const Nest *nest) {
    KernelCode *code = nest->emitter->code;
    const int teams[] = {2 * nest->team, nest->team / 2};
    for (int i = 0; !code->team && nest->team > 1 && i < COUNT_OF(teams) && is_worth_tuning(nest); i++) {
        if (teams[i] > (sweeps_along_rows(nest) ? 2 * MAX_TEAM : WARP) || is_slow_to_compile(nest, teams[i]))
            continue;
        KernelCode other = {.team = teams[i], .faults = code->faults, .alternative = code->alternative};
        code->alternative = arena_copy(nest->emitter->arena, &other, sizeof other);
    }
}
