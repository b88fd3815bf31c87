// Loop kernels on a GPU. A team of threads takes one row, or one vector of neighbouring rows, and its
// members take turns along the sweep. A map is the case of a team of one and no sweep.
#include "codegen/cuda/cuda.h"
#include "codegen/cuda/loop_shape.h"
#include "package/gpu_steps.h"

enum { MAX_PREFETCHED_TRIPS = 8 };

bool define_axes(const Nest *nest, const char *trip, int begin, int end) {
    Emitter *emitter = nest->emitter;
    const char *type = emitter->index_type;
    for (int axis = end - 1; axis >= begin; axis--) {
        const char *trips = emit_scalar(emitter, nest->trips.at[axis]);
        const char *step = axis == begin ? trip : FORMAT(emitter, "%s %% (%s)", trip, trips);
        if (axis == emitter->vector_axis)
            step = FORMAT(emitter, emitter->lane_step == 1 ? "%s * LANES" : "interleaved(%s)", step);
        LINE(emitter, "%s i%d = %s;", type, axis, step);
        if (axis > begin)
            LINE(emitter, "%s /= %s;", trip, trips);
        emitter->scope->axes |= 1U << axis;
    }
    int axis = emitter->vector_axis;
    if (!emitter->has_tail || axis < begin || axis >= end)
        return false;
    LINE(emitter, "int n = lanes_left(%s - i%d, %d);", emit_scalar(emitter, nest->kernel->domain.at[axis]),
         axis, emitter->lane_step);
    return true;
}

// The same for a sweep with a `row_offset`, whose first vector starts `early` by some lanes and lacks them.
static bool define_shifted_axis(const Nest *nest) {
    Emitter *emitter = nest->emitter;
    int axis = emitter->vector_axis;
    const char *extent = emit_scalar(emitter, nest->kernel->domain.at[axis]);
    LINE(emitter, "%s i%d = k || trip ? trip * LANES - early : 0;", emitter->index_type, axis);
    // Said outright, so that the compiler sees that only the first and last trips need masks.
    LINE(emitter, "bool whole = k && (k + 1) * (TEAM * LANES) <= %s;", extent);
    LINE(emitter, "int n = whole ? LANES : smaller(lanes_left(%s - i%d, 1), trip ? LANES : LANES - early);",
         extent, axis);
    emitter->scope->axes |= 1U << axis;
    return true;
}

// As when a gradient is summed for a bias while it is made. Unrolling all of that takes seconds to compile.
static bool maps_down_columns(const Nest *nest) {
    const Kernel *kernel = nest->kernel;
    bool maps = false;
    FOR_EACH (stage, kernel->stages) {
        if (outlives_its_pass(kernel, stage))
            return false;
        maps |= stage->per_point && stage->node->kind == NODE_MAP;
    }
    return maps && nest->emitter->vector_axis != NO_AXIS && nest->emitter->vector_axis < kernel->parallel;
}

static bool is_unrolled(const Nest *nest) {
    return nest->sweep_trips->op == OP_CONSTANT && nest->sweep_trips->integer <= MAX_UNROLLED_TRIPS;
}

static void open_sweep(const Nest *nest) {
    Emitter *emitter = nest->emitter;
    const char *count = emit_scalar(emitter, nest->sweep_trips);
    if (maps_down_columns(nest))
        LINE(emitter, "#pragma unroll 2");
    else if (is_unrolled(nest))
        LINE(emitter, "#pragma unroll");
    else
        LINE(emitter, "#pragma unroll %d", TRIPS_IN_FLIGHT);
    LINE(emitter, "for (%s k = 0; k < %s; k++) {", emitter->index_type, count);
    open_scope(emitter, 0);
    LINE(emitter, "u%s trip = k * TEAM + member;", emitter->index_type);
}

static void define_point(const Nest *nest) {
    const Kernel *kernel = nest->kernel;
    if (nest->emitter->row_offset ? define_shifted_axis(nest)
                                  : define_axes(nest, "trip", kernel->parallel, kernel->domain.rank))
        LINE(nest->emitter, "if (n <= 0) continue;");
}

void open_points(const Nest *nest) {
    Emitter *emitter = nest->emitter;
    open_sweep(nest);
    if (!expr_exact_quotient(all_sweep_trips(nest), expr_index(nest->sweep_trips->pool, nest->team)))
        LINE(emitter, "if (trip >= %s) continue;", emit_scalar(emitter, all_sweep_trips(nest)));
    define_point(nest);
}

