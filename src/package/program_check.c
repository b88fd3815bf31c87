// Checks a program that came from a file: whatever the runtime uses as a position must be one.
#include "base/target.h"
#include "braze/kernel.h"
#include "package/chains.h"
#include "package/gpu_steps.h"
#include "package/program.h"

typedef struct Checker {
    Arena *arena;
    Program *program;
} Checker;

static void require(const Checker *checker, bool holds, const char *what) {
    if (!holds)
        arena_fail(checker->arena, BRAZE_INVALID_ARGUMENT,
                   "the compiled program is damaged: it has a wrong %s", what);
}

static void require_known(const Checker *checker, bool known, const char *what) {
    if (!known)
        arena_fail(checker->arena, BRAZE_UNSUPPORTED,
                   "the program needs a newer Braze than %s, which does not know its %s", BRAZE_VERSION,
                   what);
}

static bool is_below(int64_t position, int64_t count) {
    return position >= 0 && position < count;
}

static bool lies_in(Span span, int count) {
    return span.first >= 0 && span.count >= 0 && span.count <= count - span.first;
}

// Whether the span is of words that are each below `count`.
static bool names_only(const Program *program, Span span, int count) {
    if (!lies_in(span, program->words.count))
        return false;
    for (int i = 0; i < span.count; i++)
        if (!is_below(program->words.items[span.first + i], count))
            return false;
    return true;
}

static void check_sizes(const Checker *checker, const ProgramSize *sizes, int count) {
    for (int i = 0; i < count; i++) {
        const ProgramSize *size = &sizes[i];
        require_known(checker, is_below(size->kind, SIZE_MAXIMUM + 1), "arithmetic on sizes");
        if (size->kind == SIZE_SYMBOL)
            require(checker, is_below(size->left, checker->program->header.symbol_count), "symbol");
        else if (size->kind != SIZE_CONSTANT)
            require(checker, is_below(size->left, i) && is_below(size->right, i), "size");
    }
}

static void check_layout(const Checker *checker, const ProgramLayout *layout) {
    const Program *program = checker->program;
    require_known(checker, is_below(layout->dtype, BRAZE_OPAQUE), "dtypes");
    require(checker,
            layout->sizes.count <= BRAZE_MAX_RANK && layout->sizes.count == layout->strides.count &&
                names_only(program, layout->sizes, program->sizes.count) &&
                names_only(program, layout->strides, program->sizes.count),
            "layout");
}

static void check_buffers(const Checker *checker) {
    const Program *program = checker->program;
    int inputs = program_input_count(program);
    for (int i = 0; i < program->buffers.count; i++) {
        const ProgramBuffer *buffer = &program->buffers.items[i];
        require_known(checker, is_below(buffer->storage, STORAGE_LATE + 1), "kinds of memory");
        check_layout(checker, &buffer->layout);
        require(checker,
                (i < inputs || buffer->storage != STORAGE_INPUT) &&
                    is_below(buffer->bytes, program->sizes.count) &&
                    buffer->first_step >= (i ? buffer[-1].first_step : 0) &&
                    buffer->first_step <= buffer->last_step && buffer->last_step <= program->steps.count,
                "buffer");
    }
    FOR_EACH (output, program->outputs) {
        require(checker,
                is_below(output->buffer, program->buffers.count) &&
                    is_below(output->offset, program->sizes.count),
                "output");
        const ProgramBuffer *buffer = &program->buffers.items[output->buffer];
        require(checker,
                buffer->storage == STORAGE_INPUT ||
                    (buffer->storage == STORAGE_HOSTED && buffer->last_step == program->steps.count),
                "output");
        check_layout(checker, &output->view);
    }
}

static int gpu_parameter_count(StepKind kind) {
    switch (kind) {
    case STEP_KERNEL:
        return sizeof(GpuLaunch) / sizeof(int64_t);
    case STEP_MATMUL:
        return sizeof(GpuMatmul) / sizeof(int64_t);
    case STEP_CONVOLUTION:
        return sizeof(GpuConvolution) / sizeof(int64_t);
    case STEP_ATTENTION:
        return sizeof(GpuAttention) / sizeof(int64_t);
    case STEP_ATTENTION_GRADIENT:
        return sizeof(GpuAttentionGradient) / sizeof(int64_t);
    case STEP_WEIGHT_GRADIENT:
        return sizeof(GpuWeightGradient) / sizeof(int64_t);
    default:
        return -1;
    }
}

