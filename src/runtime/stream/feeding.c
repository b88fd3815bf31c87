// One run's weights. Copies run ahead of its steps as far as the ring allows, and on into the program that is
// expected next.
#include "runtime/stream/state.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

// Past this many, as when an input is another slice of a weight on each call, the route starts afresh.
enum { MOST_READINGS = 1024 };

// ---- copies ----

static braze_code send(Streamer *streamer, const Slot *slot, int64_t blocker, const Transfer *transfers,
                       int count, braze_status *status) {
    int64_t ticket = ring_take(&streamer->ring, slot ? slot->offset : 0, slot ? slot->bytes : 0);
    streamer->held[ticket % MOST_TICKETS] = slot;
    return streamer->carrier->send(streamer->carrier, ticket, blocker, transfers, count, status);
}

// NULL if no program that is expected streams anything.
static const Slot *find_next_slot(Streamer *streamer) {
    Cursor *cursor = &streamer->next_to_send;
    for (int hops = 0; cursor->slot == cursor->reading->slots.count; hops++) {
        if (hops == streamer->readings.count)
            return NULL;
        *cursor = (Cursor){cursor->reading->successor, 0};
    }
    return &streamer->plan.slots.items[cursor->reading->slots.first + cursor->slot];
}

static braze_code send_ahead(Streamer *streamer, braze_status *status) {
    braze_code code = BRAZE_OK;
    for (const Slot *slot; code == BRAZE_OK && (slot = find_next_slot(streamer));
         streamer->next_to_send.slot++) {
        int64_t blocker = ring_blocker(&streamer->ring, slot->offset, slot->bytes);
        if (blocker >= streamer->first_live)
            break;
        code =
            send(streamer, slot, blocker, streamer->transfers + slot->loads.first, slot->loads.count, status);
    }
    return code;
}

// Nothing will read what was sent for another program than the one that came.
static braze_code drop_tickets(Streamer *streamer, braze_status *status) {
    Carrier *carrier = streamer->carrier;
    braze_code code = BRAZE_OK;
    for (; code == BRAZE_OK && streamer->first_live < streamer->ring.next_ticket; streamer->first_live++) {
        code = carrier->await(carrier, streamer->first_live, status);
        if (code == BRAZE_OK)
            code = carrier->release(carrier, streamer->first_live, status);
    }
    return code;
}

static braze_code load_residents(Streamer *streamer, braze_status *status) {
    int count = 0;
    FOR_EACH (offer, streamer->reading->offers) {
        Cargo *cargo = offer->cargo;
        if (cargo && cargo->is_resident && !cargo->is_loaded) {
            streamer->arrivals[count++] = (Transfer){cargo->place, cargo->source, cargo->bytes};
            cargo->is_loaded = true;
        }
    }
    if (!count)
        return BRAZE_OK;
    braze_code code = drop_tickets(streamer, status);
    if (code == BRAZE_OK)
        code = send(streamer, NULL, -1, streamer->arrivals, count, status);
    return code == BRAZE_OK ? drop_tickets(streamer, status) : code;
}

// ---- the start of a run ----

typedef struct Arrival {
    const Feeder *feeder;
    Intent intent;
    Reading *reading;
} Arrival;

static void find_reading(void *context) {
    Arrival *arrival = context;
    Streamer *streamer = arrival->feeder->streamer;
    offers_list(&streamer->arena, arrival->feeder, &arrival->intent, &streamer->offers);
    FOR_EACH (reading, streamer->readings) {
        if (reading_matches(*reading, arrival->intent.loaded->id, &streamer->offers)) {
            arrival->reading = *reading;
            return;
        }
    }
    streamer->is_planned = false;
    arrival->reading = reading_create(&streamer->arena, &streamer->hold, streamer->carrier, &arrival->intent,
                                      &streamer->offers);
    PUSH(&streamer->arena, streamer->readings, arrival->reading);
}

// A few lines of each weight, which any edit of the whole of it changes. Returns whether one has.
static bool sources_changed(const Reading *reading) {
    enum { LINES = 4, LINE_BYTES = 64 };
    bool changed = false;
    FOR_EACH (offer, reading->offers) {
        Cargo *cargo = offer->cargo;
        if (!cargo)
            continue;
        int64_t length = size_combine(SIZE_MINIMUM, cargo->bytes, LINE_BYTES);
        uint64_t sample = 0;
        for (int i = 0; i < LINES; i++)
            sample = XXH3_64bits_withSeed(cargo->source + (cargo->bytes - length) * i / (LINES - 1),
                                          (size_t)length, sample);
        changed |= sample != cargo->sample;
        cargo->sample = sample;
    }
    return changed;
}

