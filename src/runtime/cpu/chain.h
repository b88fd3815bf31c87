// Runs a chain of matmuls and convolutions a band of rows at a time. What one step hands to the next stays in
// a window in the thread's cache, instead of going through memory and a barrier.
#ifndef BRAZE_RUNTIME_CPU_CHAIN_H
#define BRAZE_RUNTIME_CPU_CHAIN_H

#include "braze/kernel.h"
#include "package/chains.h"

#include <stdbool.h>

// A kernel that does nothing but call its routine. Unless it is the last, its first buffer is its only
// result: dense rows, which only the next one reads, as its first operand.
typedef struct ChainStep {
    braze_kernel *kernel;
    void *const *buffers;
    int buffer_count;
    int32_t *fault;
} ChainStep;

// Every thread of the team calls this. If it returns false, as it does in all of them or none, it has done
// nothing: the steps are better run one after another. A thread's windows take about `window_bytes`.
bool chain_run(const braze_call *call, const ChainStep *steps, int count, int64_t window_bytes);

#endif
