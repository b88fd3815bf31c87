// One run of a program: finds each buffer's memory, and alternates between kernels and the host.
#include "runtime/team.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct Execution {
    const Program *program;
    const braze_host *host;
    Team team;
    int64_t *symbols, *sizes;
    Plan plan;
    // By buffer.
    char **addresses;
    // The buffers before this one have their addresses.
    int32_t next_buffer;
    char *prepared;
    braze_status *status;
} Execution;

// Hands out consecutive pieces of a block; with no block, only adds up their sizes.
typedef struct Carver {
    char *block;
    int64_t used;
} Carver;

static void *carve(Carver *carver, int count, size_t size) {
    int64_t start = carver->used;
    carver->used += ((int64_t)(count * size) + BUFFER_ALIGNMENT - 1) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
    return carver->block ? carver->block + start : NULL;
}

static Placement *carve_tables(Execution *execution, Carver *carver) {
    const Program *program = execution->program;
    execution->team.states = carve(carver, program->steps.count, sizeof(StepState));
    execution->team.arguments = (void **)carve(carver, program->words.count, sizeof(void *));
    execution->addresses = (char **)carve(carver, program->buffers.count, sizeof(char *));
    execution->symbols = carve(carver, program->header.symbol_count, sizeof(int64_t));
    execution->sizes = carve(carver, program->sizes.count, sizeof(int64_t));
    return carve(carver, program->buffers.count, sizeof(Placement));
}

static braze_code out_of_memory(braze_status *status, int64_t bytes) {
    return status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory: could not allocate %" PRId64 " bytes",
                      bytes);
}

static braze_code begin(Execution *execution, const braze_program *loaded, braze_workspace *workspace,
                        const braze_run *run, braze_status *status) {
    const Program *program = &loaded->program;
    *execution = (Execution){.program = program, .host = run->host, .plan = loaded->plan, .status = status};
    Team *team = &execution->team;
    *team = (Team){.loaded = loaded, .workspace = workspace, .threads = run->threads > 1 ? run->threads : 1};
    Carver carver = {0};
    carve_tables(execution, &carver);
    carver.block = block_reserve(&workspace->tables, carver.used);
    if (!carver.block || !workspace_reserve_threads(workspace, team->threads))
        return out_of_memory(status, carver.used);
    carver.used = 0;
    Placement *placements = carve_tables(execution, &carver);
    memset(team->states, 0, (size_t)program->steps.count * sizeof(StepState));

    team->symbols = execution->symbols;
    team->sizes = loaded->sizes ? loaded->sizes : execution->sizes;
    if (!loaded->sizes) {
        memcpy(execution->symbols, run->symbols, (size_t)program->header.symbol_count * sizeof(int64_t));
        evaluate_sizes(program, execution->symbols, execution->sizes);
        execution->plan = plan_memory(program, execution->sizes, placements);
    }
    if (!block_reserve(&workspace->scratch, execution->plan.scratch_bytes))
        return out_of_memory(status, execution->plan.scratch_bytes);
    for (int32_t *i = &execution->next_buffer;
         *i < program->buffers.count && program->buffers.items[*i].storage == STORAGE_INPUT; ++*i)
        execution->addresses[*i] = run->inputs[*i];
    return BRAZE_OK;
}

static braze_code host_failed(const Execution *execution, int32_t call) {
    status_set(execution->status, BRAZE_HOST_FAILED, "a callback into the host failed");
    execution->status->call = call;
    return BRAZE_HOST_FAILED;
}

static braze_tensor describe(const Execution *execution, const ProgramLayout *layout) {
    braze_tensor tensor = {.dtype = (braze_dtype)layout->dtype, .rank = layout->sizes.count};
    const int32_t *words = execution->program->words.items;
    for (int i = 0; i < tensor.rank; i++) {
        tensor.sizes[i] = execution->team.sizes[words[layout->sizes.first + i]];
        tensor.strides[i] = execution->team.sizes[words[layout->strides.first + i]];
    }
    return tensor;
}

