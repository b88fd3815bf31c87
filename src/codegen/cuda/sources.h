// Shares a program's GPU kernels out among the sources that NVRTC compiles.
#ifndef BRAZE_CODEGEN_CUDA_SOURCES_H
#define BRAZE_CODEGEN_CUDA_SOURCES_H

#include "codegen/generate.h"

// Makes `code->sources` from `code->prelude`, to which it then adds the part that each kernel has a copy of.
// Returns the source of each kernel.
const int *share_out_gpu_kernels(Code *code, const Text *kernels, int count);

#endif
