#include "runtime/model/tokens.h"

#include <stdlib.h>

static braze_code open_on_gpu(Tokens *tokens, int32_t gpu, size_t bytes, braze_status *status) {
    Card *card;
    braze_code code = card_visit(gpu, &card, status);
    if (code != BRAZE_OK)
        return code;
    *tokens = (Tokens){.depth = GPU_STEPS_AHEAD, .card = card, .gpu.device = gpu};
    int mode = card_lock(card);
    int result = driver.allocate_on_host((void **)&tokens->ids, bytes, DRIVER_HOST_MEMORY_MAPPED);
    // It follows the default stream, where the owner of borrowed weights edits them.
    if (!result)
        result = driver.create_stream(&tokens->gpu.stream, 0);
    for (int i = 0; !result && i < tokens->depth; i++)
        result = driver.create_event(&tokens->events[i], DRIVER_EVENT_WITHOUT_TIMING);
    card_unlock(card, mode);
    card_leave();
    if (result)
        tokens_close(tokens);
    return driver_check(result, "make ready to generate", status);
}

braze_code tokens_open(Tokens *tokens, int32_t gpu, int64_t length, braze_status *status) {
    if (gpu >= 0)
        return open_on_gpu(tokens, gpu, (size_t)length * sizeof(int64_t), status);
    *tokens = (Tokens){.ids = calloc((size_t)length, sizeof(int64_t)), .depth = 1};
    return tokens->ids ? BRAZE_OK : status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory for the tokens");
}

void tokens_close(Tokens *tokens) {
    braze_status ignored;
    if (!tokens->card) {
        free(tokens->ids);
    } else if (card_enter(tokens->card, &ignored) == BRAZE_OK) {
        int mode = card_lock(tokens->card);
        if (tokens->gpu.stream) {
            driver.wait_for_stream(tokens->gpu.stream);
            driver.destroy_stream(tokens->gpu.stream);
        }
        for (int i = 0; i < tokens->depth && tokens->events[i]; i++)
            driver.destroy_event(tokens->events[i]);
        if (tokens->ids)
            driver.free_on_host(tokens->ids);
        card_unlock(tokens->card, mode);
        card_leave();
    }
    *tokens = (Tokens){0};
}

static braze_code use_event(const Tokens *tokens, int64_t step, bool waits, braze_status *status) {
    if (!tokens->card)
        return BRAZE_OK;
    braze_code code = card_enter(tokens->card, status);
    if (code != BRAZE_OK)
        return code;
    void *event = tokens->events[step % tokens->depth];
    int result = waits ? driver.wait_for_event(event) : driver.record_event(event, tokens->gpu.stream);
    card_leave();
    return driver_check(result, "finish a token", status);
}

braze_code tokens_mark(const Tokens *tokens, int64_t step, braze_status *status) {
    return use_event(tokens, step, false, status);
}

braze_code tokens_await(const Tokens *tokens, int64_t step, braze_status *status) {
    return use_event(tokens, step, true, status);
}