// Finds the memory of every buffer that a step before `end` is the first to need.
static bool locate_buffers(Execution *execution, int end) {
    const Program *program = execution->program;
    const Plan *plan = &execution->plan;
    int32_t first = execution->next_buffer;
    int32_t last = first;
    for (; last < program->buffers.count && program->buffers.items[last].first_step < end; last++) {
        const ProgramBuffer *buffer = &program->buffers.items[last];
        if (buffer->storage != STORAGE_HOSTED || buffer->layout.dtype == BRAZE_OPAQUE)
            continue;
        braze_tensor tensor = describe(execution, &buffer->layout);
        if (!execution->host->provide(execution->host->context, last, &tensor))
            return false;
        execution->addresses[last] = tensor.data;
        prefer_huge_pages(tensor.data, execution->team.sizes[buffer->bytes]);
    }
    for (int32_t i = first; i < last; i++) {
        const Placement *placement = &plan->placements[i];
        Storage storage = (Storage)program->buffers.items[i].storage;
        if (storage == STORAGE_PREPARED)
            execution->addresses[i] = execution->prepared + placement->offset;
        else if (storage == STORAGE_SCRATCH)
            execution->addresses[i] = (placement->borrowed ? execution->addresses[plan->lender]
                                                           : execution->team.workspace->scratch.data) +
                                      placement->offset;
    }
    execution->next_buffer = last;
    return true;
}

static braze_code run_kernels(Execution *execution, int begin, int end) {
    const Program *program = execution->program;
    if (!locate_buffers(execution, end))
        return host_failed(execution, -1);
    for (int i = begin; i < end; i++) {
        const ProgramStep *step = &program->steps.items[i];
        for (int word = step->writes.first; word < step->reads.first + step->reads.count; word++)
            execution->team.arguments[word] = execution->addresses[program->words.items[word]];
    }
    return team_run(&execution->team, begin, end, execution->status);
}

static braze_code run_extern(Execution *execution, int index) {
    const Program *program = execution->program;
    const ProgramStep *step = &program->steps.items[index];
    const int32_t *words = program->words.items;
    const braze_host *host = execution->host;
    if (!host->call(host->context, step->number, words + step->reads.first, step->reads.count,
                    words + step->writes.first, step->writes.count, execution->symbols))
        return host_failed(execution, step->number);
    if (program->header.symbol_count)
        evaluate_sizes(program, execution->symbols, execution->sizes);
    return locate_buffers(execution, index + 1) ? BRAZE_OK : host_failed(execution, step->number);
}

static void release_buffers(const Execution *execution, int begin, int end) {
    const Program *program = execution->program;
    for (int i = begin; i < end; i++) {
        const ProgramStep *step = &program->steps.items[i];
        for (int word = step->writes.first; word < step->reads.first + step->reads.count; word++) {
            int32_t slot = program->words.items[word];
            const ProgramBuffer *buffer = slot == NO_BUFFER ? NULL : &program->buffers.items[slot];
            if (buffer && buffer->storage == STORAGE_HOSTED && buffer->last_step == i)
                execution->host->release(execution->host->context, slot);
        }
    }
}

static braze_code hand_over_outputs(const Execution *execution) {
    const Program *program = execution->program;
    for (int i = 0; i < program->outputs.count; i++) {
        const ProgramOutput *output = &program->outputs.items[i];
        braze_tensor view = describe(execution, &output->view);
        if (!execution->host->output(execution->host->context, i, output->buffer,
                                     output->is_view ? &view : NULL, execution->team.sizes[output->offset]))
            return host_failed(execution, -1);
    }
    return BRAZE_OK;
}

braze_code braze_program_prepare(const braze_program *program, braze_workspace *workspace,
                                 const braze_run *run, braze_prepared **prepared, braze_status *status) {
    Execution execution;
    braze_code code = begin(&execution, program, workspace, run, status);
    if (code != BRAZE_OK)
        return code;
    braze_prepared *result = calloc(1, sizeof *result);
    execution.prepared = result ? block_reserve(&result->block, execution.plan.prepared_bytes) : NULL;
    code = execution.prepared ? run_kernels(&execution, 0, program->program.header.prepare_steps)
                              : out_of_memory(status, execution.plan.prepared_bytes);
    if (code == BRAZE_OK)
        *prepared = result;
    else
        braze_prepared_destroy(result);
    return code;
}

braze_code braze_program_run(const braze_program *program, const braze_prepared *prepared,
                             braze_workspace *workspace, const braze_run *run, braze_status *status) {
    Execution execution;
    braze_code code = begin(&execution, program, workspace, run, status);
    execution.prepared = prepared->block.data;
    const ProgramStep *steps = program->program.steps.items;
    int count = program->program.steps.count;
    for (int first = program->program.header.prepare_steps, end = first; code == BRAZE_OK && first < count;
         first = end) {
        while (end < count && steps[end].kind == STEP_KERNEL)
            end++;
        code = end > first ? run_kernels(&execution, first, end) : run_extern(&execution, end++);
        if (code == BRAZE_OK)
            release_buffers(&execution, first, end);
    }
    return code == BRAZE_OK ? hand_over_outputs(&execution) : code;
}
