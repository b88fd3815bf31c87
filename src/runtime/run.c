// One run of a program: finds each buffer's memory, and alternates between kernels and the host.
#include "runtime/flow.h"
#include "runtime/profile/watch.h"
#include "runtime/stream/streamer.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

braze_code execution_out_of_memory(const Execution *execution, int64_t bytes) {
    return status_set(execution->status, BRAZE_OUT_OF_MEMORY,
                      "out of memory: could not allocate %" PRId64 " bytes", bytes);
}

static braze_code begin(Execution *execution) {
    const braze_program *loaded = execution->loaded;
    const Program *program = execution->program = &loaded->program;
    Placement *placements;
    const Piece pieces[] = {PIECE(execution->addresses, program->buffers.count),
                            PIECE(execution->symbols, program->header.symbol_count),
                            PIECE(execution->sizes, program->sizes.count),
                            PIECE(placements, program->buffers.count)};
    if (!block_divide(&execution->workspace->tables, pieces, COUNT_OF(pieces)))
        return status_set(execution->status, BRAZE_OUT_OF_MEMORY, "out of memory while starting a run");

    if (loaded->sizes) {
        execution->sizes = loaded->sizes;
        execution->plan = loaded->plan;
    } else {
        memcpy(execution->symbols, execution->run->symbols,
               (size_t)program->header.symbol_count * sizeof(int64_t));
        evaluate_sizes(program, execution->symbols, execution->sizes);
        execution->plan = plan_memory(program, execution->sizes, placements);
    }
    if (execution->prepared->addresses)
        execution->plan.prepared_bytes = 0;
    for (int32_t *i = &execution->next_buffer;
         *i < program->buffers.count && program->buffers.items[*i].storage == STORAGE_INPUT; ++*i)
        execution->addresses[*i] = execution->run->inputs[*i];
    return loaded->device->begin(execution);
}

static braze_code host_failed(const Execution *execution, int32_t call) {
    status_set(execution->status, BRAZE_HOST_FAILED, "a callback into the host failed");
    execution->status->call = call;
    return BRAZE_HOST_FAILED;
}

braze_tensor execution_describe(const Execution *execution, const ProgramLayout *layout) {
    braze_tensor tensor = {.dtype = (braze_dtype)layout->dtype, .rank = layout->sizes.count};
    const int32_t *words = execution->program->words.items;
    for (int i = 0; i < tensor.rank; i++) {
        tensor.sizes[i] = execution->sizes[words[layout->sizes.first + i]];
        tensor.strides[i] = execution->sizes[words[layout->strides.first + i]];
    }
    return tensor;
}

braze_code execution_locate(const Execution *execution, int32_t slot) {
    const ProgramBuffer *buffer = &execution->program->buffers.items[slot];
    const Plan *plan = &execution->plan;
    const Placement *placement = &plan->placements[slot];
    const braze_prepared *prepared = execution->prepared;
    char **address = &execution->addresses[slot];
    if (buffer->storage == STORAGE_PREPARED) {
        *address = prepared->addresses ? prepared->addresses[slot] : prepared->block.data + placement->offset;
    } else if (buffer->storage == STORAGE_SCRATCH) {
        *address = (placement->borrowed ? execution->addresses[plan->lender] : execution->scratch) +
                   placement->offset;
    } else if (buffer->storage == STORAGE_HOSTED && buffer->layout.dtype != BRAZE_OPAQUE) {
        braze_tensor tensor = execution_describe(execution, &buffer->layout);
        if (!execution->run->host->provide(execution->run->host->context, slot, &tensor))
            return host_failed(execution, -1);
        *address = tensor.data;
    }
    return BRAZE_OK;
}

// Finds the memory of every buffer that a step before `end` is the first to need. The host's come first,
// since the others may borrow one.
static bool locate_buffers(Execution *execution, int end) {
    const ProgramBuffer *buffers = execution->program->buffers.items;
    int32_t first = execution->next_buffer, last = first;
    for (; last < execution->program->buffers.count && buffers[last].first_step < end; last++)
        if (buffers[last].storage == STORAGE_HOSTED && execution_locate(execution, last) != BRAZE_OK)
            return false;
    for (int32_t i = first; i < last; i++)
        if (buffers[i].storage != STORAGE_HOSTED)
            execution_locate(execution, i);
    execution->next_buffer = last;
    return true;
}

static braze_code run_kernels(Execution *execution, int begin, int end) {
    return locate_buffers(execution, end) ? execution->loaded->device->run(execution, begin, end)
                                          : BRAZE_HOST_FAILED;
}

braze_code execution_call_host(Execution *execution, int index) {
    const Program *program = execution->program;
    const ProgramStep *step = &program->steps.items[index];
    const int32_t *words = program->words.items;
    const braze_host *host = execution->run->host;
    if (execution->watch)
        watch_step_begins(execution, index);
    bool succeeded = host->call(host->context, step->number, words + step->reads.first, step->reads.count,
                                words + step->writes.first, step->writes.count, execution->symbols);
    if (execution->watch)
        watch_step_ends(execution, index);
    if (!succeeded)
        return host_failed(execution, step->number);
    if (program->header.symbol_count)
        evaluate_sizes(program, execution->symbols, execution->sizes);
    return BRAZE_OK;
}

static braze_code run_extern(Execution *execution, int index) {
    braze_code code = execution_call_host(execution, index);
    return code != BRAZE_OK || locate_buffers(execution, index + 1)
               ? code
               : host_failed(execution, execution->program->steps.items[index].number);
}

