// The programs that have run make up one route, which is planned again when another joins.
#include "runtime/stream/state.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// ---- the plan ----

static void refuse_small_budget(Arena *arena, const Route *route, int64_t budget) {
    int64_t smallest = route_smallest_budget(route);
    if (smallest > budget)
        arena_fail(arena, BRAZE_INVALID_ARGUMENT,
                   "the weight budget is too small: the smallest that works is %" PRId64
                   " bytes, which the largest step reads at once",
                   smallest);
}

static void make_plan(void *context) {
    Streamer *streamer = context;
    Arena *arena = &streamer->plan_arena;
    Route route = readings_route(arena, &streamer->hold, streamer->carrier, streamer->readings.items,
                                 streamer->readings.count);
    refuse_small_budget(arena, &route, streamer->budget);
    const Itinerary *plan = &streamer->plan;
    streamer->plan = itinerary_plan(arena, &route, streamer->budget);

    // A second block has room to spare, so that an allocator is not left with one of every size.
    int64_t bytes = plan->ring_bytes + plan->resident_bytes;
    if (bytes > streamer->memory_bytes) {
        bytes = streamer->memory_bytes ? size_combine(SIZE_MINIMUM, 2 * bytes, streamer->budget) : bytes;
        streamer->memory_bytes = 0;
        braze_status status;
        if (streamer->carrier->reserve(streamer->carrier, bytes, &streamer->memory, &status) != BRAZE_OK)
            arena_rethrow(arena, &status);
        streamer->memory_bytes = bytes;
    }

    Cargo *const *cargoes = streamer->hold.cargoes.items;
    for (int i = 0; i < route.bytes.count; i++) {
        cargoes[i]->is_resident = plan->homes[i] != STREAMED;
        cargoes[i]->place = cargoes[i]->is_resident ? streamer->memory + plan->homes[i] : NULL;
    }
    streamer->arrivals = NEW_ARRAY(arena, Transfer, route.bytes.count);
    Transfer *transfer = streamer->transfers = NEW_ARRAY(arena, Transfer, plan->loads.count);
    FOR_EACH (load, plan->loads)
        *transfer++ = (Transfer){streamer->memory + load->offset, cargoes[load->weight]->source,
                                 cargoes[load->weight]->bytes};
    int next = 0;
    FOR_EACH (at, streamer->readings) {
        Reading *reading = *at;
        reading->slots.first = next;
        while (next < plan->slots.count &&
               plan->slots.items[next].first_stop < reading->first_stop + reading->visits.count)
            next++;
        reading->slots.count = next - reading->slots.first;
    }
    streamer->is_planned = true;
}

braze_code streamer_plan(Streamer *streamer, braze_status *status) {
    arena_free(&streamer->plan_arena);
    return arena_try(&streamer->plan_arena, status, make_plan, streamer);
}

typedef struct Trial {
    Arena arena;
    const Feeder *feeder;
    Intent intent;
} Trial;

static void try_budget(void *context) {
    Trial *trial = context;
    Arena *arena = &trial->arena;
    const Streamer *streamer = trial->feeder->streamer;
    const Program *program = &trial->intent.loaded->program;
    int64_t *sizes = NEW_ARRAY(arena, int64_t, program->sizes.count);
    evaluate_sizes(program, trial->intent.symbols, sizes);
    trial->intent.sizes = sizes;
    Hold hold = {0};
    Offers offers = {0};
    offers_list(arena, trial->feeder, &trial->intent, &offers);
    Reading *reading = reading_create(arena, &hold, streamer->carrier, &trial->intent, &offers);
    Route route = readings_route(arena, &hold, streamer->carrier, &reading, 1);
    refuse_small_budget(arena, &route, streamer->budget);
}

braze_code feeder_check(const Feeder *feeder, const braze_program *loaded, const int64_t *symbols,
                        void *const *inputs, braze_status *status) {
    Trial trial = {.feeder = feeder, .intent = {loaded, symbols, NULL, inputs}};
    braze_code code = arena_try(&trial.arena, status, try_budget, &trial);
    arena_free(&trial.arena);
    return code;
}

// ---- the streamer ----

void streamer_settle(Streamer *streamer) {
    streamer->carrier->settle(streamer->carrier);
    streamer->first_live = streamer->ring.next_ticket;
}

Streamer *streamer_create(Carrier *carrier, int64_t budget, bool watches_sources) {
    Streamer *streamer = carrier ? calloc(1, sizeof *streamer) : NULL;
    if (!streamer) {
        if (carrier)
            carrier->destroy(carrier);
        return NULL;
    }
    streamer->carrier = carrier;
    streamer->budget = budget;
    streamer->watches_sources = watches_sources;
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
    pthread_mutex_init(&streamer->lock, &attributes);
    pthread_mutexattr_destroy(&attributes);
    return streamer;
}

void streamer_refresh(Streamer *streamer) {
    streamer->is_stale = true;
}

void streamer_forget(Streamer *streamer) {
    streamer_settle(streamer);
    arena_free(&streamer->plan_arena);
    arena_free(&streamer->arena);
    streamer->hold = (Hold){0};
    streamer->offers = (Offers){0};
    memset(&streamer->readings, 0, sizeof streamer->readings);
    streamer->plan = (Itinerary){0};
    streamer->is_planned = false;
    streamer->reading = NULL;
}

void streamer_totals(Streamer *streamer, int64_t totals[3]) {
    bool is_locked = !pthread_mutex_lock(&streamer->lock);
    totals[0] = streamer->plan.ring_bytes;
    totals[1] = streamer->plan.resident_bytes;
    totals[2] = streamer->plan.streamed_bytes;
    if (is_locked)
        pthread_mutex_unlock(&streamer->lock);
}

void streamer_destroy(Streamer *streamer) {
    if (!streamer)
        return;
    streamer_forget(streamer);
    streamer->carrier->destroy(streamer->carrier);
    pthread_mutex_destroy(&streamer->lock);
    free(streamer);
}