// Masks would take more instructions than the work, and keep a thread's loads from being in flight together.
// So the whole vectors of a row, trips [first, end), have a loop of their own.
static void emit_whole_vectors_then_edges(const Nest *nest, int pass) {
    Emitter *emitter = nest->emitter;
    int axis = emitter->vector_axis, step = emitter->lane_step;
    const char *type = emitter->index_type, *early = emitter->row_offset ? "early" : "0";
    const char *extent = emit_scalar(emitter, nest->kernel->domain.at[axis]);
    const char *first = declare(emitter, "int", FORMAT(emitter, "%s > 0", early));
    const char *end = declare(emitter, type,
                              FORMAT(emitter, "max_index((u%s)(%s + %s) / (LANES * %d) * %d, %s)", type,
                                     extent, early, step, step, first));
    LINE(emitter, "#pragma unroll %d", TRIPS_IN_FLIGHT);
    LINE(emitter, "for (%s k = 0, trip = %s + member; trip < %s; k++, trip += TEAM) {", type, first, end);
    open_scope(emitter, 1U << axis);
    LINE(emitter, "%s i%d = %s - %s;", type, axis, step == 1 ? "trip * LANES" : "interleaved(trip)", early);
    emitter->has_tail = false;
    emit_point(nest, pass);
    emitter->has_tail = true;
    close_scope(emitter);

    LINE(emitter, "#pragma unroll 1");
    LINE(emitter, "for (int k = 0, edge = member - %s; edge < %d; edge += TEAM) {", first, step);
    open_scope(emitter, 0);
    LINE(emitter, "u%s trip = edge < 0 ? 0 : %s + edge;", type, end);
    define_point(nest);
    emit_point(nest, pass);
    close_scope(emitter);
}

static void emit_sweep(const Nest *nest, int pass) {
    Emitter *emitter = nest->emitter;
    const Kernel *kernel = nest->kernel;
    begin_sweep(nest, pass);
    hoist_stages(nest, pass);
    if (emitter->has_tail && !is_unrolled(nest) && emitter->vector_axis == kernel->parallel &&
        kernel->parallel == kernel->domain.rank - 1) {
        emit_whole_vectors_then_edges(nest, pass);
    } else {
        open_points(nest);
        emit_point(nest, pass);
        close_scope(emitter);
    }
    end_sweep(nest, pass);
}

// Keeps the memory busy while earlier kernels finish.
static void prefetch_weights(const Nest *nest) {
    Emitter *emitter = nest->emitter;
    if (emitter->target->capability < GPU_FIRST_WITH_OVERLAP || emitter->vector_axis == NO_AXIS ||
        nest->sweep_trips->high > MAX_PREFETCHED_TRIPS)
        return;
    ExprList weights = streamed_weights(nest);
    if (!weights.count)
        return;
    open_points(nest);
    FOR_EACH (read, weights) {
        const char *guard = emit_scalar(emitter, (*read)->args[0]);
        const char *offset = emit_scalar(emitter, (*read)->args[1]);
        LINE(emitter, "if (%s) prefetch(%s + %s);", guard, buffer_name(emitter, (*read)->node), offset);
    }
    close_scope(emitter);
}

// The whole team takes part in every step of a scan, so a member past the end repeats the last element.
static void emit_team_scan(const Nest *nest, int pass) {
    Emitter *emitter = nest->emitter;
    const Stage *stage = nest->kernel->stages.items;
    const Node *node = stage->node;
    begin_sweep(nest, pass);
    open_sweep(nest);
    const char *length = emit_scalar(emitter, all_sweep_trips(nest));
    LINE(emitter, "bool inside = trip < %s;", length);
    LINE(emitter, "trip = inside ? trip : %s - 1;", length);
    define_axes(nest, "trip", nest->kernel->parallel, nest->kernel->domain.rank);
    const char *scanned = FORMAT(emitter, "team_scan(%s, %s, %s_%s)", emit_vector(emitter, stage->body),
                                 carry_of(nest, stage)->accumulator, op_info(node->loop.combine)->name,
                                 register_of(node->dtype));
    add_binding(emitter, FORM_VECTOR, node,
                declare(emitter, vector_type(emitter, node->dtype), rounded(emitter, node->dtype, scanned)));
    LINE(emitter, "if (!inside) continue;");
    emit_stage_write(emitter, stage);
    close_scope(emitter);
}

