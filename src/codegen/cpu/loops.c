// Loop kernels: the rows are divided among the threads, and each row is swept once for each pass.
#include "codegen/cpu/cpu.h"
#include "codegen/stages.h"

// A value that a later pass needs, and that is not written to a tensor anyway, is kept in a row of vectors.
static void allocate_rows(Nest *nest) {
    Emitter *emitter = nest->emitter;
    const Kernel *kernel = nest->kernel;
    LIST(const Stage *) kept = {0};
    Text size = text_create(emitter->arena);
    FOR_EACH (stage, kernel->stages)
        if (outlives_its_pass(kernel, stage) && !stage->stored) {
            text_print(&size, "%ssizeof(%s)", kept.count ? " + " : "",
                       vector_type(emitter, stage->node->dtype));
            PUSH(emitter->arena, kept, stage);
        }
    if (!kept.count)
        return;
    LINE(emitter, "int64_t length = (%s + 7) / 8 * 8;", emit_scalar(emitter, nest->sweep_trips));
    LINE(emitter, "void *scratch = call->scratch(call, length * (%s));", size.data);
    LINE(emitter, "if (!scratch) return;");
    const char *start = "scratch";
    FOR_EACH (stage, kept) {
        const char *row = FORMAT(emitter, "row%d", (int)(stage - kept.items));
        LINE(emitter, "%s *%s = %s;", vector_type(emitter, (*stage)->node->dtype), row, start);
        carry_of(nest, *stage)->row = row;
        start = FORMAT(emitter, "(void *)(%s + length)", row);
    }
}

static void count_active_lanes(const Nest *nest, int axis) {
    Emitter *emitter = nest->emitter;
    if (axis == emitter->vector_axis && emitter->has_tail)
        LINE(emitter, "int n = min_index(%s - i%d, LANES);",
             emit_scalar(emitter, nest->kernel->domain.at[axis]), axis);
}

static void prefetch_in_later_row(const Nest *nest, const Expr *access) {
    enum { LEAST_BYTES_AHEAD = 2048 };
    Emitter *emitter = nest->emitter;
    Expr *offset = access->args[1], *down = expr_stride(offset, nest->kernel->parallel - 1);
    if (!down || !offset_steps_by_one(offset, emitter->vector_axis) || down->low <= 0 ||
        offset->uses & USES_MEMORY)
        return;
    int64_t bytes = down->low * dtype_bytes(access->dtype);
    int rows = down->op == OP_CONSTANT && bytes < LEAST_BYTES_AHEAD ? (int)(LEAST_BYTES_AHEAD / bytes) : 1;
    LINE(emitter, "__builtin_prefetch(%s + %s + %d * %s);", buffer_name(emitter, access->node),
         emit_scalar(emitter, offset), rows, emit_scalar(emitter, down));
}

// A row's second sweep works on what is in cache, so memory would stand idle. It fetches what a later row
// reads first, and each sweep after it what that row writes.
static void prefetch_later_row(const Nest *nest, int pass) {
    const Kernel *kernel = nest->kernel;
    if (pass == 0 || kernel->parallel == 0 || nest->emitter->vector_axis < kernel->parallel)
        return;
    FOR_EACH (stage, kernel->stages) {
        ExprList accesses = stage->per_point ? stage_accesses(kernel, stage) : (ExprList){0};
        FOR_EACH (access, accesses)
            if ((*access)->node == stage->node ? stage->pass == pass : stage->pass == 0 && pass == 1)
                prefetch_in_later_row(nest, *access);
    }
}

static void emit_sweep(const Nest *nest, int pass) {
    Emitter *emitter = nest->emitter;
    const Kernel *kernel = nest->kernel;
    begin_sweep(nest, pass);
    LINE(emitter, "%sk = 0;", pass ? "" : "int64_t ");
    for (int axis = kernel->parallel; axis < kernel->domain.rank; axis++) {
        hoist_stages(nest, pass);
        LINE(emitter, "for (int64_t i%d = 0; i%d < %s; i%d%s%s) {", axis, axis,
             emit_scalar(emitter, kernel->domain.at[axis]), axis,
             axis == emitter->vector_axis ? " += LANES" : "++",
             axis == kernel->domain.rank - 1 ? ", k++" : "");
        open_scope(emitter, 1U << axis);
        count_active_lanes(nest, axis);
    }
    emit_point(nest, pass);
    prefetch_later_row(nest, pass);
    for (int axis = kernel->parallel; axis < kernel->domain.rank; axis++)
        close_scope(emitter);
    end_sweep(nest, pass);
}

