// Late buffers and carried values on a GPU, in the order of the run's stream.
#include "runtime/cuda/launch.h"
#include "runtime/flow.h"

static braze_code allocate(const Execution *execution, int64_t bytes, char **address) {
    Block block;
    braze_code code = gpu_allocate(execution->state, bytes, &block);
    *address = block.data;
    return code;
}

static void release(const Execution *execution, char *address) {
    gpu_free(execution->run->gpu, &(Block){.data = address});
}

static braze_code copy(const Execution *execution, void *to, const void *from, size_t bytes) {
    const GpuRun *run = execution->state;
    braze_code code = card_enter(run->instance->card, execution->status);
    if (code != BRAZE_OK)
        return code;
    int error = to == from ? 0 : driver.copy(to, from, bytes, run->gpu->stream);
    card_leave();
    return driver_check(error, "copy a tensor", execution->status);
}

static braze_code fetch(const Execution *execution, void *to, const void *from, size_t bytes) {
    const GpuRun *run = execution->state;
    if (run->is_capturing)
        return status_set(execution->status, BRAZE_INVALID_ARGUMENT,
                          "a CUDA graph cannot capture a branch, a loop or a size that depends on data");
    braze_code code = card_enter(run->instance->card, execution->status);
    if (code != BRAZE_OK)
        return code;
    int error = driver.download(to, from, bytes, run->gpu->stream);
    error = error ? error : driver.wait_for_stream(run->gpu->stream);
    card_leave();
    return driver_check(error, "read a number back", execution->status);
}

const FlowMemory cuda_flow_memory = {allocate, release, copy, fetch};
