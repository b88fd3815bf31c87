#include "compiler/assemble.h"

#include "braze/kernel.h"
#include "compiler/assembler.h"
#include "compiler/chains.h"
#include "compiler/compile.h"
#include "ir/analysis.h"
#include "package/hash.h"
#include "runtime/plan.h"

#include <string.h>

// ---- sizes ----

static int32_t add_size(Assembler *assembler, SizeKind kind, int64_t left, int32_t right) {
    PUSH(assembler->arena, assembler->program.sizes, (ProgramSize){left, right, kind});
    return assembler->program.sizes.count - 1;
}

static int32_t translate_size(Assembler *assembler, const Expr *expr) {
    static const SizeKind kinds[OP_READ] = {
        [OP_SUM] = SIZE_ADD,    [OP_PRODUCT] = SIZE_MULTIPLY, [OP_FLOORDIV] = SIZE_FLOOR_DIVIDE,
        [OP_MOD] = SIZE_MODULO, [OP_MIN] = SIZE_MINIMUM,      [OP_MAX] = SIZE_MAXIMUM};
    if (expr->op == OP_CONSTANT || expr->op == OP_SYMBOL)
        return add_size(assembler, expr->op == OP_SYMBOL ? SIZE_SYMBOL : SIZE_CONSTANT, expr->integer, 0);
    if (expr->op >= OP_READ || !kinds[expr->op])
        arena_fail(assembler->arena, BRAZE_INTERNAL_ERROR, "a size is not arithmetic on symbols");
    bool chain = expr->op == OP_SUM || expr->op == OP_PRODUCT;
    int32_t size = assembler_size(assembler, chain ? expr_index(expr->pool, expr->integer) : expr->args[0]);
    for (int i = !chain; i < expr->count; i++)
        size = add_size(assembler, kinds[expr->op], size, assembler_size(assembler, expr->args[i]));
    return size;
}

int32_t assembler_size(Assembler *assembler, Expr *expr) {
    int32_t *size = map_get(&assembler->sizes, expr);
    if (!size) {
        size = NEW(assembler->arena, int32_t);
        *size = translate_size(assembler, expr);
        map_put(assembler->arena, &assembler->sizes, expr, size);
    }
    return *size;
}

static Span add_sizes(Assembler *assembler, Expr *const *sizes, int count) {
    Span span = {assembler->program.words.count, count};
    for (int i = 0; i < count; i++) {
        int32_t size = assembler_size(assembler, sizes[i]);
        PUSH(assembler->arena, assembler->program.words, size);
    }
    return span;
}

ProgramLayout assembler_add_layout(Assembler *assembler, Dtype dtype, const Dims *sizes,
                                   const Dims *strides) {
    ProgramLayout layout = {.dtype = dtype, .sizes = add_sizes(assembler, sizes->at, sizes->rank)};
    layout.strides = add_sizes(assembler, strides->at, strides->rank);
    return layout;
}

// ---- buffers ----

// An input can have gaps or repeats, and so can the value that replaces it.
static Expr *span_bytes(const Node *node, const Dims *strides) {
    ExprPool *pool = node->graph->pool;
    Expr *elements = dims_product(pool, &node->sizes), *one = expr_index(pool, 1), *span = one;
    for (int i = 0; i < strides->rank; i++)
        span = expr_add(span, expr_mul(expr_sub(node->sizes.at[i], one), strides->at[i]));
    if (span != elements)
        elements = expr_mul(span, expr_binary(OP_MIN, elements, one));
    return expr_mul(elements, expr_index(pool, dtype_bytes(node->dtype)));
}

// Notes that the step being added needs the buffer, and returns its position.
static int32_t use_buffer(Assembler *assembler, const Buffer *buffer) {
    Program *program = &assembler->program;
    int32_t *position = &assembler->positions[buffer->id];
    if (!*position) {
        const Node *node = buffer->node;
        ProgramBuffer entry = {.storage = buffer->storage, .first_step = program->steps.count};
        entry.bytes =
            assembler_size(assembler, span_bytes(node, &assembler->schedule->values[node->id].strides));
        if (buffer->storage == STORAGE_HOSTED)
            entry.layout = assembler_add_layout(assembler, node->dtype, &node->sizes,
                                                &assembler->schedule->values[node->id].strides);
        PUSH(assembler->arena, program->buffers, entry);
        *position = program->buffers.count;
    }
    program->buffers.items[*position - 1].last_step = program->steps.count;
    return *position - 1;
}

