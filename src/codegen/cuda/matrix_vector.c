// Loop kernels that multiply weights by a vector. A block takes several rows, so the vector is read, and
// perhaps normalized, once for all of them. It loads their weights into registers while the earlier kernels
// are still running, and at the end each of its first threads finishes one row.
#include "codegen/cuda/loop_shape.h"
#include "package/gpu_steps.h"

#include <string.h>

// matrix_vector.cuh, which the build embeds.
extern const char cuda_matrix_vector[];

enum {
    MAX_ROWS = 16,
    ENOUGH_BLOCKS = 128,
    // What a thread aims for: its vectors of one row, and the bytes that it holds of all the block's rows.
    TRIPS = 2,
    HELD_BYTES = 128,
    MAX_HELD_BYTES = 256,
};

// Stages with the same rows. Each kernel of a bundle is one of these, with blocks of its own.
typedef struct Part {
    Expr *guard, *rows;
    // The reductions that are equal in all rows, as a norm's are; the products; and what follows them.
    Kernel shared, products, finish;
    // The products' reads that need not wait for earlier kernels, and the matrices among them.
    ExprList early, weights;
    // What a thread loads for one row.
    int64_t row_bytes;
    int block_rows;
} Part;

typedef LIST(Part) PartList;

static uint32_t row_axes(const Kernel *kernel) {
    return (1U << kernel->parallel) - 1;
}

// ---- recognizing them ----

// No kernel that may still be running writes it.
static bool is_ready_early(const Emitter *emitter, const Expr *read) {
    const Buffer *buffer = emitter->schedule->values[read->node->id].buffer;
    return expr_is(read->args[0], true) && !(read->args[1]->uses & USES_MEMORY) &&
           (read->node->kind == NODE_INPUT ||
            (buffer && buffer->storage == STORAGE_PREPARED && !emitter->kernel->constant));
}

static bool is_among(const Expr *expr, const ExprList *list) {
    FOR_EACH (other, *list)
        if (*other == expr)
            return true;
    return false;
}

static bool is_packed(const Emitter *emitter, const Expr *read) {
    return is_aligned(read->args[1], &emitter->kernel->domain, emitter->vector_axis, emitter->lanes);
}

static Expr *read_in_first_row(Expr *expr, void *shared) {
    return expr->op == OP_READ && kernel_stage(shared, expr->node)
               ? node_read(expr->node, expr_index(expr->pool, 0), expr->args[0])
               : expr;
}

// A guard of a bundle holds in the first rows. NULL for any other.
static Expr *guarded_rows(const Kernel *kernel, Expr *guard) {
    Dims point = dims_slice(&kernel->domain, 0, kernel->parallel);
    Expr *rows = dims_product(guard->pool, &point);
    if (expr_is(guard, true))
        return rows;
    if (kernel->parallel != 1 || rows->op != OP_CONSTANT || guard->uses)
        return NULL;
    int64_t holds = 0, fails = rows->integer;
    while (holds + 1 < fails) {
        point.at[0] = expr_index(guard->pool, (holds + fails) / 2);
        *(expr_is(expr_substitute(guard, &point, NULL), true) ? &holds : &fails) = point.at[0]->integer;
    }
    return expr_index(guard->pool, fails);
}

static int64_t distinct_rows(const Kernel *kernel, const Expr *factor) {
    int64_t rows = 1;
    for (int axis = 0; axis < kernel->parallel; axis++)
        rows *= factor->axes >> axis & 1 ? expr_example(kernel->domain.at[axis]) : 1;
    return rows;
}

static void add_early_read(const Nest *nest, Part *part, Expr *read) {
    const Emitter *emitter = nest->emitter;
    if (is_among(read, &part->early))
        return;
    PUSH(emitter->arena, part->early, read);
    if (read->axes & row_axes(nest->kernel))
        part->row_bytes += nest->sweep_trips->integer * (varies(emitter, read) ? emitter->lanes : 1) *
                           dtype_bytes(read->dtype);
}

