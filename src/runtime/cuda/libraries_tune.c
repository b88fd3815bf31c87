#include "runtime/cuda/libraries_tune.h"

#include "runtime/cuda/driver.h"

enum { MOST_SCRATCH_BYTES = 1 << 30, PATTERN_WORDS = 4096 };

// One launch of more operations than this takes long enough to be timed alone.
static const double LONG_WORK = 1e11;
// Beyond this a few launches can take all the time there is.
static const double MOST_WORK = 2e12;

typedef struct Bench {
    const Problem *problem;
    const Routine *routine;
    const Algorithms *algorithms;
    void *addresses[MOST_TENSORS], *workspace;
} Bench;

// Zeros draw less power than real data and so run at higher clocks. These 16-bit words make normal numbers
// of either sign, and no large ones, in each of the four float types.
static bool fill(char *memory, int64_t bytes, void *stream) {
    uint16_t pattern[PATTERN_WORDS];
    uint32_t state = 1;
    for (int i = 0; i < PATTERN_WORDS; i++) {
        state = state * 1664525 + 1013904223;
        pattern[i] = (uint16_t)(0x3C00 | (state >> 16 & 0x81FF));
    }
    int64_t done = bytes < (int64_t)sizeof pattern ? bytes : (int64_t)sizeof pattern;
    int error = driver.upload(memory, pattern, done, stream);
    for (; !error && done < bytes; done *= 2)
        error = driver.copy(memory + done, memory, done < bytes - done ? done : bytes - done, stream);
    return !error;
}

// Returns the bytes that the operands take. With `memory`, also places them there.
static int64_t lay_out(Bench *bench, char *memory) {
    const GpuTensor *tensors = problem_tensors(bench->problem);
    int64_t bytes = 0;
    for (int i = 0; i < bench->routine->tensor_count; i++) {
        if (!tensor_is_present(&tensors[i]))
            continue;
        int64_t offset = tensors[i].offset * tensor_element_bytes(&tensors[i]);
        bench->addresses[i] = memory ? memory + bytes + offset : NULL;
        bytes += round_up(offset + tensor_span_bytes(&tensors[i]), WORKSPACE_ALIGNMENT);
    }
    return bytes;
}

static bool launch(const void *context, int candidate, void *stream) {
    const Bench *bench = context;
    braze_status ignored;
    return bench->routine->launch(bench->problem, &bench->algorithms->at[candidate], bench->addresses,
                                  bench->workspace, stream, &ignored) == BRAZE_OK;
}

// Returns -1 if there is no memory.
static int measure(Bench *bench, const braze_gpu *gpu, double deadline) {
    const Algorithms *algorithms = bench->algorithms;
    int64_t operand_bytes = lay_out(bench, NULL), workspace_bytes = 0;
    for (int i = 0; i < algorithms->count; i++)
        if (algorithms->at[i].workspace_bytes > workspace_bytes)
            workspace_bytes = algorithms->at[i].workspace_bytes;
    char *memory = gpu->allocate(gpu->context, gpu->device, gpu->stream, operand_bytes + workspace_bytes);
    if (!memory)
        return -1;
    lay_out(bench, memory);
    bench->workspace = memory + operand_bytes;
    Contest contest = {.count = algorithms->count,
                       .launch = launch,
                       .context = bench,
                       .is_long = bench->routine->work(bench->problem) > LONG_WORK,
                       .stream = gpu->stream,
                       .deadline = deadline};
    int best = fill(memory, operand_bytes, gpu->stream) ? contest_winner(&contest) : 0;
    gpu->free(gpu->context, memory);
    return best;
}

bool tune(const Problem *problem, const braze_gpu *gpu, double deadline, Algorithm *algorithm) {
    const Routine *routine = problem_routine(problem);
    Algorithms algorithms = {0};
    Bench bench = {.problem = problem, .routine = routine, .algorithms = &algorithms};
    double work = routine->work(problem);
    braze_status ignored;
    if (work == 0 || work > MOST_WORK || lay_out(&bench, NULL) > MOST_SCRATCH_BYTES ||
        routine->propose(problem, routine->tuning, &algorithms, &ignored) != BRAZE_OK)
        return true;
    int best = algorithms.count > 1 ? measure(&bench, gpu, deadline) : 0;
    if (best > 0) {
        Algorithm slower = *algorithm;
        *algorithm = algorithms.at[best];
        algorithms.at[best] = slower;
    }
    for (int i = 0; i < algorithms.count; i++)
        routine->destroy(&algorithms.at[i]);
    return best >= 0;
}
