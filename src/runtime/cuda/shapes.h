// Chooses among the launch shapes of a generated kernel by timing them, on the memory of its first launch.
#ifndef BRAZE_RUNTIME_CUDA_SHAPES_H
#define BRAZE_RUNTIME_CUDA_SHAPES_H

#include "runtime/cuda/launch.h"

// Call just before the step is launched on `stream`, if its shape is SHAPE_OPEN. It cannot fail: the step
// then keeps its own shape.
void shape_choose(const GpuRun *run, int step, void *stream);

#endif