// Gives the step as many parameters as its struct has today. Those that come or go are zero.
static void fit_gpu_parameters(const Checker *checker, ProgramStep *step) {
    Program *program = checker->program;
    const Span stored = step->parameters;
    int count = gpu_parameter_count((StepKind)step->kind);
    require_known(checker, count >= 0, "kinds of steps");
    for (int i = count; i < stored.count; i++) {
        const ProgramSize *size = &program->sizes.items[program->words.items[stored.first + i]];
        require_known(checker, size->kind == SIZE_CONSTANT && size->left == 0, "parameters of GPU steps");
    }
    step->parameters.count = count;
    if (count <= stored.count)
        return;
    step->parameters.first = program->words.count;
    PUSH(checker->arena, program->sizes, (ProgramSize){.kind = SIZE_CONSTANT});
    for (int i = 0; i < count; i++)
        PUSH(checker->arena, program->words,
             i < stored.count ? program->words.items[stored.first + i] : program->sizes.count - 1);
}

static const ProgramBuffer *buffer_at(const Program *program, Span span, int position) {
    return &program->buffers.items[program->words.items[span.first + position]];
}

static bool has_bytes(const Program *program, const ProgramBuffer *buffer, int64_t bytes) {
    const ProgramSize *size = &program->sizes.items[buffer->bytes];
    return size->kind == SIZE_CONSTANT && size->left == bytes;
}

static bool is_text(const Program *program, Span span) {
    return lies_in(span, program->bytes.count - 1) && !program->bytes.items[span.first + span.count];
}

static void check_operator_step(const Checker *checker, const ProgramStep *step) {
    const Program *program = checker->program;
    const Span buffers = step_buffers(step);
    require(checker,
            step->object >= 2 && lies_in((Span){step->number, step->object}, program->arguments.count),
            "operator");
    for (int i = 0; i < step->object; i++) {
        const ProgramArgument *value = &program->arguments.items[step->number + i];
        require_known(checker, is_below(value->kind, BRAZE_OPERATOR_LIST + 1) && !value->unused,
                      "operators' arguments");
        check_layout(checker, &value->layout);
        bool fits =
            value->kind == BRAZE_OPERATOR_TENSOR
                ? is_below(value->buffer, buffers.count)
                : value->buffer == -1 || (is_below(value->buffer, buffers.count) &&
                                          has_bytes(program, buffer_at(program, buffers, value->buffer), 8));
        require(checker,
                fits && is_text(program, value->name) && is_text(program, value->string) &&
                    lies_in(value->items, step->object) && (!value->items.count || value->items.first > i),
                "argument for an operator");
    }
}

static void check_flow_step(const Checker *checker, const ProgramStep *step) {
    const Program *program = checker->program;
    bool on_gpu = program->header.target == TARGET_CUDA;
    if (step->kind == STEP_OPERATOR) {
        require_known(checker, !on_gpu, "kinds of steps");
        check_operator_step(checker, step);
        return;
    }
    if (step->kind == STEP_READ || step->kind == STEP_BRANCH)
        require(checker,
                !step->writes.count && step->reads.count == 1 &&
                    has_bytes(program, buffer_at(program, step->reads, 0), step->kind == STEP_READ ? 8 : 1),
                "number for a step to read");
    else
        require(checker, step->writes.count == step->reads.count, "copy");
    for (int i = 0; step->kind == STEP_APPEND && i < step->writes.count; i++)
        require(checker, buffer_at(program, step->writes, i)->storage == STORAGE_LATE, "buffer to append to");
    if (step->kind == STEP_READ)
        require(checker, is_below(step->number, program->header.symbol_count), "symbol");
    else
        require(
            checker,
            step->number >= program->header.prepare_steps && step->number <= program->steps.count &&
                // A GPU runs the kernels between two such steps as a whole.
                (!on_gpu || (step->number && step_kind_is_flow(program->steps.items[step->number - 1].kind))),
            "jump");
}

// Only a run with such steps looks after late buffers, and a package's host provides each output once.
static void check_flow_buffers(const Checker *checker) {
    const Program *program = checker->program;
    bool has_flow = program_has_flow(program);
    FOR_EACH (buffer, program->buffers)
        require(checker,
                buffer->storage == STORAGE_LATE
                    ? has_flow && buffer->first_step >= program->header.prepare_steps
                    : !has_flow || buffer->storage != STORAGE_HOSTED ||
                          buffer->last_step == program->steps.count,
                "buffer");
}

