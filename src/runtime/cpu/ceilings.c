#include "runtime/profile/ceilings.h"

#include "base/clock.h"
#include "base/target.h"
#include "runtime/cpu/peak.h"
#include "runtime/workspace.h"

#include <math.h>
#include <omp.h>
#include <string.h>

enum { TRIALS = 4, ROUNDS = 1 << 20, BLOCK_BYTES = 512 << 20, PAGE = 4096 };

typedef struct Loops {
    double (*single)(int64_t rounds), (*wide)(int64_t rounds);
    void (*read)(const void *memory, int64_t bytes);
} Loops;

#define DECLARE_LOOPS(set, target) \
    DECLARE_PEAK(set##_f32);       \
    DECLARE_PEAK(set##_f64);
EACH_INSTRUCTION_SET(DECLARE_LOOPS)

#define LIST_LOOPS(set, target) \
    [target] = {peak_arithmetic_##set##_f32, peak_arithmetic_##set##_f64, peak_read_##set##_f32},
static const Loops loops_by_target[TARGET_COUNT] = {EACH_INSTRUCTION_SET(LIST_LOOPS)};

double cpu_flops_per_second(int32_t target, int32_t threads, braze_dtype dtype) {
    const Loops *loops = &loops_by_target[target];
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        double flops = 0, start = clock_seconds();
#pragma omp parallel num_threads(threads) reduction(+ : flops)
        flops += (dtype == BRAZE_FLOAT64 ? loops->wide : loops->single)(ROUNDS);
        best = fmax(best, flops / (clock_seconds() - start));
    }
    return best;
}

typedef enum Traffic { FILL, READ, COPY } Traffic;

static double move_memory(const Loops *loops, int32_t threads, char *memory, Traffic traffic) {
    double start = clock_seconds();
#pragma omp parallel num_threads(threads)
    {
        size_t share = (size_t)(BLOCK_BYTES / omp_get_num_threads() / PAGE) * PAGE;
        char *own = memory + share * (size_t)omp_get_thread_num();
        if (traffic == FILL)
            memset(own, 0, share);
        else if (traffic == READ)
            loops->read(own, (int64_t)share);
        else
            memcpy(own, own + share / 2, share / 2);
    }
    return BLOCK_BYTES / (clock_seconds() - start);
}

double cpu_bytes_per_second(int32_t target, int32_t threads) {
    Block block = {0};
    if (!block_reserve(&block, BLOCK_BYTES))
        return 0;
    // Each thread is the first to touch its share, which places it near that thread.
    move_memory(&loops_by_target[target], threads, block.data, FILL);
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++)
        best =
            fmax(best, move_memory(&loops_by_target[target], threads, block.data, trial % 2 ? COPY : READ));
    block_free(&block);
    return best;
}
