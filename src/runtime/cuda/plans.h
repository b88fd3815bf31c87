// Remembers the libraries' plans for a program's steps, for each set of sizes and settings.
#ifndef BRAZE_RUNTIME_CUDA_PLANS_H
#define BRAZE_RUNTIME_CUDA_PLANS_H

#include "runtime/cuda/launch.h"

// Gives the run the plans and the workspace of its current stretch.
braze_code plans_find(GpuRun *run);

#endif