static void check_step(const Checker *checker, int index) {
    const Program *program = checker->program;
    ProgramStep *step = &program->steps.items[index];
    require(checker,
            names_only(program, step->writes, program->buffers.count) &&
                names_only(program, step->reads, program->buffers.count) &&
                step->reads.first == step->writes.first + step->writes.count &&
                names_only(program, step->parameters, program->sizes.count) &&
                is_below(step->work, program->sizes.count) && lies_in(step->faults, program->faults.count),
            "step");
    for (int i = 0; i < step_buffers(step).count; i++) {
        const ProgramBuffer *buffer = &program->buffers.items[program->words.items[step->writes.first + i]];
        require(checker,
                buffer->first_step <= index && index <= buffer->last_step &&
                    (buffer->storage != STORAGE_HOSTED || index >= program->header.prepare_steps),
                "lifetime for a buffer");
    }
    if (step_kind_is_flow(step->kind) && index >= program->header.prepare_steps)
        check_flow_step(checker, step);
    else if (program->header.target == TARGET_CUDA)
        fit_gpu_parameters(checker, step);
    else
        require_known(checker, step->kind == STEP_KERNEL, "kinds of steps");
    if (step_kind_has_kernel(step->kind))
        require(checker, is_below(step->object, program->objects.count), "object for a step");
}

static void check_chain(const Checker *checker, int first) {
    const ProgramStep *steps = checker->program->steps.items + first;
    require(checker,
            is_below(steps->chained, MOST_CHAIN_STEPS) &&
                steps->chained < checker->program->steps.count - first,
            "chain");
    for (int i = 0; steps->chained && i <= steps->chained; i++)
        require(checker,
                steps[i].kind == STEP_KERNEL &&
                    (int64_t)steps[i].writes.count + steps[i].reads.count <= MOST_CHAIN_STEP_BUFFERS,
                "chain");
}

static void check_shapes(const Checker *checker) {
    const Program *program = checker->program;
    FOR_EACH (shape, program->shapes)
        require(checker,
                is_below(shape->step, program->steps.count) &&
                    program->steps.items[shape->step].kind == STEP_KERNEL &&
                    is_below(shape->object, program->objects.count) &&
                    is_below(shape->blocks, program->sizes.count) &&
                    is_below(shape->threads, program->sizes.count),
                "launch shape");
}

static void check_notes(const Checker *checker) {
    const Program *program = checker->program;
    int bytes = program->bytes.count, sizes = program->note_sizes.count;
    check_sizes(checker, program->note_sizes.items, sizes);
    require(checker, program->notes.count == program->steps.count, "number of notes");
    FOR_EACH (note, program->notes)
        require(checker,
                lies_in(note->kind, bytes) && lies_in(note->shape, bytes) && lies_in(note->code, bytes) &&
                    is_below(note->dtype, BRAZE_OPAQUE + 1) && is_below(note->flops, sizes) &&
                    is_below(note->traffic, sizes) && lies_in(note->operators, program->operators.count),
                "note");
    FOR_EACH (entry, program->operators)
        require(checker, lies_in(entry->name, bytes), "note");
}

void program_check(Arena *arena, Program *program) {
    enum { MOST_SYMBOLS = 1 << 20 };
    const Checker checker = {arena, program};
    const ProgramHeader *header = &program->header;
    require(&checker, header->kernel_abi > 0, "header");
    require_known(&checker, header->kernel_abi <= BRAZE_KERNEL_ABI, "kernels' interface");
    require_known(&checker, is_below(header->target, TARGET_COUNT) || header->target == TARGET_CUDA,
                  "target");
    require(&checker,
            is_below(header->symbol_count, MOST_SYMBOLS) && header->prepare_steps == program->recipes.count &&
                header->prepare_steps <= program->steps.count,
            "header");
    check_sizes(&checker, program->sizes.items, program->sizes.count);
    check_buffers(&checker);
    check_flow_buffers(&checker);
    check_shapes(&checker);
    check_notes(&checker);
    for (int i = 0; i < program->steps.count; i++) {
        check_step(&checker, i);
        check_chain(&checker, i);
    }
    FOR_EACH (fault, program->faults)
        require(&checker, fault->code > BRAZE_OK && lies_in(fault->message, program->bytes.count), "check");
    FOR_EACH (object, program->objects)
        require(&checker, lies_in(*object, program->bytes.count), "object");
}
