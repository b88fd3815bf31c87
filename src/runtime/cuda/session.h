// What a package needs of a GPU when no PyTorch provides it: a stream, memory and copies.
#ifndef BRAZE_RUNTIME_CUDA_SESSION_H
#define BRAZE_RUNTIME_CUDA_SESSION_H

#include "runtime/cuda/card.h"

// A spell in which a card's context is current on this thread. All zeros is one that uses no GPU.
typedef struct Session {
    Card *card;
    braze_gpu gpu;
} Session;

// Where `gpu` names no allocator, the card's own pool takes its place. Every beginning needs an end.
braze_code session_begin(Session *session, const braze_gpu *gpu, braze_status *status);
void session_end(Session *session);

// Wait for the session's stream, and for every stream of the card.
braze_code session_wait(const Session *session, braze_status *status);
braze_code session_settle(const Session *session, braze_status *status);

// Memory for use on the session's stream. `gpu.free` takes it back.
braze_code session_allocate(const Session *session, int64_t bytes, void **memory, braze_status *status);
// Gives the driver what the pool holds and nothing uses.
void session_trim(const Session *session);

// A tensor in the host's memory or in the GPU's.
typedef struct Placed {
    const braze_tensor *tensor;
    bool on_gpu;
} Placed;

// Copies between any strides, in the stream's order. What goes to the host is there on return, but the host's
// memory may still be being read.
braze_code session_copy(const Session *session, Placed to, Placed from, braze_status *status);

// Such as 90.
braze_code gpu_capability(int32_t device, int *capability, braze_status *status);

#endif
