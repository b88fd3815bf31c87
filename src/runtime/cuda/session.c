#include "runtime/cuda/session.h"

#include <inttypes.h>

enum { PINNED_ALLOCATION = 1, LOCATION_DEVICE = 1, POOL_RELEASE_THRESHOLD = 4, MAJOR = 75, MINOR = 76 };

// The context is the stream, in whose order the memory is freed.
static void *allocate(void *context, int32_t device, void *stream, int64_t bytes) {
    (void)context;
    Card *card;
    braze_status ignored;
    void *memory = NULL;
    bool failed = card_open(device, &card, &ignored) != BRAZE_OK ||
                  driver.allocate_from_pool(&memory, (size_t)bytes, card->pool, stream);
    return failed ? NULL : memory;
}

static void release(void *context, void *memory) {
    driver.free_to_pool(memory, context);
}

// The pool keeps what is freed, so that calls which recur do not allocate.
static braze_code create_pool(Card *card, int32_t device, braze_status *status) {
    int mode = card_lock(card), result = 0;
    if (!card->pool) {
        void *pool;
        uint64_t keep = UINT64_MAX;
        result = driver.create_pool(
            &pool,
            &(PoolProperties){.kind = PINNED_ALLOCATION, .location = LOCATION_DEVICE, .device = device});
        if (!result)
            result = driver.configure_pool(pool, POOL_RELEASE_THRESHOLD, &keep);
        if (!result)
            card->pool = pool;
    }
    card_unlock(card, mode);
    return driver_check(result, "make a pool of memory", status);
}

braze_code session_begin(Session *session, const braze_gpu *gpu, braze_status *status) {
    *session = (Session){.gpu = *gpu};
    Card *card;
    braze_code code = card_visit(gpu->device, &card, status);
    if (code != BRAZE_OK)
        return code;
    session->card = card;
    if (gpu->allocate)
        return BRAZE_OK;
    session->gpu.allocate = allocate;
    session->gpu.free = release;
    session->gpu.context = gpu->stream;
    return card->pool ? BRAZE_OK : create_pool(card, gpu->device, status);
}

void session_end(Session *session) {
    if (session->card)
        card_leave();
    session->card = NULL;
}

braze_code session_wait(const Session *session, braze_status *status) {
    return driver_check(driver.wait_for_stream(session->gpu.stream), "finish the stream's work", status);
}

braze_code session_settle(const Session *session, braze_status *status) {
    return driver_check(card_wait(session->card), "finish the GPU's work", status);
}

braze_code session_allocate(const Session *session, int64_t bytes, void **memory, braze_status *status) {
    const braze_gpu *gpu = &session->gpu;
    *memory = gpu->allocate(gpu->context, gpu->device, gpu->stream, bytes ? bytes : 1);
    return *memory ? BRAZE_OK
                   : status_set(status, BRAZE_OUT_OF_MEMORY,
                                "out of memory: could not allocate %" PRId64 " bytes on GPU %d", bytes,
                                gpu->device);
}

void session_trim(const Session *session) {
    int mode = card_lock(session->card);
    driver.trim_pool(session->card->pool, 0);
    card_unlock(session->card, mode);
}

braze_code gpu_capability(int32_t device, int *capability, braze_status *status) {
    Card *card;
    int handle, major = 0, minor = 0;
    braze_code code = card_open(device, &card, status);
    if (code != BRAZE_OK)
        return code;
    int result = driver.find_device(&handle, device);
    if (!result)
        result = driver.inspect_device(&major, MAJOR, handle);
    if (!result)
        result = driver.inspect_device(&minor, MINOR, handle);
    *capability = 10 * major + minor;
    return driver_check(result, "describe the GPU", status);
}
