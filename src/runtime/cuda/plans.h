// Remembers the libraries' plans for a program's steps, for each set of sizes and settings.
#ifndef BRAZE_RUNTIME_CUDA_PLANS_H
#define BRAZE_RUNTIME_CUDA_PLANS_H

#include "runtime/cuda/launch.h"

// Gives the run the plans and the workspace of its current stretch.
braze_code plans_find(GpuRun *run);
// One for each library step in [begin, end), as library_plan gives them. Runs under arena_try.
const LibraryPlan **plans_make(Arena *arena, const Program *program, const int64_t *sizes, int begin, int end,
                               const braze_gpu *gpu);

#endif
