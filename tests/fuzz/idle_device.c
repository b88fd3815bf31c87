// Stands in for the CPU device. It never loads or runs a program's machine code, and instead touches both
// ends of each buffer that a step would get.
#include "fuzz.h"

#include "runtime/execution.h"
#include "runtime/profile/ceilings.h"

// No kernel ever ends a loop, so a run is cut short.
enum { MOST_STRETCHES = 64 };
static int stretches;

static void load(braze_program *loaded) {
    loaded->code = loaded;
}

static void unload(braze_program *loaded) {
    (void)loaded;
}

static braze_code begin(Execution *execution) {
    const Plan *plan = &execution->plan;
    stretches = 0;
    if (execution->is_preparing && !block_reserve(&execution->prepared->block, plan->prepared_bytes))
        return execution_out_of_memory(execution, plan->prepared_bytes);
    execution->scratch = block_reserve(&execution->workspace->scratch, plan->scratch_bytes);
    return execution->scratch ? BRAZE_OK : execution_out_of_memory(execution, plan->scratch_bytes);
}

// How much of the host's memory a kernel uses is up to its code, so only the planned memory is touched.
static braze_code run(Execution *execution, int first, int last) {
    const Program *program = execution->program;
    if (++stretches > MOST_STRETCHES)
        return status_set(execution->status, BRAZE_UNSUPPORTED, "the run is too long");
    for (int i = first; i < last; i++) {
        Span words = step_buffers(&program->steps.items[i]);
        for (int word = words.first; word < words.first + words.count; word++) {
            int32_t slot = program->words.items[word];
            const ProgramBuffer *buffer = &program->buffers.items[slot];
            const volatile char *address = execution->addresses[slot];
            int64_t bytes = execution->sizes[buffer->bytes];
            if (bytes > 0 && buffer->storage != STORAGE_INPUT && buffer->storage != STORAGE_HOSTED &&
                !execution->plan.placements[slot].borrowed)
                (void)address[0], (void)address[bytes - 1];
        }
    }
    return BRAZE_OK;
}

static braze_code end(Execution *execution, braze_code code) {
    (void)execution;
    return code;
}

static void free_prepared(braze_prepared *prepared) {
    block_free(&prepared->block);
}

const Device cpu_device = {load, unload, begin, run, end, free_prepared};

double cpu_flops_per_second(int32_t target, int32_t threads, braze_dtype dtype) {
    (void)target, (void)threads, (void)dtype;
    return 0;
}

double cpu_bytes_per_second(int32_t target, int32_t threads) {
    (void)target, (void)threads;
    return 0;
}
