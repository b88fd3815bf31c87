// The steps of a watched run on a GPU.
#ifndef BRAZE_RUNTIME_CUDA_TIMING_H
#define BRAZE_RUNTIME_CUDA_TIMING_H

#include "runtime/cuda/launch.h"

// Launches the run's stretch step by step. For a profile it also waits for them, and times each on the GPU.
braze_code launch_watched(const GpuRun *run);
// For a profile, waits for what an extern has enqueued.
void finish_watched_extern(const Execution *execution);

#endif
