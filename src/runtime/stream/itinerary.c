// A larger ring lets copies run further ahead, and a smaller one leaves more weights resident. So this plans
// for rings of many sizes, plays each plan through, and takes the fastest.
#include "runtime/stream/itinerary.h"

#include "runtime/stream/ring.h"

#include <math.h>
#include <string.h>

typedef struct Planner {
    Arena *arena;
    const Route *route;
    int64_t budget, total_bytes;
    double total_seconds;
    // By weight: how many stops of its first program read it.
    int *readers;

    // The plan being made. By weight: whether it has to stay, whether it does, and whether that is settled.
    int64_t ring_bytes;
    bool *is_forced, *stays, *is_decided;
    int64_t forced_bytes;
    // By weight: the number, from 1, of the last slot that held it.
    int *last_slots;
    Itinerary plan;
} Planner;

#define FOR_EACH_READ(weight, route, stop)                                   \
    for (const int32_t *weight = (route)->reads.items + (stop)->reads.first; \
         weight < (route)->reads.items + (stop)->reads.first + (stop)->reads.count; weight++)

// `stays` may be NULL.
static int64_t bytes_to_stream(const Route *route, const Stop *stop, const bool *stays) {
    int64_t bytes = 0;
    FOR_EACH_READ (weight, route, stop)
        bytes += stays && stays[*weight] ? 0 : route->bytes.items[*weight];
    return bytes;
}

int64_t route_smallest_budget(const Route *route) {
    int64_t most = 0;
    FOR_EACH (stop, route->stops)
        most = size_combine(SIZE_MAXIMUM, most, bytes_to_stream(route, stop, NULL));
    return most;
}

// ---- which weights stay ----

static void force(Planner *planner, int32_t weight) {
    planner->is_forced[weight] = true;
    planner->forced_bytes += planner->route->bytes.items[weight];
}

// Those that the ring cannot hold, and then those that take longer to send off than to copy.
static bool force_weights(Planner *planner, int64_t room) {
    const Route *route = planner->route;
    const int64_t *bytes = route->bytes.items;
    memset(planner->is_forced, 0, (size_t)route->bytes.count);
    planner->forced_bytes = 0;
    FOR_EACH (stop, route->stops) {
        while (bytes_to_stream(route, stop, planner->is_forced) > planner->ring_bytes) {
            int32_t largest = -1;
            FOR_EACH_READ (weight, route, stop)
                if (!planner->is_forced[*weight] && (largest < 0 || bytes[*weight] > bytes[largest]))
                    largest = *weight;
            force(planner, largest);
        }
    }
    int64_t limit = (planner->forced_bytes + room) / 2;
    for (int32_t i = 0; i < route->bytes.count; i++)
        if (!planner->is_forced[i] && (double)bytes[i] < route->link.bytes_per_second * route->link.latency &&
            planner->forced_bytes + bytes[i] <= limit)
            force(planner, i);
    return planner->forced_bytes <= room;
}

// Streams what a link of this rate would deliver in time, which spreads the resident weights over the places
// where steps are short. Returns the room that is left, and says whether more wanted to stay than could.
static int64_t keep_late_weights(Planner *planner, int64_t room, double rate, bool *overflows) {
    const Route *route = planner->route;
    memcpy(planner->stays, planner->is_forced, (size_t)route->bytes.count);
    memcpy(planner->is_decided, planner->is_forced, (size_t)route->bytes.count);
    room -= planner->forced_bytes;
    *overflows = false;
    double ring = (double)planner->ring_bytes, lead = 0;
    FOR_EACH (stop, route->stops) {
        FOR_EACH_READ (weight, route, stop) {
            int64_t bytes = route->bytes.items[*weight];
            if (!planner->is_decided[*weight] &&
                2 * lead < fmin((double)bytes * planner->readers[*weight], ring)) {
                planner->stays[*weight] = bytes <= room;
                *overflows |= bytes > room;
                room -= bytes <= room ? bytes : 0;
            }
            planner->is_decided[*weight] = true;
            lead -= planner->stays[*weight] ? 0 : (double)bytes;
        }
        lead = fmin(lead + rate * stop->seconds, ring);
    }
    return room;
}

// Returns false if the budget has no room for this ring.
static bool choose_residents(Planner *planner) {
    enum { SPREAD = 4096, HALVINGS = 14 };
    const Route *route = planner->route;
    int64_t room = planner->budget - planner->ring_bytes;
    if (!force_weights(planner, room))
        return false;
    double even = (double)planner->total_bytes / planner->total_seconds;
    double slow = even / SPREAD, fast = even * SPREAD;
    bool overflows;
    for (int i = 0; i < HALVINGS; i++) {
        double rate = sqrt(slow * fast);
        keep_late_weights(planner, room, rate, &overflows);
        *(overflows ? &slow : &fast) = rate;
    }
    room = keep_late_weights(planner, room, fast, &overflows);
    for (int32_t i = route->bytes.count - 1; i >= 0; i--) {
        if (!planner->stays[i] && route->bytes.items[i] <= room) {
            planner->stays[i] = true;
            room -= route->bytes.items[i];
        }
    }
    planner->ring_bytes += room;
    return true;
}

// ---- where they lie ----

static bool last_slot_serves(const Planner *planner, const Stop *stop) {
    FOR_EACH_READ (weight, planner->route, stop)
        if (!planner->stays[*weight] && planner->last_slots[*weight] != planner->plan.slots.count)
            return false;
    return true;
}

