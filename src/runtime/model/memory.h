// Memory that lasts from call to call: weights, state, and what is packed or folded from weights. Memory that
// never changes can be published under a hash of what it holds, and is then shared by the whole process.
#ifndef BRAZE_RUNTIME_MODEL_MEMORY_H
#define BRAZE_RUNTIME_MODEL_MEMORY_H

#include "package/hash.h"
#include "runtime/cuda/session.h"

enum { ON_HOST = -1 };

// Stands for host memory that is pinned for this GPU, and the other way round.
static inline int32_t pinned_for(int32_t gpu) {
    return ON_HOST - 1 - gpu;
}

typedef struct Memory {
    char *data;
    int64_t bytes;
    // A GPU's number, ON_HOST, or a result of pinned_for.
    int32_t gpu;
    // Unique, unless it is published.
    Hash key;

    // Guarded by one lock for all memory.
    int references;
    bool is_published;
    struct Memory *next_in_bucket;
} Memory;

// Zeroed. On the host the pieces lie side by side, to share huge pages, but each is freed by itself. Those
// made before a failure are the caller's to release.
braze_code memory_allocate(int32_t gpu, const int64_t *bytes, int count, Memory **pieces,
                           braze_status *status);
// Has the system provide the pages of pieces that were allocated together. Threads that fill one piece after
// another would instead meet in each huge page, and clear it twice or wait for it.
void memory_populate(Memory *const *pieces, int count, int threads);
// Both accept NULL.
Memory *memory_retain(Memory *memory);
void memory_release(Memory *memory);

// A new reference, or NULL.
Memory *memory_find(Hash key, int32_t gpu);
// Takes the caller's reference, and returns one to this memory or to an equal one that was published first.
Memory *memory_publish(Memory *memory, Hash key);

// Copies after all earlier work on the GPU, and waits for the copy. `gpu` matters only if a side is on one.
braze_code memory_copy(int32_t gpu, Placed to, Placed from, braze_status *status);

#endif
