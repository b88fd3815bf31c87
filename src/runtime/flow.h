// The run of a program that has flow, and the memory that it handles between the device's kernels.
#ifndef BRAZE_RUNTIME_FLOW_H
#define BRAZE_RUNTIME_FLOW_H

#include "runtime/execution.h"

// Each of these follows the steps that have been run so far, and sets the execution's status if it fails.
typedef struct FlowMemory {
    braze_code (*allocate)(const Execution *execution, int64_t bytes, char **address);
    void (*free)(const Execution *execution, char *address);
    braze_code (*copy)(const Execution *execution, void *to, const void *from, size_t bytes);
    // Copies to the host, and returns once the bytes are there.
    braze_code (*fetch)(const Execution *execution, void *to, const void *from, size_t bytes);
} FlowMemory;

extern const FlowMemory cuda_flow_memory;

braze_code flow_run(Execution *execution);

#endif
