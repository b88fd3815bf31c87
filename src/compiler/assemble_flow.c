// The steps of branches, loops, sizes that are read back and registered operators.
#include "compiler/assembler.h"
#include "runtime/plan.h"

static const Buffer *buffer_of(const Assembler *assembler, const Node *node) {
    return assembler->schedule->values[node->id].buffer;
}

// A step that reads one number.
static ProgramStep reading_step(Assembler *assembler, StepKind kind, const Node *node, int32_t number) {
    ProgramStep step = {.kind = kind, .number = number};
    assembler_set_buffers(
        assembler, &step,
        &(Arguments){{&(const Buffer *){buffer_of(assembler, node->operands[0])}, 1, 1}, 0});
    return step;
}

// A step that hands the operands of `giver`, from `first` on, to those results of `taker` that are read.
static ProgramStep copying_step(Assembler *assembler, StepKind kind, const Node *giver, int first,
                                const Node *taker, int32_t next) {
    const NodeList *results = &assembler->schedule->values[taker->id].kernel->results;
    Arguments arguments = {0};
    for (int reads = 0; reads < 2; reads++)
        FOR_EACH (result, *results)
            if (buffer_of(assembler, *result))
                PUSH(assembler->arena, arguments.buffers,
                     buffer_of(assembler, reads ? giver->operands[first + (*result)->number] : *result));
    arguments.written = arguments.buffers.count / 2;
    ProgramStep step = {.kind = kind, .number = next};
    assembler_set_buffers(assembler, &step, &arguments);
    return step;
}

// The earlier mark jumps to the step that is added next.
static void land_jump(const Assembler *assembler, const Node *mark) {
    assembler->program.steps.items[assembler->steps[mark->id]].number = assembler->program.steps.count;
}

// What a loop reads from before its start, it needs until its last trip has ended.
static void keep_through_loop(const Assembler *assembler, int32_t start) {
    FOR_EACH (buffer, assembler->program.buffers)
        if (buffer->first_step < start && buffer->last_step >= start)
            buffer->last_step = assembler->program.steps.count;
}

// Lowering has kept all the results of a registered operator alive, and made them in the order of their
// numbers.
static void add_operator_steps(Assembler *assembler, int kernel, const Node *node) {
    Arena *arena = assembler->arena;
    Program *program = &assembler->program;
    Node *const *results = assembler->schedule->values[node->id].kernel->results.items;
    Arguments arguments = {.written = node->result_count};
    for (int i = 0; i < node->result_count + node->operand_count; i++)
        PUSH(arena, arguments.buffers,
             buffer_of(assembler,
                       i < node->result_count ? results[i] : node->operands[i - node->result_count]));
    ProgramStep call = {STEP_OPERATOR, .number = program->arguments.count,
                        .object = node->signature->values.count};
    FOR_EACH (value, node->signature->values) {
        int buffer = value->result >= 0    ? value->result
                     : value->operand >= 0 ? node->result_count + value->operand
                                           : NO_BUFFER;
        ProgramArgument entry = {value->number, value->kind, buffer,
                                 .items = {value->first_item, value->item_count}};
        entry.name = assembler_add_text(assembler, value->name ? value->name : "");
        entry.string = assembler_add_text(assembler, value->string ? value->string : "");
        if (value->kind == BRAZE_OPERATOR_TENSOR) {
            const Node *tensor = value->result >= 0 ? results[value->result] : node->operands[value->operand];
            entry.layout = assembler_add_layout(assembler, tensor->dtype, &tensor->sizes, &tensor->strides);
        }
        PUSH(arena, program->arguments, entry);
        if (value->result < 0 || value->operand < 0)
            continue;
        const Buffer *pair[] = {buffer_of(assembler, results[value->result]),
                                buffer_of(assembler, node->operands[value->operand])};
        ProgramStep copy = {STEP_JUMP, .number = program->steps.count + 1};
        assembler_set_buffers(assembler, &copy, &(Arguments){{pair, 2, 2}, 1});
        assembler_add_step(assembler, kernel, copy);
    }
    assembler_set_buffers(assembler, &call, &arguments);
    assembler_add_step(assembler, kernel, call);
}

void assembler_add_flow(Assembler *assembler, int kernel, const Node *node) {
    const Marks *marks = assembler->marks[node->id];
    int32_t next = assembler->program.steps.count + 1;
    assembler->steps[node->id] = next - 1;
    switch (node->action) {
    case ACTION_OPERATOR:
        add_operator_steps(assembler, kernel, node);
        break;
    case ACTION_READ:
        assembler_add_step(assembler, kernel, reading_step(assembler, STEP_READ, node, node->number));
        break;
    case ACTION_IF:
    case ACTION_WHILE:
        assembler_add_step(assembler, kernel, reading_step(assembler, STEP_BRANCH, node, next));
        break;
    case ACTION_ELSE:
    case ACTION_END_IF:
        assembler_add_step(assembler, kernel, copying_step(assembler, STEP_JUMP, node, 0, marks->last, next));
        land_jump(assembler, node == marks->last ? marks->middle : marks->first);
        break;
    case ACTION_REPEAT: {
        int32_t start = assembler->steps[marks->first->id] + 1;
        if (node->result_count)
            assembler_add_step(
                assembler, kernel,
                copying_step(assembler, STEP_APPEND, node, marks->first->operand_count, node, next));
        ProgramStep jump = copying_step(assembler, STEP_JUMP, node, 0, marks->first, start);
        keep_through_loop(assembler, start);
        assembler_add_step(assembler, kernel, jump);
        land_jump(assembler, marks->middle);
        break;
    }
    default:
        // A loop's start, or a barrier, which has no results and only parts the kernels around it.
        assembler_add_step(assembler, kernel, copying_step(assembler, STEP_JUMP, node, 0, node, next));
    }
}
