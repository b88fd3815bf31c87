// How fast this machine can compute and move memory, measured on the spot. Zero means that it could not be.
#ifndef BRAZE_RUNTIME_PROFILE_CEILINGS_H
#define BRAZE_RUNTIME_PROFILE_CEILINGS_H

#include "braze/runtime.h"

// Multiply-adds in registers, with the vectors of a TargetId. `dtype` is float32 or float64.
double cpu_flops_per_second(int32_t target, int32_t threads, braze_dtype dtype);
// The better of reading and copying a block far larger than the caches.
double cpu_bytes_per_second(int32_t target, int32_t threads);

// A large matmul in cuBLASLt, and a large copy.
double gpu_flops_per_second(int32_t device, braze_dtype dtype, bool tf32);
double gpu_bytes_per_second(int32_t device);

#endif
