#include "runtime/profile/ceilings.h"

#include "runtime/cuda/card.h"
#include "runtime/cuda/libraries.h"

#include <math.h>

// The block holds three matrices of any dtype and the library's workspace.
enum { TRIALS = 6, ROWS = 4224, SIDE = 4096, PART_BYTES = 160 << 20, BLOCK_BYTES = 4 * PART_BYTES };

typedef struct Bench {
    void *stream, *start, *end;
    char *memory;
    // NULL for a copy.
    const LibraryPlan *plan;
} Bench;

static bool enqueue(const Bench *bench) {
    if (!bench->plan)
        return !driver.copy(bench->memory, bench->memory + BLOCK_BYTES / 2, BLOCK_BYTES / 2, bench->stream);
    char *parts[4];
    for (size_t i = 0; i < 4; i++)
        parts[i] = bench->memory + i * PART_BYTES;
    braze_status ignored;
    return library_launch(bench->plan, (void **)parts, parts[3], bench->stream, &ignored) == BRAZE_OK;
}

// How often a second the work can be done. One untimed launch keeps the GPU busy until the host is ahead.
static double best_rate(const Bench *bench) {
    double best = 0;
    for (int trial = 0; trial < TRIALS; trial++) {
        float milliseconds;
        if (!enqueue(bench) || driver.record_event(bench->start, bench->stream) || !enqueue(bench) ||
            driver.record_event(bench->end, bench->stream) || driver.wait_for_stream(bench->stream) ||
            driver.time_between(&milliseconds, bench->start, bench->end))
            break;
        best = fmax(best, 1e3 / milliseconds);
    }
    return best;
}

// With no memory to tune in, the library makes its own choice.
static void *refuse(void *context, int32_t device, void *stream, int64_t bytes) {
    (void)context, (void)device, (void)stream, (void)bytes;
    return NULL;
}

static bool plan_matmul(Bench *bench, int32_t device, const GpuMatmul *matmul, bool tf32) {
    braze_gpu gpu = {.device = device, .stream = bench->stream, .tf32_matmul = tf32, .allocate = refuse};
    braze_status ignored;
    return library_plan(&(LibraryRequest){STEP_MATMUL, matmul, &gpu}, 1, &bench->plan, &ignored) == BRAZE_OK;
}

static double measure(int32_t device, const GpuMatmul *matmul, bool tf32) {
    // In every float type this byte, repeated, is an ordinary number.
    enum { FILLER = 0x3C };
    Card *card;
    braze_status ignored;
    if (card_visit(device, &card, &ignored) != BRAZE_OK)
        return 0;
    Bench bench = {0};
    bool ready = !driver.create_stream(&bench.stream, DRIVER_STREAM_NON_BLOCKING) &&
                 !driver.create_event(&bench.start, 0) && !driver.create_event(&bench.end, 0) &&
                 !driver.allocate((void **)&bench.memory, BLOCK_BYTES) &&
                 !driver.fill(bench.memory, FILLER, BLOCK_BYTES, bench.stream) &&
                 (!matmul || plan_matmul(&bench, device, matmul, tf32));
    double rate = ready ? best_rate(&bench) : 0;
    if (bench.memory)
        driver.free(bench.memory);
    if (bench.end)
        driver.destroy_event(bench.end);
    if (bench.start)
        driver.destroy_event(bench.start);
    if (bench.stream)
        driver.destroy_stream(bench.stream);
    card_leave();
    return rate;
}

static GpuTensor matrix(int64_t argument, braze_dtype dtype, int64_t rows) {
    return (GpuTensor){argument, dtype, .sizes = {1, rows, SIDE}, .strides = {rows * SIDE, SIDE, 1}};
}

double gpu_flops_per_second(int32_t device, braze_dtype dtype, bool tf32) {
    GpuMatmul matmul = {.result = matrix(0, dtype, ROWS),
                        .left = matrix(1, dtype, ROWS),
                        .right = matrix(2, dtype, SIDE),
                        .bias.argument = GPU_NO_ARGUMENT};
    // Transposed, as a linear layer's weights are. Tensor cores are fastest on that.
    matmul.right.strides[1] = 1;
    matmul.right.strides[2] = SIDE;
    return 2.0 * ROWS * SIDE * SIDE * measure(device, &matmul, tf32);
}

double gpu_bytes_per_second(int32_t device) {
    return BLOCK_BYTES * measure(device, NULL, false);
}
