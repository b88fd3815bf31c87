#include "compiler/metrics.h"

#include "aten/aten.h"
#include "runtime/loaded.h"

#include <time.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

Recorder recorder_start(void) {
    return (Recorder){.last_time = now()};
}

void record_phase(Recorder *recorder, const char *name) {
    double time = now();
    recorder->names[recorder->count] = name;
    recorder->seconds[recorder->count++] = time - recorder->last_time;
    recorder->last_time = time;
}

typedef struct Request {
    braze_graph *graph;
    const Recorder *recorder;
    const Program *program;
    braze_metrics *metrics;
} Request;

static int64_t example_scratch_bytes(Arena *arena, const braze_graph *graph, const Program *program) {
    int count;
    const braze_symbol *symbols = aten_symbols(graph, &count);
    int64_t *examples = NEW_ARRAY(arena, int64_t, count);
    for (int i = 0; i < count; i++)
        examples[i] = symbols[i].example;
    int64_t *sizes = NEW_ARRAY(arena, int64_t, program->sizes.count);
    evaluate_sizes(program, examples, sizes);
    return plan_memory(program, sizes, NEW_ARRAY(arena, Placement, program->buffers.count)).scratch_bytes;
}

static void fill(void *context) {
    Request *request = context;
    Arena *arena = aten_arena(request->graph);
    const Program *program = request->program;
    LIST(int32_t) fallbacks = {0};
    FOR_EACH (step, program->steps)
        if (step->kind == STEP_EXTERN)
            PUSH(arena, fallbacks, step->number);
    const Recorder *recorder = arena_copy(arena, request->recorder, sizeof(Recorder));
    request->metrics = NEW(arena, braze_metrics);
    *request->metrics = (braze_metrics){
        .kernels = program->steps.count - program->header.prepare_steps - fallbacks.count,
        .prepare_kernels = program->header.prepare_steps,
        .fallback_calls = fallbacks.items,
        .fallback_count = fallbacks.count,
        .scratch_bytes = example_scratch_bytes(arena, request->graph, program),
        .phase_names = recorder->names,
        .phase_seconds = recorder->seconds,
        .phase_count = recorder->count,
    };
}

braze_code metrics_create(braze_graph *graph, const Recorder *recorder, const Program *program,
                          bool cache_hit, const braze_metrics **metrics, braze_status *status) {
    Request request = {graph, recorder, program, NULL};
    braze_code code = arena_try(aten_arena(graph), status, fill, &request);
    if (code == BRAZE_OK) {
        request.metrics->cache_hit = cache_hit;
        *metrics = request.metrics;
    }
    return code;
}
