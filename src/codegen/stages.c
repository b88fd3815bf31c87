#include "codegen/stages.h"

// A float sum is moved into a float64 total after this many terms, so that its error does not grow.
enum { SUM_BLOCK = 32 };

Nest nest_create(Emitter *emitter, void (*emit_sweep)(const Nest *nest, int pass)) {
    const Kernel *kernel = emitter->kernel;
    return (Nest){.emitter = emitter,
                  .kernel = kernel,
                  .emit_sweep = emit_sweep,
                  .trips = kernel->domain,
                  .carries = NEW_ARRAY(emitter->arena, Carry, kernel->stages.count),
                  .team = 1};
}

Carry *carry_of(const Nest *nest, const Stage *stage) {
    return &nest->carries[stage - nest->kernel->stages.items];
}

const char *vector_type(Emitter *emitter, Dtype dtype) {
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

bool outlives_its_pass(const Kernel *kernel, const Stage *stage) {
    FOR_EACH (later, kernel->stages) {
        ExprList expressions = later->pass > stage->pass ? stage_expressions(later) : (ExprList){0};
        FOR_EACH (expr, expressions)
            if ((*expr)->op == OP_READ && (*expr)->node == stage->node)
                return stage->per_point && stage->node->kind == NODE_MAP;
    }
    return false;
}

static bool is_in_sweep(const Stage *stage, int pass) {
    return stage->pass == pass && stage->per_point;
}

static void for_stages_of_sweep(const Nest *nest, int pass,
                                void (*emit)(const Nest *nest, const Stage *stage)) {
    FOR_EACH (stage, nest->kernel->stages)
        if (is_in_sweep(stage, pass))
            emit(nest, stage);
}

void hoist_stages(const Nest *nest, int pass) {
    FOR_EACH (stage, nest->kernel->stages)
        if (pass == ALL_PASSES || is_in_sweep(stage, pass)) {
            hoist(nest->emitter, stage->body);
            hoist(nest->emitter, stage->offset);
        }
}

const char *emit_identity(Emitter *emitter, const Node *node) {
    return emit_vector(emitter, expr_constant(node->graph->pool, node->dtype,
                                              scalar_identity(node->loop.combine, node->dtype)));
}

static const char *combine_name(const Node *node) {
    return op_info(node->loop.combine)->name;
}

static const char *combined(Emitter *emitter, const Node *node, const char *a, const char *b) {
    return rounded(emitter, node->dtype,
                   FORMAT(emitter, "%s_%s(%s, %s)", combine_name(node), register_of(node->dtype), a, b));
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
    carry->accumulator = declare(emitter, vector_type(emitter, node->dtype), emit_identity(emitter, node));
    if (node->kind == NODE_REDUCE && node->loop.combine == OP_ADD && dtype_is_float(node->dtype) &&
        nest->sweep_trips->high > 2L * SUM_BLOCK)
        carry->total = declare(emitter, "vf64", "splat_f64(0)");
}

void begin_sweep(const Nest *nest, int pass) {
    for_stages_of_sweep(nest, pass, begin_stage);
}

// Makes the maps of earlier sweeps that the stage reads available again. One that was stored needs nothing.
static void recall_sources(const Nest *nest, const Stage *stage) {
    Emitter *emitter = nest->emitter;
    ExprList expressions = stage_expressions(stage);
    FOR_EACH (expr, expressions) {
        const Stage *source = (*expr)->op == OP_READ ? kernel_stage(nest->kernel, (*expr)->node) : NULL;
        if (!source || find_binding(emitter, FORM_VECTOR, source->node))
            continue;
        const char *row = carry_of(nest, source)->row;
        if (row) {
            add_binding(
                emitter, FORM_VECTOR, source->node,
                declare(emitter, vector_type(emitter, source->node->dtype), FORMAT(emitter, "%s[k]", row)));
        } else if (!source->stored) {
            recall_sources(nest, source);
            emit_map_stage(emitter, source);
        }
    }
}

static void emit_scatter(const Nest *nest, const Stage *stage) {
    Emitter *emitter = nest->emitter;
    Node *node = stage->node;
    const char *value = emit_vector(emitter, stage->body);
    if (!node->loop.overwrite && nest->atomic) {
        const char *offsets = emit_vector(emitter, stage->offset);
        LINE(emitter, "atomic_%s_%s(%s, %s, %s, %s);", combine_name(node), dtype_name(node->dtype),
             buffer_name(emitter, node), offsets, value, emit_mask(emitter, stage->guard));
        return;
    }
    if (!node->loop.overwrite)
        value =
            combined(emitter, node, emit_read(emitter, node_read(node, stage->offset, stage->guard)), value);
    emit_write(emitter, node, stage->offset, stage->guard, value);
}

bool is_exact_product(const Expr *term) {
    bool exact = term->op == OP_MUL && term->dtype == DTYPE_F32;
    for (int i = 0; exact && i < 2; i++) {
        Dtype narrow = term->args[i]->op == OP_CAST ? term->args[i]->args[0]->dtype : DTYPE_F32;
        exact = dtype_bytes(narrow) <= (dtype_is_float(narrow) ? 2 : 1);
    }
    return exact;
}

// The exponent, if the stage sums exp(x - max x) and nothing else needs those terms yet. Such a sum is at
// least 1, so a quicker exponential, which loses digits only on its tiny results, is as good.
static Expr *softmax_exponent(const Nest *nest, const Stage *stage) {
    const Kernel *kernel = nest->kernel;
    Expr *term = stage->body;
    const Stage *map = term->op == OP_READ ? kernel_stage(kernel, term->node) : NULL;
    if (map && map->pass == stage->pass && map->node->kind == NODE_MAP && !map->stored &&
        !carry_of(nest, map)->row)
        term = map->body;
    if (stage->node->kind != NODE_REDUCE || stage->node->loop.combine != OP_ADD || term->op != OP_EXP ||
        term->dtype != DTYPE_F32 || term->args[0]->op != OP_SUB)
        return NULL;
    Expr *const *parts = term->args[0]->args;
    const Stage *largest = parts[1]->op == OP_READ ? kernel_stage(kernel, parts[1]->node) : NULL;
    bool matches = largest && largest->node->kind == NODE_REDUCE && largest->node->loop.combine == OP_MAX &&
                   largest->body == parts[0];
    return matches ? term->args[0] : NULL;
}

static const char *accumulated(const Nest *nest, const Stage *stage, const char *accumulator) {
    Emitter *emitter = nest->emitter;
    const Node *node = stage->node;
    bool has_tail = emitter->has_tail && emitter->vector_axis >= nest->kernel->parallel;
    if (on_gpu(emitter) && !has_tail && node->loop.combine == OP_ADD && is_exact_product(stage->body)) {
        const char *first = emit_vector(emitter, stage->body->args[0]);
        return FORMAT(emitter, "fma_f32(%s, %s, %s)", first, emit_vector(emitter, stage->body->args[1]),
                      accumulator);
    }
    Expr *exponent = on_gpu(emitter) ? softmax_exponent(nest, stage) : NULL;
    const char *value = exponent ? FORMAT(emitter, "near_exp_f32(%s)", emit_vector(emitter, exponent))
                                 : emit_vector(emitter, stage->body);
    if (has_tail)
        value = FORMAT(emitter, "select_%s(first_lanes(n), %s, %s)", register_of(node->dtype), value,
                       emit_identity(emitter, node));
    return combined(emitter, node, accumulator, value);
}

static void compute_stage(const Nest *nest, const Stage *stage) {
    Emitter *emitter = nest->emitter;
    const Node *node = stage->node;
    const Carry *carry = carry_of(nest, stage);
    recall_sources(nest, stage);
    if (node->kind == NODE_SCATTER) {
        emit_scatter(nest, stage);
    } else if (carry->accumulator) {
        LINE(emitter, "%s = %s;", carry->accumulator, accumulated(nest, stage, carry->accumulator));
        if (node->kind == NODE_SCAN)
            add_binding(emitter, FORM_VECTOR, node, carry->accumulator);
    } else {
        const char *value = emit_map_stage(emitter, stage);
        if (carry->row)
            LINE(emitter, "%s[k] = %s;", carry->row, value);
    }
}

static void finish_point(const Nest *nest, const Stage *stage) {
    Emitter *emitter = nest->emitter;
    const Carry *carry = carry_of(nest, stage);
    if (stage->node->kind == NODE_MAP || stage->node->kind == NODE_SCAN)
        emit_stage_write(emitter, stage);
    if (!carry->total)
        return;
    LINE(emitter, "if (__builtin_expect(k %% %d == %d, 0)) {", SUM_BLOCK, SUM_BLOCK - 1);
    LINE(emitter, "%s = add_f64(%s, %s);", carry->total, carry->total,
         widened(emitter, stage->node, carry->accumulator));
    LINE(emitter, "%s = %s;", carry->accumulator, emit_identity(emitter, stage->node));
    LINE(emitter, "}");
}

// Every write comes after every read, which lets a stage overwrite an input in place.
void emit_point(const Nest *nest, int pass) {
    for_stages_of_sweep(nest, pass, compute_stage);
    for_stages_of_sweep(nest, pass, finish_point);
}

static void end_stage(const Nest *nest, const Stage *stage) {
    Emitter *emitter = nest->emitter;
    const Node *node = stage->node;
    const Carry *carry = carry_of(nest, stage);
    if (node->kind != NODE_REDUCE)
        return;
    const char *value = carry->accumulator;
    const char *type = carry->total ? "f64" : register_of(node->dtype);
    if (carry->total)
        value = FORMAT(emitter, "add_f64(%s, %s)", carry->total, widened(emitter, node, value));
    if (emitter->vector_axis >= nest->kernel->parallel)
        value = FORMAT(emitter, "reduce_%s_%s(%s)", combine_name(node), type, value);
    if (nest->team > 1)
        value = FORMAT(emitter, "team_reduce(%s, %s_%s)", value, combine_name(node), type);
    if (carry->total && node->dtype == DTYPE_F32)
        value = FORMAT(emitter, "f32_from_f64(%s)", value);
    add_binding(emitter, FORM_VECTOR, node,
                declare(emitter, vector_type(emitter, node->dtype), rounded(emitter, node->dtype, value)));
}

void end_sweep(const Nest *nest, int pass) {
    for_stages_of_sweep(nest, pass, end_stage);
}

static bool overwrites_an_input(const Nest *nest) {
    const Arguments *arguments = &nest->emitter->code->arguments;
    for (int i = 0; i < arguments->written; i++)
        if (arguments->buffers.items[i]->storage == STORAGE_INPUT)
            return true;
    return false;
}

void emit_row(const Nest *nest) {
    Emitter *emitter = nest->emitter;
    const Kernel *kernel = nest->kernel;
    if (kernel->parallel == kernel->domain.rank) {
        emit_point(nest, 0);
        return;
    }
    for (int pass = 0, left = kernel->stages.count; left > 0; pass++) {
        bool has_sweep = false;
        FOR_EACH (stage, kernel->stages) {
            left -= stage->pass == pass;
            has_sweep |= is_in_sweep(stage, pass);
            if (stage->pass == pass && !stage->per_point)
                emit_map_stage(emitter, stage);
        }
        if (has_sweep)
            nest->emit_sweep(nest, pass);
    }
    if (nest->team > 1) {
        if (overwrites_an_input(nest))
            LINE(emitter, "team_wait();");
        LINE(emitter, "if (member == 0) {");
        open_scope(emitter, 0);
    }
    FOR_EACH (stage, kernel->stages)
        if (!stage->per_point || stage->node->kind == NODE_REDUCE)
            emit_stage_write(emitter, stage);
    if (nest->team > 1)
        close_scope(emitter);
}