static braze_code catch_up(Streamer *streamer, braze_status *status) {
    bool is_stale = atomic_exchange(&streamer->is_stale, false);
    is_stale |= streamer->watches_sources && sources_changed(streamer->reading);
    if (streamer->is_planned && !is_stale)
        return BRAZE_OK;
    streamer_settle(streamer);
    FOR_EACH (cargo, streamer->hold.cargoes)
        (*cargo)->is_loaded = false;
    return streamer->is_planned ? BRAZE_OK : streamer_plan(streamer, status);
}

// Whether the live tickets begin with the reading's own. If none is live, copies start from there.
static bool was_expected(const Streamer *streamer) {
    return streamer->first_live < streamer->ring.next_ticket &&
           streamer->held[streamer->first_live % MOST_TICKETS] ==
               &streamer->plan.slots.items[streamer->reading->slots.first];
}

static braze_code begin_run(const Feeder *feeder, Execution *execution) {
    Streamer *streamer = feeder->streamer;
    braze_status *status = execution->status;
    if (streamer->readings.count >= MOST_READINGS)
        streamer_forget(streamer);
    Arrival arrival = {
        feeder, {execution->loaded, execution->symbols, execution->sizes, execution->run->inputs}, NULL};
    braze_code code =
        streamer->carrier->begin(streamer->carrier, execution->run->gpu, streamer->watches_sources, status);
    if (code == BRAZE_OK)
        code = arena_try(&streamer->arena, status, find_reading, &arrival);
    if (code != BRAZE_OK)
        return code;
    if (streamer->reading)
        streamer->reading->successor = arrival.reading;
    const Reading *reading = streamer->reading = arrival.reading;
    streamer->visit = streamer->slot = 0;
    code = catch_up(streamer, status);
    if (code == BRAZE_OK)
        code = load_residents(streamer, status);
    if (code != BRAZE_OK)
        return code;

    FOR_EACH (offer, reading->offers)
        if (offer->cargo && offer->cargo->is_resident)
            execution->addresses[offer->buffer] = offer->cargo->place;
    if (reading->writes)
        streamer_refresh(streamer);
    if (!reading->slots.count)
        return BRAZE_OK;
    execution->is_streaming = true;
    if (!was_expected(streamer)) {
        code = drop_tickets(streamer, status);
        streamer->next_to_send = (Cursor){reading, 0};
    }
    return code == BRAZE_OK ? send_ahead(streamer, status) : code;
}

static bool has_inputs_for(const Feeder *feeder, const Execution *execution) {
    const braze_gpu *gpu = execution->run->gpu;
    if (feeder->streamer->carrier->gpu != (execution->loaded->device == &cuda_device ? gpu->device : -1))
        return false;
    for (int32_t i = 0; i < execution->next_buffer; i++)
        if (execution->run->inputs[i] && feeder->is_offloaded(feeder->context, i, execution->run->inputs[i]))
            return true;
    return false;
}

braze_code feeders_begin(Execution *execution) {
    for (Feeder *feeder = execution->feeders; feeder < execution->feeders + execution->feeder_count;
         feeder++) {
        // A run from within an extern of another finds the lock taken, and reads its weights in place.
        feeder->is_held = has_inputs_for(feeder, execution) && !pthread_mutex_lock(&feeder->streamer->lock);
        braze_code code = feeder->is_held ? begin_run(feeder, execution) : BRAZE_OK;
        if (code != BRAZE_OK) {
            streamer_forget(feeder->streamer);
            return code;
        }
    }
    return BRAZE_OK;
}

void feeders_end(const Execution *execution) {
    for (Feeder *feeder = execution->feeders; feeder < execution->feeders + execution->feeder_count;
         feeder++) {
        if (!feeder->is_held)
            continue;
        Streamer *streamer = feeder->streamer;
        // It failed on the way, and may have left a ticket half sent.
        if (streamer->reading && streamer->slot < streamer->reading->slots.count)
            streamer_settle(streamer);
        feeder->is_held = false;
        pthread_mutex_unlock(&streamer->lock);
    }
}

// ---- steps ----

// The run's visit to this step and the slot that it is in, unless it streams nothing there.
static const Slot *slot_at(const Streamer *streamer, int32_t *stop) {
    const Reading *reading = streamer->reading;
    *stop = reading->first_stop + streamer->visit;
    const Slot *slot = &streamer->plan.slots.items[reading->slots.first + streamer->slot];
    return slot->first_stop <= *stop ? slot : NULL;
}

