// The streaming plan, as data: which weights stay on the device, and where in a ring each of the others lies
// while a step reads it. The steps are taken as a cycle, since the next call's first follow this call's last.
#ifndef BRAZE_RUNTIME_STREAM_ITINERARY_H
#define BRAZE_RUNTIME_STREAM_ITINERARY_H

#include "package/program.h"

enum { WEIGHT_ALIGNMENT = 256, STREAMED = -1 };

typedef struct Stop {
    // An estimate, from the start of this step to the start of the next that reads weights.
    double seconds;
    // In `reads`. No weight is named twice.
    Span reads;
    // Whether it is the first of its program, which may follow any other.
    bool begins_program;
} Stop;

// How fast weights reach the device. Like all times here, it steers speed and never correctness.
typedef struct Link {
    double bytes_per_second, latency;
} Link;

// The steps that read weights, in order.
typedef struct Route {
    LIST(Stop) stops;
    LIST(int32_t) reads;
    // By weight, in multiples of WEIGHT_ALIGNMENT.
    LIST(int64_t) bytes;
    Link link;
} Route;

typedef struct Load {
    int32_t weight;
    int64_t offset;
} Load;

// A piece of the ring, which is filled before its first stop and is free again after its last.
typedef struct Slot {
    int32_t first_stop, last_stop;
    int64_t offset, bytes;
    Span loads;
} Slot;

typedef struct Itinerary {
    // By weight: its offset, which lies past the ring, or STREAMED.
    int64_t *homes;
    LIST(Slot) slots;
    LIST(Load) loads;
    // The first two add up to the memory that it needs. The last is copied on each round of the route.
    int64_t ring_bytes, resident_bytes, streamed_bytes;
} Itinerary;

// The most that one stop reads.
int64_t route_smallest_budget(const Route *route);
// `budget` is at least that. Runs under arena_try.
Itinerary itinerary_plan(Arena *arena, const Route *route, int64_t budget);

#endif
