#include "runtime/cuda/libraries_tune.h"

#include "runtime/cuda/driver.h"

#include <math.h>
#include <time.h>

enum { MOST_SCRATCH_BYTES = 1 << 30, PATTERN_WORDS = 4096, ROUNDS = 3, REPEATS = 4 };

// One launch of more operations than this takes long enough to be timed alone.
static const double LONG_WORK = 1e11;
// Beyond this a few launches can take all the time there is.
static const double MOST_WORK = 2e12;
// A later algorithm must beat an earlier one by more than the noise.
static const float MARGIN = 0.98F;

typedef struct Trial {
    // A CUDA graph of a few launches, so that the time is the device's and not the library's on the host.
    void *replay;
    void *start, *end;
    float milliseconds;
} Trial;

typedef struct Bench {
    const Problem *problem;
    const Routine *routine;
    void *stream, *capturing_stream;
    void *addresses[MOST_TENSORS], *workspace;
    double deadline;
} Bench;

double tuning_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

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

static bool launch(const Bench *bench, const Algorithm *algorithm, void *stream, int times) {
    braze_status ignored;
    for (int i = 0; i < times; i++)
        if (bench->routine->launch(bench->problem, algorithm, bench->addresses, bench->workspace, stream,
                                   &ignored) != BRAZE_OK)
            return false;
    return true;
}

// The first launch, which loads the kernels, is made outside the capture.
static void prepare_trial(const Bench *bench, const Algorithm *algorithm, Trial *trial) {
    if (!launch(bench, algorithm, bench->stream, 1) || driver.create_event(&trial->start, 0) ||
        driver.create_event(&trial->end, 0) ||
        driver.begin_capture(bench->capturing_stream, DRIVER_CAPTURE_RELAXED))
        return;
    bool launched = launch(bench, algorithm, bench->capturing_stream,
                           bench->routine->work(bench->problem) > LONG_WORK ? 1 : REPEATS);
    void *graph = NULL;
    if (driver.end_capture(bench->capturing_stream, &graph))
        return;
    if (launched && driver.instantiate(&trial->replay, graph, 0))
        trial->replay = NULL;
    driver.destroy_graph(graph);
    driver.wait_for_stream(bench->stream);
}

static void end_trial(const Trial *trial) {
    if (trial->replay)
        driver.destroy_executable(trial->replay);
    if (trial->start)
        driver.destroy_event(trial->start);
    if (trial->end)
        driver.destroy_event(trial->end);
}

// Taking turns spreads any drift of the clocks evenly.
static void run_round(const Bench *bench, Trial *trials, int count) {
    // Keeps the device busy until the host is ahead of it.
    int error = driver.launch_graph(trials->replay, bench->stream);
    for (const Trial *trial = trials; !error && trial < trials + count; trial++)
        error = trial->replay && (driver.record_event(trial->start, bench->stream) ||
                                  driver.launch_graph(trial->replay, bench->stream) ||
                                  driver.record_event(trial->end, bench->stream));
    if (driver.wait_for_stream(bench->stream) || error)
        return;
    for (Trial *trial = trials; trial < trials + count; trial++) {
        float milliseconds;
        if (trial->replay && !driver.time_between(&milliseconds, trial->start, trial->end))
            trial->milliseconds = fminf(trial->milliseconds, milliseconds);
    }
}

static int fastest(const Bench *bench, const Algorithms *algorithms) {
    Trial trials[MOST_ALGORITHMS] = {0};
    int count = 0, best = 0;
    for (; count < algorithms->count && tuning_clock() < bench->deadline; count++) {
        trials[count].milliseconds = INFINITY;
        prepare_trial(bench, &algorithms->at[count], &trials[count]);
    }
    for (int round = 0; count > 1 && trials->replay && round < ROUNDS; round++)
        if (!round || tuning_clock() < bench->deadline)
            run_round(bench, trials, count);
    for (int i = 0; i < count; i++) {
        if (trials[i].milliseconds < MARGIN * trials[best].milliseconds)
            best = i;
        end_trial(&trials[i]);
    }
    return best;
}

// Returns -1 if there is no memory.
static int measure(Bench *bench, const braze_gpu *gpu, const Algorithms *algorithms) {
    int64_t operand_bytes = lay_out(bench, NULL), workspace_bytes = 0;
    for (int i = 0; i < algorithms->count; i++)
        if (algorithms->at[i].workspace_bytes > workspace_bytes)
            workspace_bytes = algorithms->at[i].workspace_bytes;
    char *memory = gpu->allocate(gpu->context, gpu->device, gpu->stream, operand_bytes + workspace_bytes);
    if (!memory)
        return -1;
    lay_out(bench, memory);
    bench->workspace = memory + operand_bytes;
    int best = 0;
    if (fill(memory, operand_bytes, gpu->stream) &&
        !driver.create_stream(&bench->capturing_stream, DRIVER_STREAM_NON_BLOCKING)) {
        best = fastest(bench, algorithms);
        driver.destroy_stream(bench->capturing_stream);
    }
    gpu->free(gpu->context, memory);
    return best;
}

bool tune(const Problem *problem, const braze_gpu *gpu, double deadline, Algorithm *algorithm) {
    const Routine *routine = problem_routine(problem);
    Bench bench = {.problem = problem, .routine = routine, .stream = gpu->stream, .deadline = deadline};
    double work = routine->work(problem);
    Algorithms algorithms = {0};
    braze_status ignored;
    if (routine->tuning.wanted < 2 || work == 0 || work > MOST_WORK ||
        lay_out(&bench, NULL) > MOST_SCRATCH_BYTES ||
        routine->propose(problem, routine->tuning, &algorithms, &ignored) != BRAZE_OK)
        return true;
    int best = algorithms.count > 1 ? measure(&bench, gpu, &algorithms) : 0;
    if (best > 0) {
        Algorithm slower = *algorithm;
        *algorithm = algorithms.at[best];
        algorithms.at[best] = slower;
    }
    for (int i = 0; i < algorithms.count; i++)
        routine->destroy(&algorithms.at[i]);
    return best >= 0;
}
