// Runs a program that has branches, loops or sizes that it reads from data. A step may then run any number of
// times, so a buffer gets its memory when a step needs it, and loses it when the run passes its last step.
#include "runtime/flow.h"

#include "base/target.h"
#include "package/tensor.h"
#include "runtime/operators.h"
#include "runtime/profile/watch.h"
#include "runtime/stream/streamer.h"

#include <stdlib.h>
#include <string.h>

typedef struct Holding {
    bool is_located;
    // The bytes that have been appended to a late buffer, and those that a late or hosted one has room for.
    int64_t appended, room;
} Holding;

typedef struct Flow {
    Execution *execution;
    const Program *program;
    const FlowMemory *memory;
    // By buffer.
    Holding *holdings;
    // The late and hosted buffers that have memory.
    int32_t *held;
    int held_count;
} Flow;

// ---- memory ----

static braze_code host_allocate(const Execution *execution, int64_t bytes, char **address) {
    return posix_memalign((void **)address, BUFFER_ALIGNMENT, (size_t)bytes)
               ? execution_out_of_memory(execution, bytes)
               : BRAZE_OK;
}

static void host_free(const Execution *execution, char *address) {
    (void)execution;
    free(address);
}

static braze_code host_copy(const Execution *execution, void *to, const void *from, size_t bytes) {
    (void)execution;
    memmove(to, from, bytes);
    return BRAZE_OK;
}

static const FlowMemory host_memory = {host_allocate, host_free, host_copy, host_copy};

static int64_t bytes_of(const Flow *flow, int32_t slot) {
    int64_t bytes = flow->execution->sizes[flow->program->buffers.items[slot].bytes];
    return bytes > 0 ? bytes : 0;
}

// Keeps what has been appended.
static braze_code make_room(const Flow *flow, int32_t slot, int64_t bytes) {
    Holding *holding = &flow->holdings[slot];
    const Execution *execution = flow->execution;
    char **address = &execution->addresses[slot], *memory = NULL;
    braze_code code = bytes > INT64_MAX / 4
                          ? execution_out_of_memory(execution, bytes)
                          : flow->memory->allocate(execution, bytes + BUFFER_ALIGNMENT, &memory);
    if (code != BRAZE_OK)
        return code;
    if (holding->appended)
        code = flow->memory->copy(execution, memory, *address, (size_t)holding->appended);
    if (holding->is_located)
        flow->memory->free(execution, *address);
    *address = memory;
    holding->room = bytes;
    return code;
}

static braze_code locate(Flow *flow, int32_t slot, bool starts_empty) {
    if (slot == NO_BUFFER || flow->holdings[slot].is_located)
        return BRAZE_OK;
    int32_t storage = flow->program->buffers.items[slot].storage;
    braze_code code = storage == STORAGE_LATE ? make_room(flow, slot, starts_empty ? 0 : bytes_of(flow, slot))
                                              : execution_locate(flow->execution, slot);
    if (code != BRAZE_OK)
        return code;
    flow->holdings[slot].is_located = true;
    if (storage == STORAGE_HOSTED) {
        braze_tensor tensor = execution_describe(flow->execution, &flow->program->buffers.items[slot].layout);
        int64_t begin;
        tensor_extent(&tensor, &begin, &flow->holdings[slot].room);
    }
    if (storage == STORAGE_LATE || storage == STORAGE_HOSTED)
        flow->held[flow->held_count++] = slot;
    return BRAZE_OK;
}

static braze_code locate_all(Flow *flow, Span slots) {
    braze_code code = BRAZE_OK;
    for (int i = 0; code == BRAZE_OK && i < slots.count; i++)
        code = locate(flow, flow->program->words.items[slots.first + i], false);
    return code;
}

static void release_before(Flow *flow, int step) {
    const braze_host *host = flow->execution->run->host;
    for (int i = flow->held_count - 1; i >= 0; i--) {
        int32_t slot = flow->held[i];
        const ProgramBuffer *buffer = &flow->program->buffers.items[slot];
        if (buffer->last_step >= step)
            continue;
        if (buffer->storage == STORAGE_LATE)
            flow->memory->free(flow->execution, flow->execution->addresses[slot]);
        else
            host->release(host->context, slot);
        flow->holdings[slot] = (Holding){0};
        flow->held[i] = flow->held[--flow->held_count];
    }
}

// ---- steps ----

// In a damaged program a buffer's size may disagree with its layout, or change once it has memory.
static braze_code check_room(const Flow *flow, int32_t slot, int64_t bytes) {
    int32_t storage = flow->program->buffers.items[slot].storage;
    if ((storage != STORAGE_LATE && storage != STORAGE_HOSTED) || bytes <= flow->holdings[slot].room)
        return BRAZE_OK;
    return status_set(flow->execution->status, BRAZE_INVALID_ARGUMENT,
                      "the compiled program is damaged: it reaches past the end of a buffer");
}

static braze_code append(Flow *flow, int32_t to, int32_t from) {
    Holding *holding = &flow->holdings[to];
    char **addresses = flow->execution->addresses;
    int64_t bytes = bytes_of(flow, from);
    braze_code code = check_room(flow, from, bytes);
    if (code == BRAZE_OK)
        code = locate(flow, to, true);
    if (code == BRAZE_OK && bytes > holding->room - holding->appended)
        code = make_room(flow, to, size_combine(SIZE_ADD, 2 * holding->appended, bytes));
    if (code == BRAZE_OK && bytes) {
        code = flow->memory->copy(flow->execution, addresses[to] + holding->appended, addresses[from],
                                  (size_t)bytes);
        holding->appended += bytes;
    }
    return code;
}