static void release_buffers(const Execution *execution, int begin, int end) {
    const Program *program = execution->program;
    for (int i = begin; i < end; i++) {
        const ProgramStep *step = &program->steps.items[i];
        for (int word = step->writes.first; word < step->reads.first + step->reads.count; word++) {
            int32_t slot = program->words.items[word];
            const ProgramBuffer *buffer = slot == NO_BUFFER ? NULL : &program->buffers.items[slot];
            if (buffer && buffer->storage == STORAGE_HOSTED && buffer->last_step == i)
                execution->run->host->release(execution->run->host->context, slot);
        }
    }
}

// Those whose last steps are in [begin, end).
static void release_inputs(const Execution *execution, int begin, int end) {
    const ProgramBuffer *buffers = execution->program->buffers.items;
    for (int32_t i = 0; i < execution->program->buffers.count && buffers[i].storage == STORAGE_INPUT; i++)
        if (buffers[i].last_step >= begin && buffers[i].last_step < end)
            execution->run->host->release(execution->run->host->context, i);
}

static braze_code hand_over_outputs(const Execution *execution) {
    const Program *program = execution->program;
    for (int i = 0; i < program->outputs.count; i++) {
        const ProgramOutput *output = &program->outputs.items[i];
        braze_tensor view = execution_describe(execution, &output->view);
        if (!execution->run->host->output(execution->run->host->context, i, output->buffer,
                                          output->is_view ? &view : NULL, execution->sizes[output->offset]))
            return host_failed(execution, -1);
    }
    return BRAZE_OK;
}

static braze_code run_prepare_steps(Execution *execution, const PrepareGuide *guide) {
    int steps = execution->program->header.prepare_steps;
    if (!guide->wanted)
        return run_kernels(execution, 0, steps);
    for (int i = 0; i < steps; i++) {
        if (!guide->wanted[i])
            continue;
        braze_code code = run_kernels(execution, i, i + 1);
        if (code != BRAZE_OK)
            return code;
        guide->step_done(guide->context, i);
    }
    return BRAZE_OK;
}

// Sets `*prepared` even if it fails.
static braze_code prepare(Execution *execution, const PrepareGuide *guide, braze_prepared **prepared) {
    const braze_program *program = execution->loaded;
    execution->is_preparing = true;
    execution->prepared = *prepared = calloc(1, sizeof **prepared);
    if (!*prepared)
        return status_set(execution->status, BRAZE_OUT_OF_MEMORY, "out of memory while preparing a program");
    execution->prepared->device = program->device;
    execution->prepared->addresses = guide->addresses;
    if (!program->program.header.prepare_steps)
        return BRAZE_OK;
    braze_code code = begin(execution);
    return code == BRAZE_OK ? program->device->end(execution, run_prepare_steps(execution, guide)) : code;
}

braze_code program_prepare_guided(const braze_program *program, braze_workspace *workspace,
                                  const braze_run *run, const PrepareGuide *guide, braze_status *status) {
    Execution execution = {.loaded = program, .run = run, .workspace = workspace, .status = status};
    braze_prepared *unused;
    braze_code code = prepare(&execution, guide, &unused);
    braze_prepared_destroy(unused);
    return code;
}

braze_code braze_program_prepare(const braze_program *program, braze_workspace *workspace,
                                 const braze_run *run, braze_prepared **prepared, braze_status *status) {
    Execution execution = {.loaded = program, .run = run, .workspace = workspace, .status = status};
    braze_prepared *result;
    braze_code code = prepare(&execution, &(PrepareGuide){0}, &result);
    if (code == BRAZE_OK)
        *prepared = result;
    else
        braze_prepared_destroy(result);
    return code;
}

void braze_prepared_destroy(braze_prepared *prepared) {
    if (prepared && prepared->block.data)
        prepared->device->free_prepared(prepared);
    free(prepared);
}

static braze_code run_steps(Execution *execution) {
    const Program *program = execution->program;
    const ProgramStep *steps = program->steps.items;
    if (execution->loaded->has_flow)
        return flow_run(execution);
    int last_pause = 0;
    for (int first = program->header.prepare_steps, end = first; first < program->steps.count; first = end) {
        while (end < program->steps.count && steps[end].kind != STEP_EXTERN &&
               (end == first || !steps[end - 1].releases_inputs))
            end++;
        braze_code code = end > first ? run_kernels(execution, first, end) : run_extern(execution, end++);
        if (code != BRAZE_OK)
            return code;
        release_buffers(execution, first, end);
        if (steps[end - 1].releases_inputs) {
            release_inputs(execution, last_pause, end);
            last_pause = end;
        }
    }
    return BRAZE_OK;
}

static braze_code feed_and_run(Execution *execution) {
    if (!execution->feeder_count)
        return run_steps(execution);
    braze_code code = feeders_begin(execution);
    if (code == BRAZE_OK)
        code = run_steps(execution);
    feeders_end(execution);
    return code;
}

braze_code program_run_fed(const braze_program *program, const braze_prepared *prepared,
                           braze_workspace *workspace, const braze_run *run, Feeder *feeders, int count,
                           braze_status *status) {
    Execution execution = {.loaded = program,
                           .run = run,
                           .workspace = workspace,
                           .status = status,
                           .prepared = (braze_prepared *)prepared,
                           .feeders = feeders,
                           .feeder_count = count};
    if (atomic_load_explicit(&watchers, memory_order_relaxed))
        execution.watch = watch_create(&program->program);
    braze_code code = begin(&execution);
    if (code == BRAZE_OK)
        code = program->device->end(&execution, feed_and_run(&execution));
    if (execution.watch)
        watch_finish(&execution, code);
    return code == BRAZE_OK ? hand_over_outputs(&execution) : code;
}

braze_code braze_program_run(const braze_program *program, const braze_prepared *prepared,
                             braze_workspace *workspace, const braze_run *run, braze_status *status) {
    return program_run_fed(program, prepared, workspace, run, NULL, 0, status);
}
