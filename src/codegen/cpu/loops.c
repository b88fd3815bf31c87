// Loop kernels: the rows are divided among the threads, and each row is swept once for each pass.
#include "codegen/cpu/emitter.h"

// A float sum is moved into a float64 total after this many terms, so that its error does not grow.
enum { SUM_BLOCK = 32 };

// The variables that carry a stage through a sweep, or from one sweep to a later one.
typedef struct Carry {
    const char *accumulator, *total, *row;
} Carry;

typedef struct Nest {
    Emitter *emitter;
    const Kernel *kernel;
    // The iterations of each axis's loop, and of a whole sweep.
    Dims trips;
    Expr *sweep_trips;
    Carry *carries;
} Nest;

static bool sweeps(const Kernel *kernel, const Stage *stage) {
    return stage->per_point && kernel->parallel < kernel->domain.rank;
}

static Carry *carry_of(const Nest *nest, const Stage *stage) {
    return &nest->carries[stage - nest->kernel->stages.items];
}

static const char *vector_type(Emitter *emitter, Dtype dtype) {
    return FORMAT(emitter, "v%s", register_of(dtype));
}

const char *emit_map_stage(Emitter *emitter, const Stage *stage) {
    const char *value = emit_vector(emitter, stage->body);
    add_binding(emitter, FORM_VECTOR, stage->node, value);
    return value;
}

void emit_stage_write(Emitter *emitter, const Stage *stage) {
    if (stage->stored)
        emit_write(emitter, stage->node, stage->offset, stage->guard,
                   find_binding(emitter, FORM_VECTOR, stage->node));
}

static bool is_read_in_pass(const Kernel *kernel, const Stage *source, int first, int last) {
    FOR_EACH (stage, kernel->stages) {
        ExprList expressions =
            stage->pass >= first && stage->pass <= last ? stage_expressions(stage) : (ExprList){0};
        FOR_EACH (expr, expressions)
            if ((*expr)->op == OP_READ && (*expr)->node == source->node)
                return true;
    }
    return false;
}

