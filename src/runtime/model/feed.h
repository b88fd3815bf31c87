// Where a decoder's tokens appear. A GPU writes each straight into the host's memory, and is always given the
// next step before the host waits for the last, so it never idles between tokens.
#ifndef BRAZE_RUNTIME_MODEL_FEED_H
#define BRAZE_RUNTIME_MODEL_FEED_H

#include "runtime/cuda/session.h"

enum { GPU_STEPS_AHEAD = 2 };

// All zeros is a closed one.
typedef struct Feed {
    // By position.
    int64_t *ids;
    // How many steps may be under way at once.
    int depth;
    // The rest is NULL on the CPU. Step i is followed by event i % depth.
    Card *card;
    braze_gpu gpu;
    void *events[GPU_STEPS_AHEAD];
} Feed;

// `gpu` is -1 for the CPU.
braze_code feed_open(Feed *feed, int32_t gpu, int64_t length, braze_status *status);
void feed_close(Feed *feed);

// Follows the calls of a step.
braze_code feed_mark(const Feed *feed, int64_t step, braze_status *status);
braze_code feed_await(const Feed *feed, int64_t step, braze_status *status);

#endif
