// Kernels and libraries rely on GPU_ALIGNMENT, which a slice of a tensor may lack.
#ifndef BRAZE_RUNTIME_CUDA_REALIGN_H
#define BRAZE_RUNTIME_CUDA_REALIGN_H

#include "runtime/cuda/launch.h"

// Calls `work` with each misaligned buffer of the run's stretch replaced by an aligned copy, and then
// passes on to the originals what the stretch wrote.
braze_code realign_around(GpuRun *run, braze_code (*work)(const GpuRun *run));

#endif