static void define_axis(const Nest *nest, int axis, const char *trip) {
    LINE(nest->emitter, "int64_t i%d = %s%s;", axis, trip,
         axis == nest->emitter->vector_axis ? " * LANES" : "");
    nest->emitter->scope->axes |= 1U << axis;
    count_active_lanes(nest, axis);
}

// A thread's share is a range of the flattened row loops. It is walked in runs along the innermost one,
// so that the outer indices are worked out once for each run.
static void emit_rows(const Nest *nest) {
    Emitter *emitter = nest->emitter;
    int last = nest->kernel->parallel - 1;
    const char *trips[BRAZE_MAX_RANK];
    for (int axis = 0; axis <= last; axis++)
        trips[axis] = emit_scalar(emitter, nest->trips.at[axis]);
    if (last > 0) {
        LINE(emitter, "for (uint64_t task = begin, first, stop; task < end; task += stop - first) {");
        open_scope(emitter, 0);
        LINE(emitter, "first = task %% (%s);", trips[last]);
        LINE(emitter, "stop = min_index(%s, first + end - task);", trips[last]);
        LINE(emitter, "uint64_t outer = task;");
        for (int axis = last - 1; axis >= 0; axis--) {
            LINE(emitter, "outer /= %s;", trips[axis + 1]);
            define_axis(nest, axis, axis ? FORMAT(emitter, "outer %% (%s)", trips[axis]) : "outer");
        }
        hoist_stages(nest, ALL_PASSES);
    }
    LINE(emitter, "for (int64_t trip = %s; trip < %s; trip++) {", last > 0 ? "first" : "begin",
         last > 0 ? "stop" : "end");
    open_scope(emitter, 0);
    define_axis(nest, last, "trip");
    emit_row(nest);
    close_scope(emitter);
    if (last > 0)
        close_scope(emitter);
}

void emit_loop_kernel(Emitter *emitter) {
    Kernel kernel = kernel_copy(emitter->arena, emitter->kernel);
    ExprPool *pool = emitter->schedule->graph->pool;
    emitter->kernel = &kernel;
    begin_function(emitter);
    int axis = emitter->vector_axis = arrange_loops(&kernel, emitter->lanes);
    Nest nest = nest_create(emitter, emit_sweep);
    if (axis != NO_AXIS) {
        Expr *lanes = expr_index(pool, emitter->lanes);
        nest.trips.at[axis] = expr_ceil_div(kernel.domain.at[axis], lanes);
        emitter->has_tail = !expr_exact_quotient(kernel.domain.at[axis], lanes);
    }
    Dims row_trips = dims_slice(&nest.trips, 0, kernel.parallel);
    Dims sweep_trips = dims_slice(&nest.trips, kernel.parallel, kernel.domain.rank);
    nest.sweep_trips = dims_product(pool, &sweep_trips);

    LINE(emitter, "int64_t tasks = %s;", emit_scalar(emitter, dims_product(pool, &row_trips)));
    LINE(emitter, "int64_t begin = tasks * call->thread / call->threads, end = tasks * (call->thread + 1) / "
                  "call->threads;");
    LINE(emitter, "if (begin == end) return;");
    allocate_rows(&nest);
    if (kernel.parallel > 0) {
        hoist_stages(&nest, ALL_PASSES);
        emit_rows(&nest);
    } else {
        emit_row(&nest);
    }
    end_function(emitter, emitter->shifts ? "static __attribute__((noinline)) void " KERNEL_NAME
                                            "_shifted(const braze_call *call, const int64_t *shifts)"
                                          : "void " KERNEL_NAME "(const braze_call *call)");
    emitter->kernel = NULL;
}
