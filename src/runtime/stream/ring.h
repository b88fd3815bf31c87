// Slots are filled and freed in the order of their tickets. This says which must be free before the next.
#ifndef BRAZE_RUNTIME_STREAM_RING_H
#define BRAZE_RUNTIME_STREAM_RING_H

#include <stdint.h>

// No more tickets than this are out at once, so what belongs to one is kept at its number modulo this.
enum { MOST_TICKETS = 128 };

// All zeros is an empty one.
typedef struct Ring {
    int64_t next_ticket;
    int64_t begins[MOST_TICKETS], ends[MOST_TICKETS];
} Ring;

// The latest ticket that is in the way of the next one, or a negative number if none is.
static inline int64_t ring_blocker(const Ring *ring, int64_t offset, int64_t bytes) {
    int64_t ticket = ring->next_ticket - 1;
    for (; ticket >= 0 && ticket > ring->next_ticket - MOST_TICKETS; ticket--)
        if (ring->begins[ticket % MOST_TICKETS] < offset + bytes &&
            offset < ring->ends[ticket % MOST_TICKETS])
            break;
    return ticket;
}

static inline int64_t ring_take(Ring *ring, int64_t offset, int64_t bytes) {
    ring->begins[ring->next_ticket % MOST_TICKETS] = offset;
    ring->ends[ring->next_ticket % MOST_TICKETS] = offset + bytes;
    return ring->next_ticket++;
}

#endif
