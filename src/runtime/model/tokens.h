// Where a decoder's tokens appear. A GPU writes each straight into the host's memory, and is always given the
// next step before the host waits for the last, so it never idles between tokens.
#ifndef BRAZE_RUNTIME_MODEL_TOKENS_H
#define BRAZE_RUNTIME_MODEL_TOKENS_H

#include "runtime/cuda/session.h"

enum { GPU_STEPS_AHEAD = 2 };

// All zeros is closed.
typedef struct Tokens {
    // By position.
    int64_t *ids;
    // How many steps may be under way at once.
    int depth;
    // The rest is NULL on the CPU. Step i is followed by event i % depth.
    Card *card;
    braze_gpu gpu;
    void *events[GPU_STEPS_AHEAD];
} Tokens;

// `gpu` is -1 for the CPU.
braze_code tokens_open(Tokens *tokens, int32_t gpu, int64_t length, braze_status *status);
void tokens_close(Tokens *tokens);

// Follows the calls of a step.
braze_code tokens_mark(const Tokens *tokens, int64_t step, braze_status *status);
braze_code tokens_await(const Tokens *tokens, int64_t step, braze_status *status);

#endif