static bool is_visiting(const Feeder *feeder, int step) {
    const Streamer *streamer = feeder->streamer;
    return feeder->is_held && streamer->slot < streamer->reading->slots.count &&
           streamer->reading->visits.items[streamer->visit].step == step;
}

// Between visits a streamed weight's address is its source, where a step that only glances at it reads.
static void point_to_cargo(const Streamer *streamer, char **addresses, bool on_device) {
    const Reading *reading = streamer->reading;
    Span reads = reading->visits.items[streamer->visit].reads;
    for (int i = reads.first; i < reads.first + reads.count; i++) {
        const Offer *offer = reading->reads.items[i];
        addresses[offer->buffer] =
            on_device || offer->cargo->is_resident ? offer->cargo->place : (char *)offer->source;
    }
}

static braze_code open_slot(Streamer *streamer, const Slot *slot, braze_status *status) {
    for (int i = 0; i < slot->loads.count; i++)
        streamer->hold.cargoes.items[streamer->plan.loads.items[slot->loads.first + i].weight]->place =
            streamer->transfers[slot->loads.first + i].to;
    return streamer->carrier->await(streamer->carrier, streamer->first_live, status);
}

static braze_code enter_visit(Streamer *streamer, const Execution *execution) {
    int32_t stop;
    const Slot *slot = slot_at(streamer, &stop);
    braze_code code =
        slot && slot->first_stop == stop ? open_slot(streamer, slot, execution->status) : BRAZE_OK;
    point_to_cargo(streamer, execution->addresses, true);
    return code;
}

static braze_code leave_visit(Streamer *streamer, const Execution *execution) {
    int32_t stop;
    const Slot *slot = slot_at(streamer, &stop);
    point_to_cargo(streamer, execution->addresses, false);
    streamer->visit++;
    if (!slot || slot->last_stop != stop)
        return BRAZE_OK;
    braze_code code =
        streamer->carrier->release(streamer->carrier, streamer->first_live++, execution->status);
    if (code == BRAZE_OK)
        code = send_ahead(streamer, execution->status);
    streamer->slot += code == BRAZE_OK;
    return code;
}

static braze_code for_each_visitor(const Execution *execution, int step,
                                   braze_code (*act)(Streamer *, const Execution *)) {
    braze_code code = BRAZE_OK;
    for (int i = 0; code == BRAZE_OK && i < execution->feeder_count; i++)
        if (is_visiting(&execution->feeders[i], step))
            code = act(execution->feeders[i].streamer, execution);
    return code;
}

braze_code feeders_before(const Execution *execution, int step) {
    return for_each_visitor(execution, step, enter_visit);
}

braze_code feeders_after(const Execution *execution, int step) {
    return for_each_visitor(execution, step, leave_visit);
}

// Slots that have been left since `step` are sent again.
static braze_code rewind_to(Streamer *streamer, int step, braze_status *status) {
    const Reading *reading = streamer->reading;
    const Slot *slots = streamer->plan.slots.items + reading->slots.first;
    while (streamer->visit && reading->visits.items[streamer->visit - 1].step >= step)
        streamer->visit--;
    int32_t stop = reading->first_stop + streamer->visit, latest = streamer->slot;
    while (streamer->slot && slots[streamer->slot - 1].last_stop >= stop)
        streamer->slot--;
    if (streamer->slot == latest)
        return BRAZE_OK;
    braze_code code = drop_tickets(streamer, status);
    streamer->next_to_send = (Cursor){reading, streamer->slot};
    if (code == BRAZE_OK)
        code = send_ahead(streamer, status);
    const Slot *slot = &slots[streamer->slot];
    return code == BRAZE_OK && slot->first_stop < stop ? open_slot(streamer, slot, status) : code;
}

braze_code feeders_jump(const Execution *execution, int step, int next) {
    braze_code code = BRAZE_OK;
    for (int skipped = step + 1; code == BRAZE_OK && skipped < next; skipped++) {
        code = feeders_before(execution, skipped);
        if (code == BRAZE_OK)
            code = feeders_after(execution, skipped);
    }
    for (int i = 0; code == BRAZE_OK && next <= step && i < execution->feeder_count; i++)
        if (execution->feeders[i].is_held)
            code = rewind_to(execution->feeders[i].streamer, next, execution->status);
    return code;
}
