// Opens NVIDIA's libraries at run time, so that one build serves machines with and without them.
#ifndef BRAZE_RUNTIME_CUDA_NVIDIA_H
#define BRAZE_RUNTIME_CUDA_NVIDIA_H

#include "base/status.h"

typedef enum NvidiaLibrary { NVIDIA_DRIVER, NVIDIA_NVRTC, NVIDIA_CUBLASLT, NVIDIA_CUDNN } NvidiaLibrary;

// For lists of X(result, name, parameters...).
#define FUNCTION_POINTER(result, name, ...) result (*name)(__VA_ARGS__);
#define FUNCTION_NAME(result, name, ...) #name,

// Fills `functions` with the addresses of the `count` names. Prefers a copy of the library that the process
// has already loaded. On failure the message says what is missing and how to get it.
braze_code nvidia_resolve(NvidiaLibrary which, const char *const *names, int count, void **functions,
                          braze_status *status);

#endif
