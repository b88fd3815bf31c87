// How one program, called with one set of addresses, reads the offloaded weights.
#ifndef BRAZE_RUNTIME_STREAM_READING_H
#define BRAZE_RUNTIME_STREAM_READING_H

#include "base/map.h"
#include "runtime/stream/streamer.h"

// The bytes that an input spans, whichever programs it is an input of.
typedef struct Cargo {
    const char *source;
    int64_t bytes;
    int32_t number;
    // Where it lies on the device: for good if it is resident, and otherwise during the current slot.
    char *place;
    bool is_resident, is_loaded;
    // Of the source, when the last run that reads it began.
    uint64_t sample;
} Cargo;

typedef struct Hold {
    Map by_extent;
    // By number.
    LIST(Cargo *) cargoes;
} Hold;

// An input that is offloaded. It has no cargo if steps use it where it is.
typedef struct Offer {
    int32_t buffer;
    const char *source;
    int64_t bytes;
    Cargo *cargo;
} Offer;

typedef LIST(Offer) Offers;

typedef struct Visit {
    int32_t step;
    double seconds;
    // In `reads`.
    Span reads;
} Visit;

typedef struct Reading {
    int64_t program;
    Offers offers;
    // The steps that read cargo, and for each the offers that it reads.
    LIST(Visit) visits;
    LIST(const Offer *) reads;
    bool writes;

    // Its first visit among the route's stops, and its part of the itinerary's slots.
    int32_t first_stop;
    Span slots;
    // The one that ran after it the last time.
    struct Reading *successor;
} Reading;

// What a run is about to do.
typedef struct Intent {
    const braze_program *loaded;
    const int64_t *symbols, *sizes;
    void *const *inputs;
} Intent;

// These run under arena_try. `offers` is overwritten.
void offers_list(Arena *arena, const Feeder *feeder, const Intent *intent, Offers *offers);
Reading *reading_create(Arena *arena, Hold *hold, const Carrier *carrier, const Intent *intent,
                        const Offers *offers);
// The readings one after another. Sets the `first_stop` of each.
Route readings_route(Arena *arena, const Hold *hold, const Carrier *carrier, Reading *const *readings,
                     int count);

bool reading_matches(const Reading *reading, int64_t program, const Offers *offers);

#endif