void assembler_set_buffers(Assembler *assembler, ProgramStep *step, const Arguments *arguments) {
    int count = arguments->buffers.count;
    int32_t *positions = NEW_ARRAY(assembler->arena, int32_t, count);
    for (int i = 0; i < count; i++)
        positions[i] =
            arguments->buffers.items[i] ? use_buffer(assembler, arguments->buffers.items[i]) : NO_BUFFER;
    step->writes = (Span){assembler->program.words.count, arguments->written};
    step->reads = (Span){step->writes.first + arguments->written, count - arguments->written};
    for (int i = 0; i < count; i++)
        PUSH(assembler->arena, assembler->program.words, positions[i]);
}

static Span add_bytes(Assembler *assembler, const char *bytes, size_t length) {
    Span span = {assembler->program.bytes.count, (int32_t)length};
    for (size_t i = 0; i < length; i++)
        PUSH(assembler->arena, assembler->program.bytes, bytes[i]);
    return span;
}

Span assembler_add_text(Assembler *assembler, const char *text) {
    size_t length = strlen(text);
    void **known = map_intern(assembler->arena, &assembler->texts, text, length + 1);
    if (!*known) {
        Span span = add_bytes(assembler, text, length + 1);
        span.count--;
        *known = arena_copy(assembler->arena, &span, sizeof span);
    }
    return *(Span *)*known;
}

// ---- steps ----

static Expr *kernel_work(ExprPool *pool, const Kernel *kernel, const Arguments *arguments) {
    enum { ACCESS_COST = 4, COMPARISON_COST = 256 };
    const Node *anchor = kernel->anchor;
    if (anchor && anchor->kind == NODE_SORT)
        return expr_mul(dims_product(pool, &anchor->operands[0]->sizes), expr_index(pool, COMPARISON_COST));
    ExprList expressions = kernel_expressions(kernel);
    Expr *per_point =
        expr_index(pool, arithmetic_cost(&expressions) + ACCESS_COST * arguments->buffers.count);
    if (anchor)
        per_point = expr_add(per_point, node_depth(anchor));
    Expr *reading = expr_index(pool, 0);
    // With few rows, the time goes into reading the second operand.
    if (anchor && anchor->kind != NODE_CONVOLUTION)
        reading = expr_mul(dims_product(pool, &anchor->operands[1]->sizes), expr_index(pool, ACCESS_COST));
    return expr_add(expr_mul(dims_product(pool, &kernel->domain), per_point), reading);
}

static ProgramStep kernel_step(Assembler *assembler, const Kernel *kernel, const KernelCode *code) {
    ProgramStep step = {.kind = code->kind, .number = code->function, .object = code->source};
    assembler_set_buffers(assembler, &step, &code->arguments);
    step.work =
        assembler_size(assembler, kernel_work(assembler->schedule->graph->pool, kernel, &code->arguments));
    step.parameters = add_sizes(assembler, code->parameters.items, code->parameters.count);
    step.faults = (Span){assembler->program.faults.count, code->faults.count};
    FOR_EACH (at, code->faults) {
        const Fault *fault = *at;
        const char *message = arena_format(assembler->arena, "%s: %s", fault->origin->name, fault->message);
        ProgramFault entry = {fault->code, fault->origin->call,
                              add_bytes(assembler, message, strlen(message))};
        PUSH(assembler->arena, assembler->program.faults, entry);
    }
    return step;
}

static uint64_t recipe_of(const KernelCode *code, const Target *target) {
    Hash hash =
        hash_chain(hash_bytes(braze_build_id, strlen(braze_build_id)), target->name, strlen(target->name));
    return hash_chain(hash, &code->hash, sizeof code->hash).low;
}

