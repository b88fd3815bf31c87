// Generates text with a package that braze.package_decoder made. Its metadata tells the limits:
// "decoder.max_length", "decoder.vocabulary" and, separated by commas, "decoder.stop_ids".
#ifndef BRAZE_GENERATE_H
#define BRAZE_GENERATE_H

#include "braze/model.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// All zeros picks the likeliest token each time, and stops at the package's stop ids.
typedef struct braze_generate_options {
    // Above zero, tokens are drawn from softmax(logits / temperature), among the `top_k` likeliest, and of
    // those among the fewest that have `top_p` of the probability. Zero turns either limit off.
    double temperature, top_p;
    int64_t top_k;
    // The same seed, prompt and target give the same tokens.
    uint64_t seed;
    // Unless NULL, these replace the package's. A stop id is the last one generated.
    const int64_t *stop_ids;
    int32_t stop_count;
    // Overrides the model's number of CPU threads.
    int32_t threads;
    // Gets each new id as soon as it is known, on the calling thread, and returns false to make it the last.
    bool (*on_token)(void *context, int64_t id);
    void *context;
    int64_t reserved[8];
} braze_generate_options;

// Continues the prompt by up to `max_new_tokens` ids, which go to `new_ids`, and their number to `new_count`.
// Either may be NULL, and so may `options`. Everything is checked before the cache is touched. Calls on one
// model take turns; braze_model_clone gives one with its own cache.
braze_code braze_model_generate(braze_model *model, const int64_t *prompt, int64_t prompt_length,
                                int64_t max_new_tokens, const braze_generate_options *options,
                                int64_t *new_ids, int64_t *new_count, braze_status *status);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
