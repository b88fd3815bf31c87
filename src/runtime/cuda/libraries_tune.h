// Chooses among a library's algorithms by timing them.
#ifndef BRAZE_RUNTIME_CUDA_LIBRARIES_TUNE_H
#define BRAZE_RUNTIME_CUDA_LIBRARIES_TUNE_H

#include "runtime/cuda/libraries_problem.h"

// Replaces `algorithm` if another is faster. Works on scratch operands on the stream of `gpu`, and waits for
// it. Returns false, with `algorithm` as it was, if there was no memory for them.
bool tune(const Problem *problem, const braze_gpu *gpu, double deadline, Algorithm *algorithm);

#endif