void assembler_add_step(Assembler *assembler, int kernel, ProgramStep step) {
    PUSH(assembler->arena, assembler->program.steps, step);
    PUSH(assembler->arena, assembler->kernels, kernel);
}

static ProgramStep extern_step(Assembler *assembler, const Kernel *kernel) {
    const Node *call = kernel->anchor;
    const Value *values = assembler->schedule->values;
    int count = call->result_count + call->operand_count;
    Arguments arguments = {{NEW_ARRAY(assembler->arena, const Buffer *, count), count, count},
                           call->result_count};
    FOR_EACH (result, kernel->results)
        arguments.buffers.items[(*result)->number] = values[(*result)->id].buffer;
    for (int i = 0; i < call->operand_count; i++)
        arguments.buffers.items[call->result_count + i] = values[call->operands[i]->id].buffer;
    ProgramStep step = {.kind = STEP_EXTERN, .number = call->number};
    assembler_set_buffers(assembler, &step, &arguments);
    return step;
}

static void add_outputs(Assembler *assembler) {
    const Graph *graph = assembler->schedule->graph;
    FOR_EACH (output, graph->outputs) {
        ProgramOutput entry = {use_buffer(assembler, assembler->schedule->values[output->node->id].buffer),
                               .is_view = output->is_view};
        entry.offset =
            assembler_size(assembler, output->is_view ? output->offset : expr_index(graph->pool, 0));
        if (output->is_view)
            entry.view = assembler_add_layout(assembler, output->dtype, &output->sizes, &output->strides);
        PUSH(assembler->arena, assembler->program.outputs, entry);
    }
}

static void add_shapes(Assembler *assembler, const Code *code, const Target *target) {
    for (int step = 0; step < assembler->kernels.count; step++) {
        const KernelCode *usual = &code->kernels[assembler->kernels.items[step]];
        for (const KernelCode *other = usual->alternative; other; other = other->alternative) {
            ProgramShape shape = {.recipe = recipe_of(usual, target),
                                  .step = step,
                                  .number = other->function,
                                  .object = other->source};
            shape.blocks = assembler_size(assembler, other->parameters.items[0]);
            shape.threads = assembler_size(assembler, other->parameters.items[1]);
            PUSH(assembler->arena, assembler->program.shapes, shape);
        }
    }
}

Program assemble_program(const Schedule *schedule, const Code *code, const Text *objects,
                         const Target *target) {
    const Graph *graph = schedule->graph;
    Assembler assembler = {.arena = graph->arena,
                           .schedule = schedule,
                           .positions = NEW_ARRAY(graph->arena, int32_t, schedule->buffers.count),
                           .marks = graph_marks(graph),
                           .steps = NEW_ARRAY(graph->arena, int32_t, graph->nodes.count)};
    Program *program = &assembler.program;
    program->header = (ProgramHeader){.target = target->id,
                                      .capability = target->capability,
                                      .symbol_count = graph->pool->symbols.count,
                                      .kernel_abi = BRAZE_KERNEL_ABI};
    for (int i = 0; i < graph->inputs.count; i++)
        use_buffer(&assembler, schedule->buffers.items[i]);
    for (int i = 0; i < schedule->kernels.count; i++) {
        const Kernel *kernel = schedule->kernels.items[i];
        if (!kernel_is_extern(kernel))
            assembler_add_step(&assembler, i, kernel_step(&assembler, kernel, &code->kernels[i]));
        else if (node_calls_host(kernel->anchor))
            assembler_add_step(&assembler, i, extern_step(&assembler, kernel));
        else
            assembler_add_flow(&assembler, i, kernel->anchor);
        program->header.prepare_steps += kernel->constant;
        if (kernel->constant)
            PUSH(graph->arena, program->recipes, recipe_of(&code->kernels[i], target));
    }
    add_outputs(&assembler);
    if (target->id != TARGET_CUDA)
        mark_chains(program, schedule, assembler.kernels.items);
    add_shapes(&assembler, code, target);
    assembler_add_notes(&assembler, code);
    for (int i = 0; i < code->sources.count; i++) {
        Span object = add_bytes(&assembler, objects[i].data, objects[i].length);
        PUSH(graph->arena, program->objects, object);
    }
    return *program;
}