// A value that a later pass needs, and that is not written to a tensor anyway, is kept in a row of vectors.
static void allocate_rows(Nest *nest) {
    Emitter *emitter = nest->emitter;
    const Kernel *kernel = nest->kernel;
    LIST(const Stage *) kept = {0};
    Text size = text_create(emitter->arena);
    FOR_EACH (stage, kernel->stages)
        if (sweeps(kernel, stage) && stage->node->kind == NODE_MAP && !stage->stored &&
            is_read_in_pass(kernel, stage, stage->pass + 1, INT32_MAX)) {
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

// Hoists from the stages of one pass, or of all for a negative one.
static void hoist_stages(const Nest *nest, int pass) {
    FOR_EACH (stage, nest->kernel->stages)
        if (pass < 0 || (stage->pass == pass && stage->per_point)) {
            hoist(nest->emitter, stage->body);
            hoist(nest->emitter, stage->offset);
        }
}

// ---- one sweep ----

static const char *identity(Emitter *emitter, const Node *node) {
    return emit_vector(emitter, expr_constant(node->graph->pool, node->dtype,
                                              scalar_identity(node->loop.combine, node->dtype)));
}

static const char *combined(Emitter *emitter, const Node *node, const char *a, const char *b) {
    return rounded(
        emitter, node->dtype,
        FORMAT(emitter, "%s_%s(%s, %s)", op_info(node->loop.combine)->name, register_of(node->dtype), a, b));
}

static const char *widened(Emitter *emitter, const Node *node, const char *value) {
    return node->dtype == DTYPE_F64 ? value : FORMAT(emitter, "f64_from_f32(%s)", value);
}

static void begin_stage(const Nest *nest, const Stage *stage) {
    Emitter *emitter = nest->emitter;
    const Node *node = stage->node;
    Carry *carry = carry_of(nest, stage);
    if (node->kind != NODE_REDUCE && node->kind != NODE_SCAN)
        return;
    carry->accumulator = declare(emitter, vector_type(emitter, node->dtype), identity(emitter, node));
    if (node->kind == NODE_REDUCE && node->loop.combine == OP_ADD && dtype_is_float(node->dtype) &&
        nest->sweep_trips->high > 2L * SUM_BLOCK)
        carry->total = declare(emitter, "vf64", "splat_f64(0)");
}

static void emit_scatter(Emitter *emitter, const Stage *stage) {
    Node *node = stage->node;
    const char *value = emit_vector(emitter, stage->body);
    if (!node->loop.overwrite) {
        const char *old = emit_read(emitter, node_read(node, stage->offset, stage->guard));
        value = combined(emitter, node, old, value);
    }
    emit_write(emitter, node, stage->offset, stage->guard, value);
}

static void emit_point(const Nest *nest, const Stage *stage) {
    Emitter *emitter = nest->emitter;
    const Node *node = stage->node;
    const Carry *carry = carry_of(nest, stage);
    if (node->kind == NODE_SCATTER) {
        emit_scatter(emitter, stage);
    } else if (carry->accumulator) {
        const char *value = emit_vector(emitter, stage->body);
        if (emitter->has_tail && emitter->vector_axis >= nest->kernel->parallel)
            value = FORMAT(emitter, "select_%s(first_lanes(n), %s, %s)", register_of(node->dtype), value,
                           identity(emitter, node));
        LINE(emitter, "%s = %s;", carry->accumulator, combined(emitter, node, carry->accumulator, value));
        if (node->kind == NODE_SCAN)
            add_binding(emitter, FORM_VECTOR, node, carry->accumulator);
    } else {
        const char *value = emit_map_stage(emitter, stage);
        if (carry->row)
            LINE(emitter, "%s[k] = %s;", carry->row, value);
    }
}

static void end_point(const Nest *nest, const Stage *stage) {
    Emitter *emitter = nest->emitter;
    const Carry *carry = carry_of(nest, stage);
    if (stage->node->kind == NODE_MAP || stage->node->kind == NODE_SCAN)
        emit_stage_write(emitter, stage);
    if (!carry->total)
        return;
    LINE(emitter, "if (__builtin_expect(k %% %d == %d, 0)) {", SUM_BLOCK, SUM_BLOCK - 1);
    LINE(emitter, "%s = add_f64(%s, %s);", carry->total, carry->total,
         widened(emitter, stage->node, carry->accumulator));
    LINE(emitter, "%s = %s;", carry->accumulator, identity(emitter, stage->node));
    LINE(emitter, "}");
}

static void end_stage(const Nest *nest, const Stage *stage) {
    Emitter *emitter = nest->emitter;
    const Node *node = stage->node;
    const Carry *carry = carry_of(nest, stage);
    if (node->kind != NODE_REDUCE)
        return;
    const char *value = carry->accumulator;
    if (carry->total)
        value = FORMAT(emitter, "add_f64(%s, %s)", carry->total, widened(emitter, node, value));
    if (emitter->vector_axis >= nest->kernel->parallel)
        value = FORMAT(emitter, "reduce_%s_%s(%s)", op_info(node->loop.combine)->name,
                       carry->total ? "f64" : register_of(node->dtype), value);
    if (carry->total && node->dtype == DTYPE_F32)
        value = FORMAT(emitter, "f32_from_f64(%s)", value);
    add_binding(emitter, FORM_VECTOR, node,
                declare(emitter, vector_type(emitter, node->dtype), rounded(emitter, node->dtype, value)));
}

static void for_stages_of_sweep(const Nest *nest, int pass,
                                void (*emit)(const Nest *nest, const Stage *stage)) {
    FOR_EACH (stage, nest->kernel->stages)
        if (stage->pass == pass && stage->per_point)
            emit(nest, stage);
}

static void emit_sweep(const Nest *nest, int pass) {
    Emitter *emitter = nest->emitter;
    const Kernel *kernel = nest->kernel;
    for_stages_of_sweep(nest, pass, begin_stage);
    LINE(emitter, "k = 0;");
    for (int axis = kernel->parallel; axis < kernel->domain.rank; axis++) {
        hoist_stages(nest, pass);
        LINE(emitter, "for (int64_t i%d = 0; i%d < %s; i%d%s%s) {", axis, axis,
             emit_scalar(emitter, kernel->domain.at[axis]), axis,
             axis == emitter->vector_axis ? " += LANES" : "++",
             axis == kernel->domain.rank - 1 ? ", k++" : "");
        open_scope(emitter, 1U << axis);
        count_active_lanes(nest, axis);
    }
    FOR_EACH (stage, kernel->stages) {
        const char *row = carry_of(nest, stage)->row;
        if (row && stage->pass < pass && is_read_in_pass(kernel, stage, pass, pass))
            add_binding(
                emitter, FORM_VECTOR, stage->node,
                declare(emitter, vector_type(emitter, stage->node->dtype), FORMAT(emitter, "%s[k]", row)));
    }
    for_stages_of_sweep(nest, pass, emit_point);
    for_stages_of_sweep(nest, pass, end_point);
    for (int axis = kernel->parallel; axis < kernel->domain.rank; axis++)
        close_scope(emitter);
    for_stages_of_sweep(nest, pass, end_stage);
}

// ---- rows ----

static void emit_row(const Nest *nest) {
    const Kernel *kernel = nest->kernel;
    if (kernel->parallel == kernel->domain.rank) {
        for_stages_of_sweep(nest, 0, emit_point);
        for_stages_of_sweep(nest, 0, end_point);
        return;
    }
    LINE(nest->emitter, "int64_t k;");
    for (int pass = 0, left = kernel->stages.count; left > 0; pass++) {
        bool has_sweep = false;
        FOR_EACH (stage, kernel->stages) {
            left -= stage->pass == pass;
            has_sweep |= stage->pass == pass && stage->per_point;
            if (stage->pass == pass && !stage->per_point)
                emit_map_stage(nest->emitter, stage);
        }
        if (has_sweep)
            emit_sweep(nest, pass);
    }
    FOR_EACH (stage, kernel->stages)
        if (!stage->per_point || stage->node->kind == NODE_REDUCE)
            emit_stage_write(nest->emitter, stage);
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
        hoist_stages(nest, -1);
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
    Nest nest = {emitter, &kernel, kernel.domain, NULL,
                 NEW_ARRAY(emitter->arena, Carry, kernel.stages.count)};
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
        hoist_stages(&nest, -1);
        emit_rows(&nest);
    } else {
        emit_row(&nest);
    }
    end_function(emitter, "void " KERNEL_NAME "(const braze_call *call)");
    emitter->kernel = NULL;
}