static braze_code copy(Flow *flow, int32_t to, int32_t from) {
    braze_code code = locate(flow, to, false);
    int64_t bytes = size_combine(SIZE_MINIMUM, bytes_of(flow, to), bytes_of(flow, from));
    if (code == BRAZE_OK)
        code = check_room(flow, to, bytes);
    if (code == BRAZE_OK)
        code = check_room(flow, from, bytes);
    if (code == BRAZE_OK && bytes)
        code = flow->memory->copy(flow->execution, flow->execution->addresses[to],
                                  flow->execution->addresses[from], (size_t)bytes);
    return code;
}

// Its operands have been located. `*next` is the following step, unless it sets another.
static braze_code perform(Flow *flow, int index, int *next) {
    Execution *execution = flow->execution;
    const ProgramStep *step = &flow->program->steps.items[index];
    const int32_t *writes = flow->program->words.items + step->writes.first,
                  *reads = writes + step->writes.count;
    braze_code code = BRAZE_OK;
    if (step->kind == STEP_READ || step->kind == STEP_BRANCH)
        code = check_room(flow, *reads, step->kind == STEP_READ ? sizeof(int64_t) : 1);
    if (code != BRAZE_OK)
        return code;
    switch (step->kind) {
    case STEP_READ:
        code = flow->memory->fetch(execution, &execution->symbols[step->number], execution->addresses[*reads],
                                   sizeof(int64_t));
        evaluate_sizes(flow->program, execution->symbols, execution->sizes);
        return code;
    case STEP_BRANCH: {
        char holds = 0;
        code = flow->memory->fetch(execution, &holds, execution->addresses[*reads], 1);
        *next = holds ? *next : step->number;
        return code;
    }
    case STEP_OPERATOR:
        code = locate_all(flow, step->writes);
        return code == BRAZE_OK ? operator_call(execution, index) : code;
    default:
        for (int i = 0; code == BRAZE_OK && i < step->writes.count; i++)
            code = (step->kind == STEP_APPEND ? append : copy)(flow, writes[i], reads[i]);
        *next = step->number;
        return code;
    }
}

static braze_code run_own_step(Flow *flow, int index, int *next) {
    const Execution *execution = flow->execution;
    const ProgramStep *step = &flow->program->steps.items[index];
    braze_code code = locate_all(flow, step->reads);
    if (code == BRAZE_OK && execution->is_streaming)
        code = feeders_before(execution, index);
    if (code != BRAZE_OK)
        return code;
    if (execution->watch)
        watch_step_begins(execution, index);
    code = perform(flow, index, next);
    if (execution->watch)
        watch_step_ends(execution, index);
    if (code == BRAZE_OK && execution->is_streaming)
        code = feeders_after(execution, index);
    return code == BRAZE_OK && execution->is_streaming ? feeders_jump(execution, index, *next) : code;
}

static braze_code run_extern(Flow *flow, int index) {
    const ProgramStep *step = &flow->program->steps.items[index];
    braze_code code = locate_all(flow, step->reads);
    if (code == BRAZE_OK)
        code = execution_call_host(flow->execution, index);
    return code == BRAZE_OK ? locate_all(flow, step->writes) : code;
}

// As many as follow each other. Sets `*end` past the last.
static braze_code run_kernels(Flow *flow, int begin, int *end) {
    const ProgramStep *steps = flow->program->steps.items;
    braze_code code = BRAZE_OK;
    for (*end = begin;
         code == BRAZE_OK && *end < flow->program->steps.count && step_is_for_device(&steps[*end]);)
        code = locate_all(flow, step_buffers(&steps[(*end)++]));
    return code == BRAZE_OK ? flow->execution->loaded->device->run(flow->execution, begin, *end) : code;
}

static braze_code run_steps(Flow *flow) {
    const Program *program = flow->program;
    braze_code code = BRAZE_OK;
    for (int index = program->header.prepare_steps; code == BRAZE_OK && index < program->steps.count;) {
        const ProgramStep *step = &program->steps.items[index];
        int next = index + 1;
        code = step_is_for_device(step)    ? run_kernels(flow, index, &next)
               : step->kind == STEP_EXTERN ? run_extern(flow, index)
                                           : run_own_step(flow, index, &next);
        release_before(flow, next > index ? next : index + 1);
        index = next;
    }
    for (int i = 0; code == BRAZE_OK && i < program->outputs.count; i++)
        code = locate(flow, program->outputs.items[i].buffer, false);
    return code;
}

braze_code flow_run(Execution *execution) {
    size_t count = (size_t)execution->program->buffers.count;
    size_t bytes = (count + 1) * (sizeof(Holding) + sizeof(int32_t));
    bool on_gpu = execution->program->header.target == TARGET_CUDA;
    Flow flow = {execution, execution->program, on_gpu ? &cuda_flow_memory : &host_memory,
                 .holdings = calloc(1, bytes)};
    if (!flow.holdings)
        return execution_out_of_memory(execution, (int64_t)bytes);
    flow.held = (int32_t *)(flow.holdings + count);
    braze_code code = run_steps(&flow);
    for (int i = 0; i < flow.held_count; i++)
        if (flow.program->buffers.items[flow.held[i]].storage == STORAGE_LATE)
            flow.memory->free(execution, execution->addresses[flow.held[i]]);
    free(flow.holdings);
    return code;
}
