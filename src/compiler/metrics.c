#include "compiler/metrics.h"

#include "aten/aten.h"
#include "base/clock.h"
#include "runtime/profile/describe.h"

Recorder recorder_start(const braze_options *options) {
    return (Recorder){.options = options, .last_time = clock_seconds()};
}

void record_phase(Recorder *recorder, const char *name) {
    double time = clock_seconds();
    recorder->names[recorder->count] = name;
    recorder->seconds[recorder->count++] = time - recorder->last_time;
    recorder->last_time = time;
    if (recorder->options->phase_ended)
        recorder->options->phase_ended(recorder->options->context, name);
}

typedef struct Request {
    braze_graph *graph;
    const Recorder *recorder;
    const Program *program;
    braze_metrics *metrics;
} Request;

// The host provides its buffers before a stretch of kernels, and releases them after it.
static int64_t peak_hosted_bytes(Arena *arena, const Program *program, const int64_t *sizes) {
    int steps = program->steps.count;
    int *stretch_of = NEW_ARRAY(arena, int, steps + 1);
    for (int i = 1; i <= steps; i++)
        stretch_of[i] = stretch_of[i - 1] + (program->steps.items[i - 1].kind == STEP_EXTERN ||
                                             program->steps.items[i - 1].releases_inputs ||
                                             (i < steps && program->steps.items[i].kind == STEP_EXTERN));
    // Sums wrap harmlessly: sizes that large cannot be run.
    uint64_t *changes = NEW_ARRAY(arena, uint64_t, stretch_of[steps] + 2);
    FOR_EACH (buffer, program->buffers)
        if (buffer->storage == STORAGE_HOSTED || buffer->storage == STORAGE_LATE) {
            changes[stretch_of[buffer->first_step]] += (uint64_t)sizes[buffer->bytes];
            changes[stretch_of[buffer->last_step] + 1] -= (uint64_t)sizes[buffer->bytes];
        }
    uint64_t held = 0, peak = 0;
    for (int i = 0; i <= stretch_of[steps]; i++) {
        held += changes[i];
        peak = held > peak ? held : peak;
    }
    return peak < INT64_MAX / 2 ? (int64_t)peak : INT64_MAX / 2;
}

static void add_memory(Arena *arena, const Request *request) {
    const Program *program = request->program;
    int count;
    const braze_symbol *symbols = aten_symbols(request->graph, &count);
    int64_t *examples = NEW_ARRAY(arena, int64_t, count);
    for (int i = 0; i < count; i++)
        examples[i] = symbols[i].example;
    int64_t *sizes = NEW_ARRAY(arena, int64_t, program->sizes.count);
    evaluate_sizes(program, examples, sizes);
    Plan plan = plan_memory(program, sizes, NEW_ARRAY(arena, Placement, program->buffers.count));
    braze_metrics *metrics = request->metrics;
    metrics->examples = examples;
    metrics->scratch_bytes = plan.scratch_bytes;
    metrics->prepared_bytes = plan.prepared_bytes;
    metrics->peak_bytes = plan.scratch_bytes + peak_hosted_bytes(arena, program, sizes);
}

static void fill(void *context) {
    Request *request = context;
    Arena *arena = aten_arena(request->graph);
    const Program *program = request->program;
    LIST(int32_t) fallbacks = {0};
    int32_t library_calls = 0, flow_steps = 0;
    for (int i = program->header.prepare_steps; i < program->steps.count; i++) {
        const ProgramStep *step = &program->steps.items[i];
        if (step->kind == STEP_EXTERN)
            PUSH(arena, fallbacks, step->number);
        else if (step_kind_is_flow(step->kind))
            flow_steps++;
        else
            library_calls += step->kind != STEP_KERNEL;
    }
    const Recorder *recorder = arena_copy(arena, request->recorder, sizeof(Recorder));
    request->metrics = NEW(arena, braze_metrics);
    *request->metrics = (braze_metrics){
        .kernels = program->steps.count - program->header.prepare_steps - fallbacks.count - flow_steps,
        .prepare_kernels = program->header.prepare_steps,
        .fallback_calls = fallbacks.items,
        .fallback_count = fallbacks.count,
        .phase_names = recorder->names,
        .phase_seconds = recorder->seconds,
        .phase_count = recorder->count,
        .library_calls = library_calls,
        .target = program_target_name(arena, program),
    };
    add_memory(arena, request);
}

braze_code metrics_create(braze_graph *graph, const Recorder *recorder, const Program *program,
                          const char *miss_reason, const braze_metrics **metrics, braze_status *status) {
    Request request = {graph, recorder, program, NULL};
    braze_code code = arena_try(aten_arena(graph), status, fill, &request);
    if (code == BRAZE_OK) {
        request.metrics->cache_hit = !miss_reason;
        request.metrics->cache_miss_reason = miss_reason;
        *metrics = request.metrics;
    }
    return code;
}
