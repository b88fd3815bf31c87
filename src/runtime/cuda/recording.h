// A CUDA graph of one stretch, with all that it was captured for.
#ifndef BRAZE_RUNTIME_CUDA_RECORDING_H
#define BRAZE_RUNTIME_CUDA_RECORDING_H

#include "runtime/cuda/launch.h"

typedef struct Recording Recording;

// Captures the run's stretch without running it. Returns NULL if that cannot be done.
Recording *recording_create(const GpuRun *run);
// Launches that are under way finish. Accepts NULL.
void recording_destroy(Recording *recording);

// Hashes of what a recording cannot be adapted to, and of that with all the other addresses.
typedef struct Signature {
    uint64_t fixed, whole;
} Signature;
Signature recording_signature(const GpuRun *run);

// How many of the stretch's buffers have moved, or -1 if the recording cannot be adapted to this run.
int recording_distance(const Recording *recording, const GpuRun *run);
// Points the kernels at the run's buffers; earlier launches keep theirs. Returns false if the recording
// is no longer usable.
bool recording_adapt(Recording *recording, const GpuRun *run);
braze_code recording_launch(const Recording *recording, const GpuRun *run);

#endif