static void add_slot(Planner *planner, int32_t index, int64_t bytes) {
    Itinerary *plan = &planner->plan;
    const Slot *previous = plan->slots.count ? &plan->slots.items[plan->slots.count - 1] : NULL;
    int64_t offset = previous ? previous->offset + previous->bytes : 0;
    Slot slot = {index, index, offset + bytes > planner->ring_bytes ? 0 : offset, 0, {plan->loads.count, 0}};
    FOR_EACH_READ (weight, planner->route, &planner->route->stops.items[index]) {
        if (planner->stays[*weight])
            continue;
        PUSH(planner->arena, plan->loads, (Load){*weight, slot.offset + slot.bytes});
        planner->last_slots[*weight] = plan->slots.count + 1;
        slot.bytes += planner->route->bytes.items[*weight];
        slot.loads.count++;
    }
    PUSH(planner->arena, plan->slots, slot);
    plan->ring_bytes = size_combine(SIZE_MAXIMUM, plan->ring_bytes, slot.offset + bytes);
    plan->streamed_bytes += bytes;
}

static void lay_out(Planner *planner) {
    const Route *route = planner->route;
    Itinerary *plan = &planner->plan;
    plan->slots.count = plan->loads.count = 0;
    plan->ring_bytes = plan->resident_bytes = plan->streamed_bytes = 0;
    memset(planner->last_slots, 0, (size_t)route->bytes.count * sizeof(int));
    bool can_extend = false;
    for (int32_t i = 0; i < route->stops.count; i++) {
        const Stop *stop = &route->stops.items[i];
        int64_t bytes = bytes_to_stream(route, stop, planner->stays);
        can_extend &= !stop->begins_program;
        if (bytes && can_extend && last_slot_serves(planner, stop))
            plan->slots.items[plan->slots.count - 1].last_stop = i;
        else if (bytes)
            add_slot(planner, i, bytes);
        can_extend |= bytes > 0;
    }
    for (int32_t i = 0; i < route->bytes.count; i++) {
        plan->homes[i] = planner->stays[i] ? plan->ring_bytes + plan->resident_bytes : STREAMED;
        plan->resident_bytes += planner->stays[i] ? route->bytes.items[i] : 0;
    }
}

// ---- how long it takes ----

// The seconds of a round in the steady state, if steps take `slowness` times their estimates.
static double play(const Route *route, const Itinerary *plan, double slowness) {
    enum { ROUNDS = 2 };
    Ring ring = {0};
    double freed[MOST_TICKETS], link_idle = 0, now = 0, round_began = 0;
    for (int round = 0; round < ROUNDS; round++) {
        round_began = now;
        int32_t stop = 0;
        FOR_EACH (slot, plan->slots) {
            int64_t blocker = ring_blocker(&ring, slot->offset, slot->bytes);
            if (blocker >= 0)
                link_idle = fmax(link_idle, freed[blocker % MOST_TICKETS] + route->link.latency);
            link_idle +=
                (double)slot->bytes / route->link.bytes_per_second + slot->loads.count * route->link.latency;
            for (; stop <= slot->last_stop; stop++) {
                now = stop == slot->first_stop ? fmax(now, link_idle + route->link.latency) : now;
                now += slowness * route->stops.items[stop].seconds;
            }
            freed[ring_take(&ring, slot->offset, slot->bytes) % MOST_TICKETS] = now;
        }
        for (; stop < route->stops.count; stop++)
            now += slowness * route->stops.items[stop].seconds;
    }
    return now - round_began;
}

// The estimates are rough, so a plan should also be good if they are off.
static double try_ring(Planner *planner, int64_t ring_bytes) {
    planner->ring_bytes = ring_bytes;
    if (!choose_residents(planner))
        return INFINITY;
    lay_out(planner);
    return play(planner->route, &planner->plan, 0.5) * play(planner->route, &planner->plan, 1) *
           play(planner->route, &planner->plan, 2);
}

static void survey(Planner *planner) {
    const Route *route = planner->route;
    int *first_programs = NEW_ARRAY(planner->arena, int, route->bytes.count), program = 1;
    FOR_EACH (bytes, route->bytes)
        planner->total_bytes += *bytes;
    FOR_EACH (stop, route->stops) {
        program += stop->begins_program;
        planner->total_seconds += stop->seconds;
        FOR_EACH_READ (weight, route, stop) {
            first_programs[*weight] = first_programs[*weight] ? first_programs[*weight] : program;
            planner->readers[*weight] += first_programs[*weight] == program;
        }
    }
}

Itinerary itinerary_plan(Arena *arena, const Route *route, int64_t budget) {
    enum { SHRINKAGE = 8, SMALLEST_SHARE = 512 };
    int count = route->bytes.count;
    Planner planner = {.arena = arena,
                       .route = route,
                       .budget = budget,
                       .readers = NEW_ARRAY(arena, int, count),
                       .is_forced = NEW_ARRAY(arena, bool, count),
                       .stays = NEW_ARRAY(arena, bool, count),
                       .is_decided = NEW_ARRAY(arena, bool, count),
                       .last_slots = NEW_ARRAY(arena, int, count),
                       .plan.homes = NEW_ARRAY(arena, int64_t, count)};
    survey(&planner);
    if (planner.total_bytes <= budget) {
        memset(planner.stays, true, (size_t)count);
        lay_out(&planner);
        return planner.plan;
    }
    int64_t best = budget;
    double least = INFINITY;
    for (int64_t ring = budget; ring > budget / SMALLEST_SHARE; ring -= ring / SHRINKAGE + 1) {
        double cost = try_ring(&planner, ring);
        best = cost < least ? ring : best;
        least = fmin(cost, least);
    }
    try_ring(&planner, best);
    return planner.plan;
}
