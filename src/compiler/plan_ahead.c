#include "compiler/plan_ahead.h"

#include "runtime/cuda/plans.h"

// Room for the tuner's operands and for any workspace that it may choose.
static const int64_t SPARE_BYTES = (int64_t)2 << 30;

typedef struct Request {
    Arena arena;
    const Program *program;
    const braze_symbol *symbols;
    const braze_gpu *gpu;
} Request;

// A run that is short of memory chooses other algorithms, and knows that only once it holds its own.
static bool has_ample_memory(Arena *arena, const Program *program, const int64_t *sizes) {
    Plan plan = plan_memory(program, sizes, NEW_ARRAY(arena, Placement, program->buffers.count));
    double needed = (double)SPARE_BYTES + (double)plan.scratch_bytes + (double)plan.prepared_bytes;
    FOR_EACH (buffer, program->buffers)
        if (buffer->storage == STORAGE_HOSTED)
            needed += (double)sizes[buffer->bytes];
    size_t available, total;
    return !driver.count_memory(&available, &total) && (double)available >= needed;
}

static void plan_for_examples(void *context) {
    Request *request = context;
    Arena *arena = &request->arena;
    const Program *program = request->program;
    int64_t *examples = NEW_ARRAY(arena, int64_t, program->header.symbol_count);
    for (int i = 0; i < program->header.symbol_count; i++)
        examples[i] = request->symbols[i].example;
    int64_t *sizes = NEW_ARRAY(arena, int64_t, program->sizes.count);
    evaluate_sizes(program, examples, sizes);
    if (has_ample_memory(arena, program, sizes))
        plans_make(arena, program, sizes, program->header.prepare_steps, program->steps.count, request->gpu);
}

// A branch may never be taken, and a late symbol's example is a guess.
static bool is_foreseeable(const Program *program, const braze_symbol *symbols) {
    for (int i = 0; i < program->header.symbol_count; i++)
        if (symbols[i].late)
            return false;
    return !program_has_flow(program);
}

void plan_ahead(const Program *program, const braze_symbol *symbols, const braze_gpu *gpu) {
    Card *card;
    braze_status ignored;
    if (!is_foreseeable(program, symbols) || card_visit(gpu->device, &card, &ignored) != BRAZE_OK)
        return;
    Request request = {.program = program, .symbols = symbols, .gpu = gpu};
    arena_try(&request.arena, &ignored, plan_for_examples, &request);
    arena_free(&request.arena);
    card_leave();
}
