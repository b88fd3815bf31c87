// Runs programs whose weights do not fit the device. No function here aborts, exits or prints.
// For a package, set `weight_budget` in braze_model_options instead.
#ifndef BRAZE_OFFLOAD_H
#define BRAZE_OFFLOAD_H

#include "braze/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Host memory for weights, and a budget of device memory that all programs which read them share.
typedef struct braze_offload braze_offload;

// `gpu` is as CUDA numbers them, or -1 for the CPU.
braze_code braze_offload_create(int32_t gpu, int64_t budget, braze_offload **offload, braze_status *status);
// Frees all its memory, after waiting for the GPU. No run may be under way.
void braze_offload_destroy(braze_offload *offload);

// Pinned memory, which the host and the GPU both reach at this address. No run may be under way.
braze_code braze_offload_allocate(braze_offload *offload, int64_t bytes, void **memory, braze_status *status);
bool braze_offload_holds(const braze_offload *offload, const void *address);
// Says that weights have changed, so the next run copies them again. Without this, a run notices only the
// edits that reach a few sampled bytes of each.
void braze_offload_refresh(braze_offload *offload);

typedef enum braze_offload_figure {
    BRAZE_OFFLOAD_RING,     // device memory that streamed weights take turns in
    BRAZE_OFFLOAD_RESIDENT, // device memory of the weights that stay
    BRAZE_OFFLOAD_STREAMED, // what is copied while each program that has run so far runs once more
} braze_offload_figure;

// In bytes, and -1 for a figure that this release does not know.
int64_t braze_offload_measure(braze_offload *offload, braze_offload_figure figure);

// As braze_program_run, but inputs that an offload holds are brought to the device within its budget. The run
// first waits for its stream. Runs that share an offload take turns, and must list theirs in the same order.
braze_code braze_program_run_offloaded(const braze_program *program, const braze_prepared *prepared,
                                       braze_workspace *workspace, const braze_run *run,
                                       braze_offload *const *offloads, int32_t count, braze_status *status);

// Reads a size such as "4096", "512MiB" or "1.5 GB". K, M, G and T on their own are powers of 1024.
braze_code braze_parse_bytes(const char *text, int64_t *bytes, braze_status *status);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