static bool add_product(const Nest *nest, Part *part, const Stage *stage) {
    const Emitter *emitter = nest->emitter;
    const Kernel *kernel = nest->kernel;
    Expr *term = stage->body;
    if (stage->node->loop.combine != OP_ADD || term->dtype != DTYPE_F32 || term->op != OP_MUL)
        return false;
    int matrix = distinct_rows(kernel, term->args[1]) > distinct_rows(kernel, term->args[0]);
    uint32_t matrix_rows = term->args[matrix]->axes & ~term->args[!matrix]->axes & row_axes(kernel);
    int earlier_weights = part->weights.count;
    ExprList expressions = stage_expressions(stage);
    FOR_EACH (at, expressions) {
        Expr *read = *at;
        if (read->op != OP_READ || !(read->axes & ~row_axes(kernel)) || !is_ready_early(emitter, read))
            continue;
        bool packed = is_packed(emitter, read), is_weights = packed && read->axes & matrix_rows;
        if (is_weights)
            PUSH(emitter->arena, part->weights, read);
        if (is_weights || (nest->sweep_trips->integer <= TRIPS && (packed || !varies(emitter, read))))
            add_early_read(nest, part, read);
    }
    PUSH(emitter->arena, part->products.stages, *stage);
    return part->weights.count > earlier_weights && part->row_bytes <= MAX_HELD_BYTES;
}

static bool add_stage(const Nest *nest, Part *part, Stage stage) {
    Arena *arena = nest->emitter->arena;
    stage.body = expr_rewrite(stage.body, &(Map){0}, read_in_first_row, &part->shared);
    stage.guard = expr_bool(stage.guard->pool, true);
    if (!stage.per_point) {
        PUSH(arena, part->finish.stages, stage);
        return true;
    }
    ExprList expressions = stage_expressions(&stage);
    FOR_EACH (read, expressions)
        if ((*read)->op == OP_READ && kernel_stage(nest->kernel, (*read)->node) &&
            !kernel_stage(&part->shared, (*read)->node))
            return false;
    if (stage.node->kind != NODE_REDUCE)
        return false;
    if (stage.body->axes & row_axes(nest->kernel))
        return add_product(nest, part, &stage);
    PUSH(arena, part->shared.stages, stage);
    return !stage.stored;
}

// Empty unless the kernel consists of such parts.
static PartList find_parts(const Nest *nest) {
    const Kernel *kernel = nest->kernel;
    const Kernel empty = {.domain = kernel->domain, .parallel = kernel->parallel};
    PartList parts = {0};
    FOR_EACH (stage, kernel->stages) {
        int i = 0;
        while (i < parts.count && parts.items[i].guard != stage->guard)
            i++;
        if (i == parts.count)
            PUSH(nest->emitter->arena, parts,
                 (Part){stage->guard, guarded_rows(kernel, stage->guard), empty, empty, .finish = empty});
        if (!parts.items[i].rows || !add_stage(nest, &parts.items[i], *stage))
            return (PartList){0};
    }
    FOR_EACH (part, parts) {
        if (!part->weights.count)
            return (PartList){0};
        part->block_rows = 1;
        while (part->block_rows < MAX_ROWS && 2 * part->row_bytes * part->block_rows <= HELD_BYTES &&
               expr_example(part->rows) * parts.count >= 2L * part->block_rows * ENOUGH_BLOCKS)
            part->block_rows *= 2;
    }
    return parts;
}

// Rows that share their weights, as those of a batch of two do, become neighbours.
static void put_batch_innermost(Kernel *kernel, const Expr *weights) {
    int order[BRAZE_MAX_RANK], count = 0;
    for (int batch = 0; batch < 2; batch++)
        for (int axis = 0; axis < kernel->parallel; axis++)
            if ((weights->axes >> axis & 1) != (uint32_t)batch)
                order[count++] = axis;
    for (; count < BRAZE_MAX_RANK; count++)
        order[count] = count;
    kernel_permute(kernel, order);
}

// ---- the code ----

// Rows past the end repeat the last one.
static void define_row(const Nest *nest, const Part *part, const char *number) {
    Emitter *emitter = nest->emitter;
    const char *type = emitter->index_type;
    if (expr_exact_quotient(part->rows, expr_index(part->rows->pool, part->block_rows)))
        LINE(emitter, "u%s task = first + %s;", type, number);
    else
        LINE(emitter, "u%s task = smaller<u%s>(first + %s, %s - 1);", type, type, number,
             emit_scalar(emitter, part->rows));
    define_axes(nest, "task", 0, nest->kernel->parallel);
}

static void open_rows(const Nest *nest, const Part *part) {
    LINE(nest->emitter, "#pragma unroll");
    LINE(nest->emitter, "for (int r = 0; r < %d; r++) {", part->block_rows);
    open_scope(nest->emitter, 0);
    define_row(nest, part, "r");
}

