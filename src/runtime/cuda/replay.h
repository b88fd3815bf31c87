// Decides, each time a stretch runs, between a CUDA graph that it has, a new one, and plain launches. A
// graph uses the run's own memory, so nothing is copied for it and no result is ever overwritten.
#ifndef BRAZE_RUNTIME_CUDA_REPLAY_H
#define BRAZE_RUNTIME_CUDA_REPLAY_H

#include "runtime/cuda/launch.h"

// The graphs of one stretch on one GPU.
typedef struct Replay Replay;

// Enqueues the run's stretch.
braze_code replay_stretch(const GpuRun *run);
// Accepts NULL.
void replay_destroy(Replay *replay);

#endif
