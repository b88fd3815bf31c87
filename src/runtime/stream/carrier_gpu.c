// Copies run on a stream of their own. An event tells the run's stream that a slot is full, and another tells
// the copies that it is free, so the host waits for neither.
#include "runtime/cuda/session.h"
#include "runtime/stream/carrier.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct GpuCarrier {
    Carrier carrier;
    bool uses_allocator;
    // NULL until a run has begun.
    Card *card;
    void *copy_stream, *filled[MOST_TICKETS], *freed[MOST_TICKETS];
    // The latest run's, and that of the run which took the memory.
    braze_gpu gpu, owner;
    void *memory;
} GpuCarrier;

static int create_queue(GpuCarrier *self) {
    int result = 0;
    for (int i = 0; !result && i < 2 * MOST_TICKETS; i++) {
        void **event = &(i % 2 ? self->freed : self->filled)[i / 2];
        result = *event ? 0 : driver.create_event(event, DRIVER_EVENT_WITHOUT_TIMING);
    }
    return result ? result : driver.create_stream(&self->copy_stream, DRIVER_STREAM_NON_BLOCKING);
}

static braze_code join_stream(GpuCarrier *self, const braze_gpu *gpu, bool waits, braze_status *status) {
    int is_capturing = 0, result = driver.is_capturing(gpu->stream, &is_capturing);
    if (!result && is_capturing)
        return status_set(status, BRAZE_UNSUPPORTED,
                          "a call with offloaded weights cannot be captured in a CUDA graph");
    if (!result && !self->copy_stream)
        result = create_queue(self);
    // Tickets are freed in order only within one stream.
    if (!result && gpu->stream != self->gpu.stream)
        card_wait(self->card);
    else if (!result && waits)
        result = driver.wait_for_stream(gpu->stream);
    self->gpu = *gpu;
    return driver_check(result, "start streaming weights", status);
}

static braze_code begin(Carrier *carrier, const braze_gpu *gpu, bool waits, braze_status *status) {
    GpuCarrier *self = (GpuCarrier *)carrier;
    braze_code code = card_visit(carrier->gpu, &self->card, status);
    if (code != BRAZE_OK)
        return code;
    code = join_stream(self, gpu, waits, status);
    card_leave();
    return code;
}

static void free_memory(GpuCarrier *self) {
    if (self->memory && self->uses_allocator)
        self->owner.free(self->owner.context, self->memory);
    else if (self->memory)
        driver.free(self->memory);
    self->memory = NULL;
}

static braze_code reserve(Carrier *carrier, int64_t bytes, char **memory, braze_status *status) {
    GpuCarrier *self = (GpuCarrier *)carrier;
    braze_code code = card_enter(self->card, status);
    if (code != BRAZE_OK)
        return code;
    free_memory(self);
    const braze_gpu *gpu = &self->gpu;
    self->owner = *gpu;
    if (self->uses_allocator)
        self->memory = gpu->allocate(gpu->context, gpu->device, gpu->stream, bytes);
    else if (driver.allocate(&self->memory, (size_t)bytes))
        self->memory = NULL;
    // Its last owner's work may still be queued.
    card_wait(self->card);
    card_leave();
    *memory = self->memory;
    return self->memory ? BRAZE_OK
                        : status_set(status, BRAZE_OUT_OF_MEMORY,
                                     "out of memory: could not allocate %" PRId64
                                     " bytes of the weight budget on GPU %d",
                                     bytes, gpu->device);
}

static braze_code send(Carrier *carrier, int64_t ticket, int64_t blocker, const Transfer *transfers,
                       int count, braze_status *status) {
    GpuCarrier *self = (GpuCarrier *)carrier;
    braze_code code = card_enter(self->card, status);
    if (code != BRAZE_OK)
        return code;
    void *stream = self->copy_stream;
    int result = blocker < 0 ? 0 : driver.await_event(stream, self->freed[blocker % MOST_TICKETS], 0);
    for (int i = 0; !result && i < count; i++)
        result = driver.upload(transfers[i].to, transfers[i].from, (size_t)transfers[i].bytes, stream);
    if (!result)
        result = driver.record_event(self->filled[ticket % MOST_TICKETS], stream);
    card_leave();
    return driver_check(result, "copy weights to the GPU", status);
}

static braze_code mark(GpuCarrier *self, int64_t ticket, bool is_free, braze_status *status) {
    braze_code code = card_enter(self->card, status);
    if (code != BRAZE_OK)
        return code;
    int result = is_free ? driver.record_event(self->freed[ticket % MOST_TICKETS], self->gpu.stream)
                         : driver.await_event(self->gpu.stream, self->filled[ticket % MOST_TICKETS], 0);
    card_leave();
    return driver_check(result, "order a step and a copy of its weights", status);
}

static braze_code await(Carrier *carrier, int64_t ticket, braze_status *status) {
    return mark((GpuCarrier *)carrier, ticket, false, status);
}

static braze_code release(Carrier *carrier, int64_t ticket, braze_status *status) {
    return mark((GpuCarrier *)carrier, ticket, true, status);
}

static void settle(Carrier *carrier) {
    GpuCarrier *self = (GpuCarrier *)carrier;
    braze_status ignored;
    if (!self->card || card_enter(self->card, &ignored) != BRAZE_OK)
        return;
    card_wait(self->card);
    card_leave();
}

static void destroy(Carrier *carrier) {
    GpuCarrier *self = (GpuCarrier *)carrier;
    braze_status ignored;
    if (self->card && card_enter(self->card, &ignored) == BRAZE_OK) {
        free_memory(self);
        for (int i = 0; i < 2 * MOST_TICKETS; i++) {
            void *event = (i % 2 ? self->freed : self->filled)[i / 2];
            if (event)
                driver.destroy_event(event);
        }
        if (self->copy_stream)
            driver.destroy_stream(self->copy_stream);
        card_leave();
    }
    free(self);
}

Carrier *carrier_for_gpu(int32_t gpu, bool uses_allocator) {
    GpuCarrier *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->carrier = (Carrier){begin,
                              reserve,
                              send,
                              await,
                              release,
                              settle,
                              destroy,
                              .gpu = gpu,
                              .sources_are_readable = true,
                              .link = {.bytes_per_second = 50e9, .latency = 5e-6},
                              .flops_per_second = 400e12,
                              .bytes_per_second = 2e12};
    self->uses_allocator = uses_allocator;
    return &self->carrier;
}

braze_code pinned_allocate(int32_t gpu, int64_t bytes, void **memory, braze_status *status) {
    Card *card;
    braze_code code = card_visit(gpu, &card, status);
    if (code != BRAZE_OK)
        return code;
    int result = driver.allocate_on_host(memory, bytes ? (size_t)bytes : 1,
                                         DRIVER_HOST_MEMORY_PORTABLE | DRIVER_HOST_MEMORY_MAPPED);
    card_leave();
    char action[sizeof "pin 9223372036854775807 more bytes of host memory for weights"];
    (void)snprintf(action, sizeof action, "pin %" PRId64 " more bytes of host memory for weights", bytes);
    return driver_check(result, action, status);
}

void pinned_free(int32_t gpu, void *memory) {
    Card *card;
    braze_status ignored;
    if (card_visit(gpu, &card, &ignored) != BRAZE_OK)
        return;
    int mode = card_lock(card);
    driver.wait_for_context();
    driver.free_on_host(memory);
    card_unlock(card, mode);
    card_leave();
}