static void keep_rows_in_registers(const Nest *nest) {
    Emitter *emitter = nest->emitter;
    const Expr *trips = nest->sweep_trips;
    int rows = 0;
    FOR_EACH (stage, nest->kernel->stages) {
        if (!is_unrolled(nest) || !outlives_its_pass(nest->kernel, stage))
            continue;
        if (!rows_fit_registers(nest, ++rows, trips))
            return;
        const char *row = carry_of(nest, stage)->row =
            FORMAT(emitter, "row%d", (int)(stage - nest->kernel->stages.items));
        LINE(emitter, "%s %s[%d];", vector_type(emitter, stage->node->dtype), row, (int)trips->integer);
    }
}

// Along the last dimension, or with few rows, a team scans each row. Otherwise one thread does.
static bool scans_in_teams(const Kernel *kernel) {
    const Stage *stage = kernel->stages.items;
    if (stage->node->kind != NODE_SCAN)
        return false;
    Dims rows = dims_slice(&kernel->domain, 0, kernel->parallel);
    return offset_steps_by_one(stage->offset, kernel->parallel) ||
           dims_example_product(stage->offset->pool, &rows) < MAX_TEAM;
}

// Counts the trips along the vector axis, and notes whether a vector can be partly past its end.
static void count_trips(Nest *nest) {
    Emitter *emitter = nest->emitter;
    ExprPool *pool = emitter->schedule->graph->pool;
    int axis = emitter->vector_axis;
    if (axis == NO_AXIS)
        return;
    Expr *covered = expr_index(pool, (int64_t)emitter->lanes * emitter->lane_step);
    Expr *extent = expr_add(nest->kernel->domain.at[axis],
                            expr_index(pool, emitter->row_offset ? emitter->lanes - 1 : 0));
    nest->trips.at[axis] = expr_mul(expr_ceil_div(extent, covered), expr_index(pool, emitter->lane_step));
    emitter->has_tail = emitter->row_offset || !expr_exact_quotient(extent, covered);
}

static void emit_teams(const Nest *nest, Block block) {
    Emitter *emitter = nest->emitter;
    const Kernel *kernel = nest->kernel;
    Expr *tasks = product_of_axes(nest, 0, kernel->parallel);
    LINE(emitter, "u%s task = team_number<u%s>(%s);", emitter->index_type, emitter->index_type,
         emitter->is_part ? "block" : "blockIdx.x");
    if (kernel->parallel < kernel->domain.rank)
        LINE(emitter, "int member = team_member();");
    LINE(emitter, "if (task >= %s) return;", emit_scalar(emitter, tasks));
    if (define_axes(nest, "task", 0, kernel->parallel))
        LINE(emitter, "if (n <= 0) return;");
    if (emitter->row_offset)
        LINE(emitter, "int early = (%s) & (LANES - 1);", emit_scalar(emitter, emitter->row_offset));
    if (!emitter->is_part) {
        prefetch_weights(nest);
        await_earlier_kernels(emitter);
    }
    keep_rows_in_registers(nest);
    emit_row(nest);
    offer_other_teams(nest);
    end_gpu_kernel(emitter, block, expr_ceil_div(tasks, expr_index(tasks->pool, block.threads / block.team)),
                   "");
}

void emit_gpu_loop_kernel(Emitter *emitter) {
    Kernel *kernel = NEW(emitter->arena, Kernel);
    *kernel = kernel_copy(emitter->arena, emitter->kernel);
    bool atomic = kernel->stages.items->node->kind == NODE_SCATTER &&
                  kernel->parallel < kernel->domain.rank && !emitter->deterministic;
    if (atomic)
        kernel->parallel = kernel->domain.rank;
    emitter->kernel = kernel;
    begin_function(emitter);
    bool team_scan = scans_in_teams(kernel);
    emitter->vector_axis = team_scan ? NO_AXIS : arrange_loops(kernel, MAX_LANES);
    if (emit_tiled_map(emitter, kernel))
        return;
    choose_lanes(emitter);

    Nest nest = nest_create(emitter, team_scan ? emit_team_scan : emit_sweep);
    nest.atomic = atomic;
    count_trips(&nest);
    Block block =
        kernel_is_sequential(kernel) && !team_scan ? (Block){BLOCK_THREADS, 1, 1} : choose_block(&nest);
    nest.team = block.team;
    nest.sweep_trips =
        expr_ceil_div(all_sweep_trips(&nest), expr_index(emitter->schedule->graph->pool, block.team));
    if (indices_fit_narrow(kernel, &nest.trips))
        emitter->index_type = "int32_t";
    if (!emit_matrix_vector(nest, kernel))
        emit_teams(&nest, block);
}