static const char *address_of(Emitter *emitter, const Expr *read) {
    const char *offset = emit_scalar(emitter, read->args[1]);
    return FORMAT(emitter, "%s + %s", buffer_name(emitter, read->node), offset);
}

// The variable of an early read. NULL unless the read differs between rows, or does not, as asked.
static const char *held_in(const Nest *nest, const Part *part, int number, bool per_row) {
    if (per_row != !!(part->early.items[number]->axes & row_axes(nest->kernel)))
        return NULL;
    return FORMAT(nest->emitter, "held%d[k][%s]", number, per_row ? "r" : "0");
}

static void load_early_reads(const Nest *nest, const Part *part, bool per_row) {
    Emitter *emitter = nest->emitter;
    for (int i = 0; i < part->early.count; i++) {
        Expr *read = part->early.items[i];
        const char *held = held_in(nest, part, i, per_row);
        if (held && is_packed(emitter, read))
            LINE(emitter, "%s = %s(%s);", held, is_among(read, &part->weights) ? "load_once" : "load_packet",
                 address_of(emitter, read));
        else if (held)
            LINE(emitter, "%s = %s;", held, emit_vector(emitter, read));
    }
}

static void bind_early_reads(const Nest *nest, const Part *part, bool per_row) {
    Emitter *emitter = nest->emitter;
    for (int i = 0; i < part->early.count; i++) {
        Expr *read = part->early.items[i];
        const char *value = held_in(nest, part, i, per_row);
        if (!value)
            continue;
        if (is_packed(emitter, read))
            value = FORMAT(emitter, "unpack(format_%s(), %s)", dtype_name(read->dtype), value);
        add_binding(emitter, FORM_VECTOR, read, declare(emitter, vector_type(emitter, read->dtype), value));
    }
}

static void load_early(const Nest *nest, const Part *part) {
    Emitter *emitter = nest->emitter;
    for (int i = 0; i < part->early.count; i++) {
        const Expr *read = part->early.items[i];
        const char *type = is_packed(emitter, read) ? FORMAT(emitter, "Packet<%s>", element_type(read->dtype))
                                                    : vector_type(emitter, read->dtype);
        LINE(emitter, "%s held%d[%d][%d];", type, i, (int)nest->sweep_trips->integer,
             read->axes & row_axes(nest->kernel) ? part->block_rows : 1);
    }
    open_points(nest);
    load_early_reads(nest, part, false);
    open_rows(nest, part);
    load_early_reads(nest, part, true);
    close_scope(emitter);
    close_scope(emitter);
}

static void emit_shared_reductions(const Nest *nest, const Part *part) {
    Nest shared = *nest;
    shared.kernel = &part->shared;
    shared.carries = NEW_ARRAY(nest->emitter->arena, Carry, part->shared.stages.count);
    for (int pass = 0; part->shared.stages.count && pass < nest->kernel->stages.count; pass++) {
        bool has_sweep = false;
        FOR_EACH (stage, part->shared.stages)
            has_sweep |= stage->pass == pass;
        if (has_sweep)
            nest->emit_sweep(&shared, pass);
    }
}

static void emit_products(const Nest *nest, const Part *part) {
    Emitter *emitter = nest->emitter;
    open_points(nest);
    bind_early_reads(nest, part, false);
    FOR_EACH (stage, part->products.stages)
        hoist(emitter, stage->body);
    open_rows(nest, part);
    bind_early_reads(nest, part, true);
    for (int i = 0; i < part->products.stages.count; i++) {
        Expr *term = part->products.stages.items[i].body;
        const char *first = emit_vector(emitter, term->args[0]),
                   *second = emit_vector(emitter, term->args[1]);
        if (is_exact_product(term))
            LINE(emitter, "sums%d[r] = add_products(sums%d[r], %s, %s);", i, i, first, second);
        else
            LINE(emitter, "sums%d[r] += reduce_add_f32(mul_f32(%s, %s))[0];", i, first, second);
    }
    close_scope(emitter);
    close_scope(emitter);
}

