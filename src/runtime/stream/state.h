// A streamer, as the files of this folder see it.
#ifndef BRAZE_RUNTIME_STREAM_STATE_H
#define BRAZE_RUNTIME_STREAM_STATE_H

#include "runtime/stream/reading.h"

#include <pthread.h>

// A slot of one reading, counting from its first.
typedef struct Cursor {
    const Reading *reading;
    int slot;
} Cursor;

struct Streamer {
    Carrier *carrier;
    int64_t budget;
    bool watches_sources;
    atomic_bool is_stale;
    // Guards the rest, for the whole of a run.
    pthread_mutex_t lock;

    Arena arena;
    Hold hold;
    LIST(Reading *) readings;
    Offers offers;

    Arena plan_arena;
    bool is_planned;
    Itinerary plan;
    // By the plan's load, and room for one for each cargo.
    Transfer *transfers, *arrivals;
    char *memory;
    int64_t memory_bytes;

    Ring ring;
    // The tickets before this one have been released. The others hold these slots.
    int64_t first_live;
    const Slot *held[MOST_TICKETS];
    Cursor next_to_send;
    // The latest run, and how far it has come.
    Reading *reading;
    int visit, slot;
};

// Waits until the device is idle, and drops all tickets.
void streamer_settle(Streamer *streamer);
// Plans the route of all the readings, and finds its memory. The streamer has settled.
braze_code streamer_plan(Streamer *streamer, braze_status *status);

#endif
