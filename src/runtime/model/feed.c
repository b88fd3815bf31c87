#include "runtime/model/feed.h"

#include <stdlib.h>

static braze_code open_on_gpu(Feed *feed, int32_t gpu, size_t bytes, braze_status *status) {
    Card *card;
    braze_code code = card_visit(gpu, &card, status);
    if (code != BRAZE_OK)
        return code;
    *feed = (Feed){.depth = GPU_STEPS_AHEAD, .card = card, .gpu.device = gpu};
    int mode = card_lock(card);
    int result = driver.allocate_on_host((void **)&feed->ids, bytes, DRIVER_HOST_MEMORY_MAPPED);
    // It follows the default stream, where the owner of borrowed weights edits them.
    if (!result)
        result = driver.create_stream(&feed->gpu.stream, 0);
    for (int i = 0; !result && i < feed->depth; i++)
        result = driver.create_event(&feed->events[i], DRIVER_EVENT_WITHOUT_TIMING);
    card_unlock(card, mode);
    card_leave();
    if (result)
        feed_close(feed);
    return driver_check(result, "make ready to generate", status);
}

braze_code feed_open(Feed *feed, int32_t gpu, int64_t length, braze_status *status) {
    if (gpu >= 0)
        return open_on_gpu(feed, gpu, (size_t)length * sizeof(int64_t), status);
    *feed = (Feed){.ids = calloc((size_t)length, sizeof(int64_t)), .depth = 1};
    return feed->ids ? BRAZE_OK : status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory for the tokens");
}

void feed_close(Feed *feed) {
    braze_status ignored;
    if (!feed->card) {
        free(feed->ids);
    } else if (card_enter(feed->card, &ignored) == BRAZE_OK) {
        int mode = card_lock(feed->card);
        if (feed->gpu.stream) {
            driver.wait_for_stream(feed->gpu.stream);
            driver.destroy_stream(feed->gpu.stream);
        }
        for (int i = 0; i < feed->depth && feed->events[i]; i++)
            driver.destroy_event(feed->events[i]);
        if (feed->ids)
            driver.free_on_host(feed->ids);
        card_unlock(feed->card, mode);
        card_leave();
    }
    *feed = (Feed){0};
}

static braze_code use_event(const Feed *feed, int64_t step, bool waits, braze_status *status) {
    if (!feed->card)
        return BRAZE_OK;
    braze_code code = card_enter(feed->card, status);
    if (code != BRAZE_OK)
        return code;
    void *event = feed->events[step % feed->depth];
    int result = waits ? driver.wait_for_event(event) : driver.record_event(event, feed->gpu.stream);
    card_leave();
    return driver_check(result, "finish a token", status);
}

braze_code feed_mark(const Feed *feed, int64_t step, braze_status *status) {
    return use_event(feed, step, false, status);
}

braze_code feed_await(const Feed *feed, int64_t step, braze_status *status) {
    return use_event(feed, step, true, status);
}
