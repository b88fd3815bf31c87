// Matmul, convolution and attention through cuBLASLt and cuDNN, which are opened when first needed.
#ifndef BRAZE_RUNTIME_CUDA_LIBRARIES_H
#define BRAZE_RUNTIME_CUDA_LIBRARIES_H

#include "package/gpu_steps.h"
#include "package/program.h"

// A step's chosen algorithm for one set of sizes, settings and alignments on one device. Plans are kept for
// the life of the process, shared by all equal steps, and usable from any thread.
typedef struct LibraryPlan LibraryPlan;

typedef struct LibraryRequest {
    StepKind kind;
    // That kind's struct in package/gpu_steps.h.
    const void *parameters;
    // Its stream, device, settings and allocator. The device's primary context is current.
    const braze_gpu *gpu;
} LibraryRequest;

// Finds or makes the plans for all these steps, never while the stream is being captured by Braze. Tuning
// takes memory of its own from the allocator, and makes do without if there is none. Every buffer is
// aligned to GPU_ALIGNMENT. An attention that the library cannot do gets a NULL plan; that is no error.
braze_code library_plan(const LibraryRequest *requests, int count, const LibraryPlan **plans,
                        braze_status *status);
// For a matmul at most 32 MiB, and 256 MiB of padded copies. For the others at most 256 MiB, unless cuDNN has
// nothing that needs so little. A matmul of no terms adds a row of zeros, and a convolution that cuDNN cannot
// pad adds a copy of its input.
int64_t library_workspace_bytes(const LibraryPlan *plan);
// Only enqueues work on `stream`, so it can be captured into a CUDA graph. `buffers` are the step's, and
// `workspace` is aligned to 256 bytes.
braze_code library_launch(const LibraryPlan *plan, void *const *buffers, void *workspace, void *stream,
                          braze_status *status);

#endif
