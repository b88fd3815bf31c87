#include "runtime/stream/reading.h"

#include "package/gpu_steps.h"

// A step that moves this many times fewer bytes than a weight has, such as a look-up in an embedding table,
// is better off reading those in place.
enum { GLANCE = 4 };

void offers_list(Arena *arena, const Feeder *feeder, const Intent *intent, Offers *offers) {
    const Program *program = &intent->loaded->program;
    offers->count = 0;
    for (int32_t i = 0; i < program->buffers.count && program->buffers.items[i].storage == STORAGE_INPUT;
         i++) {
        int64_t bytes = intent->sizes[program->buffers.items[i].bytes];
        if (bytes > 0 && intent->inputs[i] && feeder->is_offloaded(feeder->context, i, intent->inputs[i]))
            PUSH(arena, *offers, (Offer){i, intent->inputs[i], bytes, NULL});
    }
}

bool reading_matches(const Reading *reading, int64_t program, const Offers *offers) {
    if (reading->program != program || reading->offers.count != offers->count)
        return false;
    for (int i = 0; i < offers->count; i++) {
        const Offer *ours = &reading->offers.items[i], *theirs = &offers->items[i];
        if (ours->source != theirs->source || ours->buffer != theirs->buffer || ours->bytes != theirs->bytes)
            return false;
    }
    return true;
}

static Cargo *find_cargo(Arena *arena, Hold *hold, const Offer *offer) {
    const int64_t extent[] = {(int64_t)(intptr_t)offer->source, offer->bytes};
    void **known = map_intern(arena, &hold->by_extent, extent, sizeof extent);
    if (!*known) {
        Cargo *cargo = NEW(arena, Cargo);
        *cargo = (Cargo){.source = offer->source, .bytes = offer->bytes, .number = hold->cargoes.count};
        PUSH(arena, hold->cargoes, cargo);
        *known = cargo;
    }
    return *known;
}

Reading *reading_create(Arena *arena, Hold *hold, const Carrier *carrier, const Intent *intent,
                        const Offers *offers) {
    const Program *program = &intent->loaded->program;
    Reading *reading = NEW(arena, Reading);
    *reading = (Reading){.program = intent->loaded->id, .successor = reading};
    const uint8_t *uses = program_buffer_uses(arena, program);
    Offer **by_buffer = NEW_ARRAY(arena, Offer *, program_input_count(program));
    FOR_EACH (offer, *offers)
        PUSH(arena, reading->offers, *offer);
    FOR_EACH (offer, reading->offers) {
        reading->writes |= uses[offer->buffer] & USED_TO_WRITE;
        by_buffer[offer->buffer] = uses[offer->buffer] & USED_TO_WRITE ? NULL : offer;
    }

    int64_t *costs = NEW_ARRAY(arena, int64_t, program->note_sizes.count);
    evaluate_note_sizes(program, intent->symbols, costs);
    for (int32_t i = program->header.prepare_steps; i < program->steps.count; i++) {
        const ProgramStep *step = &program->steps.items[i];
        int64_t traffic = costs[program->notes.items[i].traffic];
        Visit visit = {i, 0, {reading->reads.count, 0}};
        // An extern gets the host's own tensor.
        for (int j = 0; step->kind != STEP_EXTERN && j < step->reads.count; j++) {
            int32_t buffer = program->words.items[step->reads.first + j];
            Offer *offer = program->buffers.items[buffer].storage == STORAGE_INPUT ? by_buffer[buffer] : NULL;
            if (!offer || (carrier->sources_are_readable && traffic < offer->bytes / GLANCE &&
                           (uintptr_t)offer->source % GPU_ALIGNMENT == 0))
                continue;
            offer->cargo = find_cargo(arena, hold, offer);
            PUSH(arena, reading->reads, offer);
            visit.reads.count++;
        }
        if (visit.reads.count)
            PUSH(arena, reading->visits, visit);
        // What comes before the first visit follows the last of another call, so its time is left out.
        if (reading->visits.count)
            reading->visits.items[reading->visits.count - 1].seconds +=
                carrier->link.latency + (double)traffic / carrier->bytes_per_second +
                (double)costs[program->notes.items[i].flops] / carrier->flops_per_second;
    }
    return reading;
}

Route readings_route(Arena *arena, const Hold *hold, const Carrier *carrier, Reading *const *readings,
                     int count) {
    Route route = {.link = carrier->link};
    FOR_EACH (cargo, hold->cargoes)
        PUSH(arena, route.bytes, ((*cargo)->bytes + WEIGHT_ALIGNMENT - 1) & -WEIGHT_ALIGNMENT);
    // By cargo: the number, from 1, of the last stop that reads it. Two inputs may be the same cargo.
    int *last_stops = NEW_ARRAY(arena, int, hold->cargoes.count);
    for (int i = 0; i < count; i++) {
        Reading *reading = readings[i];
        reading->first_stop = route.stops.count;
        FOR_EACH (visit, reading->visits) {
            Stop stop = {visit->seconds, {route.reads.count, 0}, visit == reading->visits.items};
            for (int j = 0; j < visit->reads.count; j++) {
                int32_t number = reading->reads.items[visit->reads.first + j]->cargo->number;
                if (last_stops[number] <= route.stops.count)
                    PUSH(arena, route.reads, number);
                last_stops[number] = route.stops.count + 1;
            }
            stop.reads.count = route.reads.count - stop.reads.first;
            PUSH(arena, route.stops, stop);
        }
    }
    return route;
}
