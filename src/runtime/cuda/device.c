// GPU programs: a run enqueues their steps on the caller's stream, in memory from the caller's allocator.
#include "runtime/cuda/faults.h"
#include "runtime/cuda/plans.h"
#include "runtime/cuda/realign.h"
#include "runtime/cuda/replay.h"
#include "runtime/cuda/timing.h"

static void load(braze_program *loaded) {
    GpuCode *code = NEW(&loaded->arena, GpuCode);
    code->stretches = stretches_find(&loaded->arena, &loaded->program);
    loaded->code = code;
}

static void unload(braze_program *loaded) {
    instances_retire(loaded->code);
}

// A capture runs nothing, and waiting for the GPU would end it.
static braze_code report_faults(const GpuRun *run) {
    return run->is_capturing ? BRAZE_OK
                             : faults_report(run->instance->card, run->instance, run->execution->status);
}

static braze_code attach(GpuRun *run, Card *card) {
    const Execution *execution = run->execution;
    braze_status *status = execution->status;
    int capture_state = 0;
    braze_code code =
        driver_check(driver.is_capturing(run->gpu->stream, &capture_state), "use the stream", status);
    if (code != BRAZE_OK)
        return code;
    run->is_capturing = capture_state != 0;
    if (run->is_capturing && execution->is_preparing)
        return status_set(
            status, BRAZE_INVALID_ARGUMENT,
            "a program cannot prepare its constants during a CUDA graph capture: run it once before");
    code = instance_find(execution->loaded->code, execution->program, card, run->is_capturing, &run->instance,
                         status);
    if (code == BRAZE_OK && run->is_capturing)
        run->instance->was_captured = true;
    return code == BRAZE_OK ? report_faults(run) : code;
}

static braze_code take_memory(Execution *execution, const GpuRun *run) {
    braze_prepared *prepared = execution->prepared;
    braze_code code = BRAZE_OK;
    if (execution->is_preparing) {
        prepared->owner = *run->gpu;
        code = gpu_allocate(run, execution->plan.prepared_bytes, &prepared->block);
    } else if (prepared->block.data && prepared->owner.device != run->gpu->device) {
        code = status_set(execution->status, BRAZE_INVALID_ARGUMENT,
                          "the program was prepared on GPU %d, not %d", prepared->owner.device,
                          run->gpu->device);
    } else if (prepared->owner.stream != run->gpu->stream && !run->is_capturing) {
        prepared->shared = true;
    }
    Block scratch = {0};
    if (code == BRAZE_OK)
        code = gpu_allocate(run, execution->plan.scratch_bytes, &scratch);
    execution->scratch = scratch.data;
    return code;
}

static braze_code begin(Execution *execution) {
    const Program *program = execution->program;
    const GpuCode *gpu_code = execution->loaded->code;
    braze_status *status = execution->status;
    GpuRun *stored,
        run = {.execution = execution, .gpu = execution->run->gpu, .stretches = &gpu_code->stretches};
    if (!run.gpu)
        return status_set(status, BRAZE_INVALID_ARGUMENT, "the program is for a GPU, but the run names none");
    const Piece pieces[] = {PIECE(stored, 1), PIECE(run.plans, program->steps.count),
                            PIECE(run.addresses, program->buffers.count),
                            PIECE(run.parameters, program->words.count + program->header.symbol_count + 1)};
    if (!block_divide(&execution->workspace->device_tables, pieces, COUNT_OF(pieces)))
        return status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while starting a run");
    *stored = run;
    execution->state = stored;

    Card *card;
    braze_code code = card_visit(run.gpu->device, &card, status);
    if (code != BRAZE_OK)
        return code;
    code = attach(stored, card);
    card_leave();
    return code == BRAZE_OK ? take_memory(execution, stored) : code;
}

static braze_code run_stretch(Execution *execution, int begin, int end) {
    GpuRun *run = execution->state;
    run->stretch = &run->stretches->all.items[run->stretches->begun_by[begin]];
    for (int i = 0; i < run->stretch->buffers.count; i++)
        run->addresses[i] = execution->addresses[run->stretch->buffers.items[i]];

    braze_code code = card_enter(run->instance->card, execution->status);
    if (code != BRAZE_OK)
        return code;
    code = plans_find(run);
    if (code == BRAZE_OK)
        code = realign_around(run, execution->watch ? launch_watched : replay_stretch);
    // Other streams may read what was prepared. A first run, which is slow anyway, reports its own failures.
    // And what follows a step of flow relies on the checks before it.
    bool waits =
        execution->is_preparing || (execution->program->faults.count && !run->instance->has_run) ||
        (execution->loaded->has_flow && run->stretch->has_checks && end < execution->program->steps.count);
    if (code == BRAZE_OK && waits && !run->is_capturing)
        code = driver_check(driver.wait_for_stream(run->gpu->stream), "finish the stream's work",
                            execution->status);
    if (code == BRAZE_OK && (waits || end < execution->program->steps.count))
        code = report_faults(run);
    card_leave();
    return code;
}

static braze_code end(Execution *execution, braze_code code) {
    GpuRun *run = execution->state;
    if (code == BRAZE_OK && !execution->is_preparing && !run->instance->has_run)
        run->instance->has_run = true;
    gpu_free(run->gpu, &run->library_workspace);
    gpu_free(run->gpu, &(Block){.data = execution->scratch});
    return code;
}

static void free_prepared(braze_prepared *prepared) {
    // The allocator orders the block's next use only after the work of the stream that it came from.
    Card *card;
    braze_status ignored;
    if (prepared->shared && card_visit(prepared->owner.device, &card, &ignored) == BRAZE_OK) {
        card_wait(card);
        card_leave();
    }
    gpu_free(&prepared->owner, &prepared->block);
}

const Device cuda_device = {load, unload, begin, run_stretch, end, free_prepared};