// What is known about the row that the thread finishes does not hold for the block's other rows.
static void emit_sweeps(const Nest *nest, const Part *part) {
    Emitter *emitter = nest->emitter;
    Map outer[FORM_COUNT];
    memcpy(outer, emitter->bindings, sizeof outer);
    memset(emitter->bindings, 0, sizeof outer);
    uint32_t axes = emitter->scope->axes;
    emitter->scope->axes = 0;
    emit_shared_reductions(nest, part);
    emit_products(nest, part);
    FOR_EACH (stage, part->shared.stages) {
        void *binding = map_get(&emitter->bindings[FORM_VECTOR], stage->node);
        map_put(emitter->arena, &outer[FORM_VECTOR], stage->node, binding);
    }
    emitter->scope->axes = axes;
    memcpy(emitter->bindings, outer, sizeof outer);
}

static void finish_rows(const Nest *nest, const Part *part) {
    Emitter *emitter = nest->emitter;
    for (int i = 0; i < part->products.stages.count; i++) {
        LINE(emitter, "__shared__ float partials%d[TEAM_WARPS][%d];", i, part->block_rows);
        add_binding(emitter, FORM_VECTOR, part->products.stages.items[i].node,
                    declare(emitter, "vf32", FORMAT(emitter, "sum_rows(sums%d, partials%d)", i, i)));
    }
    LINE(emitter, "if (member >= %d || first + member >= %s) return;", part->block_rows,
         emit_scalar(emitter, part->rows));
    FOR_EACH (stage, part->finish.stages)
        emit_map_stage(emitter, stage);
    FOR_EACH (stage, part->products.stages)
        emit_stage_write(emitter, stage);
    FOR_EACH (stage, part->finish.stages)
        emit_stage_write(emitter, stage);
}

static void emit_part(const Nest *nest, const Part *part) {
    Emitter *emitter = nest->emitter;
    bool overlaps = emitter->target->capability >= GPU_FIRST_WITH_OVERLAP;
    load_early(nest, part);
    define_row(nest, part, FORMAT(emitter, "member %% %d", part->block_rows));
    ExprList in_finish = kernel_expressions(&part->finish);
    FOR_EACH (read, in_finish)
        if (overlaps && (*read)->op == OP_READ && is_ready_early(emitter, *read))
            LINE(emitter, "prefetch(%s);", address_of(emitter, *read));
    await_earlier_kernels(emitter);
    FOR_EACH (stage, part->finish.stages)
        hoist(emitter, stage->body);
    for (int i = 0; i < part->products.stages.count; i++)
        LINE(emitter, "float sums%d[%d] = {};", i, part->block_rows);
    emit_sweeps(nest, part);
    finish_rows(nest, part);
}

bool emit_matrix_vector(Nest nest, Kernel *kernel) {
    Emitter *emitter = nest.emitter;
    ExprPool *pool = emitter->schedule->graph->pool;
    Expr *trips = all_sweep_trips(&nest);
    if (emitter->vector_axis < kernel->parallel || emitter->has_tail || emitter->lane_step != 1 ||
        trips->op != OP_CONSTANT || trips->integer <= WARP / 2)
        return false;
    nest.team = WARP;
    while (nest.team < MAX_TEAM && trips->integer > (int64_t)nest.team * TRIPS)
        nest.team *= 2;
    nest.sweep_trips = expr_ceil_div(trips, expr_index(pool, nest.team));
    PartList parts = find_parts(&nest);
    if (!parts.count)
        return false;
    put_batch_innermost(kernel, parts.items->weights.items[0]);
    for (int axis = 0; axis < kernel->parallel; axis++)
        nest.trips.at[axis] = kernel->domain.at[axis];
    parts = find_parts(&nest);

    Expr *blocks = expr_index(pool, 0);
    LINE(emitter, "int member = team_member();");
    FOR_EACH (part, parts) {
        const char *before = emit_scalar(emitter, blocks);
        blocks = expr_add(blocks, expr_ceil_div(part->rows, expr_index(pool, part->block_rows)));
        LINE(emitter, "if (blockIdx.x < %s) {", emit_scalar(emitter, blocks));
        open_scope(emitter, 0);
        LINE(emitter, "u%s first = (blockIdx.x - %s) * (u%s)%d;", emitter->index_type, before,
             emitter->index_type, part->block_rows);
        emit_part(&nest, part);
        LINE(emitter, "return;");
        close_scope(emitter);
    }
    end_gpu_kernel(emitter, (Block){nest.team, nest.team, 1}, blocks, cuda_matrix_vector);
    return true;
}
