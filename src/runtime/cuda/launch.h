// One run of a GPU program, and the launch of its steps.
#ifndef BRAZE_RUNTIME_CUDA_LAUNCH_H
#define BRAZE_RUNTIME_CUDA_LAUNCH_H

#include "runtime/cuda/instance.h"
#include "runtime/cuda/libraries.h"
#include "runtime/execution.h"

typedef struct GpuRun {
    const Execution *execution;
    const braze_gpu *gpu;
    const Stretches *stretches;
    Instance *instance;
    // Whether the caller is capturing the stream.
    bool is_capturing;
    // By step, for those before `planned_end`, and the workspace that they share.
    const LibraryPlan **plans;
    int planned_end;
    Block library_workspace;

    // The stretch being run, and the address of each of its buffers.
    const Stretch *stretch;
    void **addresses;
    // Room for the parameters of any one step.
    void **parameters;
} GpuRun;

// The settings that steer the libraries, as one number.
static inline int64_t gpu_settings(const braze_gpu *gpu) {
    return gpu->tf32_matmul | gpu->tf32_convolution << 1 | gpu->deterministic << 2;
}

// Device memory from the host, for the run's stream. No bytes need no memory, and leave the block empty.
braze_code gpu_allocate(const GpuRun *run, int64_t bytes, Block *block);
void gpu_free(const braze_gpu *gpu, Block *block);

// Whether the step launches a generated kernel this time.
bool step_launches_kernel(const GpuRun *run, int step);
// The result refers to the run's `parameters` and `addresses`.
KernelLaunch step_kernel(const GpuRun *run, int step);
// The same in one of the step's shapes, numbered as in an Instance.
KernelLaunch shaped_kernel(const GpuRun *run, int step, int32_t shape);
braze_code steps_launch(const GpuRun *run, int begin, int end, void *stream, braze_status *status);

#endif
