// The minimum cut of a flow network.
#ifndef BRAZE_TRAINING_NETWORK_H
#define BRAZE_TRAINING_NETWORK_H

#include "base/arena.h"

#define NETWORK_UNBOUNDED (INT64_MAX / 2)

enum { NETWORK_SOURCE, NETWORK_SINK, NETWORK_FIRST_VERTEX };

typedef struct Edge {
    int to, next;
    int64_t room;
} Edge;

typedef struct Network {
    Arena *arena;
    int vertex_count;
    // By vertex: its first edge, or -1. Edges come in pairs, each with its reverse.
    int *first;
    LIST(Edge) edges;
} Network;

Network network_create(Arena *arena, int vertex_count);
void network_connect(Network *network, int from, int to, int64_t capacity);
// By vertex: whether it is on the sink's side, which is as small as it can be. Every path from the source
// to the sink must have a bounded edge.
bool *network_cut(Network *network);

#endif
