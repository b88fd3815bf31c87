#include "runtime/cuda/launch.h"

#include "runtime/cuda/shapes.h"
#include "runtime/stream/streamer.h"

braze_code gpu_allocate(const GpuRun *run, int64_t bytes, Block *block) {
    const braze_gpu *gpu = run->gpu;
    *block = (Block){0};
    if (bytes <= 0)
        return BRAZE_OK;
    block->data = gpu->allocate(gpu->context, gpu->device, gpu->stream, bytes);
    if (!block->data)
        return execution_out_of_memory(run->execution, bytes);
    block->bytes = bytes;
    return BRAZE_OK;
}

void gpu_free(const braze_gpu *gpu, Block *block) {
    if (block->data)
        gpu->free(gpu->context, block->data);
    *block = (Block){0};
}

static GpuLaunch step_shape(const Execution *execution, int step) {
    const int32_t *words =
        execution->program->words.items + execution->program->steps.items[step].parameters.first;
    return (GpuLaunch){execution->sizes[words[0]], execution->sizes[words[1]]};
}

static const LibraryPlan *step_plan(const GpuRun *run, int step) {
    return step_calls_library(&run->execution->program->steps.items[step]) ? run->plans[step] : NULL;
}

bool step_launches_kernel(const GpuRun *run, int step) {
    return run->instance->functions[step] && !step_plan(run, step) &&
           step_shape(run->execution, step).blocks > 0;
}

KernelLaunch shaped_kernel(const GpuRun *run, int step, int32_t shape) {
    const Execution *execution = run->execution;
    Span words = step_buffers(&execution->program->steps.items[step]);
    void **next = run->parameters;
    for (int i = 0; i < words.count; i++)
        *next++ = &run->addresses[run->stretches->places[words.first + i]];
    for (int i = 0; i < execution->program->header.symbol_count; i++)
        *next++ = &execution->symbols[i];
    *next = &run->instance->fault_words[step];

    GpuLaunch launch = step_shape(execution, step);
    void *function = run->instance->functions[step];
    if (shape > SHAPE_OWN) {
        const ProgramShape *other = &execution->program->shapes.items[shape - 1];
        launch = (GpuLaunch){execution->sizes[other->blocks], execution->sizes[other->threads]};
        function = run->instance->shape_functions[shape - 1];
    }
    // The driver refuses this many blocks, as it should any more.
    unsigned blocks = launch.blocks < UINT32_MAX ? (unsigned)launch.blocks : UINT32_MAX;
    return (KernelLaunch){.function = function,
                          .blocks = {blocks, 1, 1},
                          .threads = {(unsigned)launch.threads, 1, 1},
                          .parameters = run->parameters};
}

KernelLaunch step_kernel(const GpuRun *run, int step) {
    return shaped_kernel(run, step, run->gpu->deterministic ? SHAPE_OWN : run->instance->shapes[step]);
}

static braze_code launch_step(const GpuRun *run, int step, void *stream, braze_status *status) {
    if (step_launches_kernel(run, step)) {
        if (run->instance->shapes[step] == SHAPE_OPEN && !run->gpu->deterministic)
            shape_choose(run, step, stream);
        KernelLaunch launch = step_kernel(run, step);
        bool early = run->execution->program->header.capability >= GPU_FIRST_WITH_OVERLAP &&
                     step > run->stretch->begin && !run->execution->is_streaming;
        return driver_launch(&launch, early, stream, status);
    }
    if (!step_plan(run, step))
        return BRAZE_OK;
    Span words = step_buffers(&run->execution->program->steps.items[step]);
    for (int i = 0; i < words.count; i++)
        run->parameters[i] = run->addresses[run->stretches->places[words.first + i]];
    return library_launch(run->plans[step], run->parameters, run->library_workspace.data, stream, status);
}

// A buffer that is not aligned has a copy in its place.
static braze_code launch_fed_step(const GpuRun *run, int step, void *stream, braze_status *status) {
    const Execution *execution = run->execution;
    braze_code code = feeders_before(execution, step);
    Span reads = execution->program->steps.items[step].reads;
    for (int word = reads.first; word < reads.first + reads.count; word++) {
        char *address = execution->addresses[execution->program->words.items[word]];
        if ((uintptr_t)address % GPU_ALIGNMENT == 0)
            run->addresses[run->stretches->places[word]] = address;
    }
    if (code == BRAZE_OK)
        code = launch_step(run, step, stream, status);
    return code == BRAZE_OK ? feeders_after(execution, step) : code;
}

braze_code steps_launch(const GpuRun *run, int begin, int end, void *stream, braze_status *status) {
    braze_code code = BRAZE_OK;
    for (int step = begin; code == BRAZE_OK && step < end; step++)
        code = (run->execution->is_streaming ? launch_fed_step : launch_step)(run, step, stream, status);
    return code;
}
