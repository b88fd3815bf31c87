// Dinitz's algorithm: push flow along all shortest paths that have room, and repeat.
#include "training/network.h"

#include <string.h>

Network network_create(Arena *arena, int vertex_count) {
    Network network = {
        .arena = arena, .vertex_count = vertex_count, .first = NEW_ARRAY(arena, int, vertex_count)};
    memset(network.first, -1, (size_t)vertex_count * sizeof(int));
    return network;
}

static void add_edge(Network *network, int from, int to, int64_t room) {
    PUSH(network->arena, network->edges, (Edge){to, network->first[from], room});
    network->first[from] = network->edges.count - 1;
}

void network_connect(Network *network, int from, int to, int64_t capacity) {
    add_edge(network, from, to, capacity);
    add_edge(network, to, from, 0);
}

// Each array has an item for each vertex.
typedef struct Search {
    // Edges to the sink, or -1 if there is no way.
    int *distance;
    // The first edge that may still lead there.
    int *untried;
    // Vertices while measuring, and the edges of a path while pushing.
    int *list;
} Search;

static void measure_distances(const Network *network, const Search *search) {
    const Edge *edges = network->edges.items;
    memset(search->distance, -1, (size_t)network->vertex_count * sizeof(int));
    search->distance[search->list[0] = NETWORK_SINK] = 0;
    for (int done = 0, count = 1; done < count; done++) {
        int vertex = search->list[done];
        for (int edge = network->first[vertex]; edge >= 0; edge = edges[edge].next)
            if (edges[edge ^ 1].room > 0 && search->distance[edges[edge].to] < 0)
                search->distance[search->list[count++] = edges[edge].to] = search->distance[vertex] + 1;
    }
}

// Returns how many of the path's edges, from the start, still have room.
static int fill_path(Edge *edges, const int *path, int length) {
    int narrowest = 0;
    for (int i = 1; i < length; i++)
        if (edges[path[i]].room < edges[path[narrowest]].room)
            narrowest = i;
    int64_t flow = edges[path[narrowest]].room;
    for (int i = 0; i < length; i++) {
        edges[path[i]].room -= flow;
        edges[path[i] ^ 1].room += flow;
    }
    return narrowest;
}

static void fill_shortest_paths(Network *network, const Search *search) {
    Edge *edges = network->edges.items;
    int *path = search->list;
    memcpy(search->untried, network->first, (size_t)network->vertex_count * sizeof(int));
    for (int length = 0; length >= 0;) {
        int vertex = length ? edges[path[length - 1]].to : NETWORK_SOURCE, *edge = &search->untried[vertex];
        if (vertex == NETWORK_SINK) {
            length = fill_path(edges, path, length);
        } else if (*edge < 0) {
            search->distance[vertex] = -1;
            length--;
        } else if (edges[*edge].room > 0 &&
                   search->distance[edges[*edge].to] == search->distance[vertex] - 1) {
            path[length++] = *edge;
        } else {
            *edge = edges[*edge].next;
        }
    }
}

bool *network_cut(Network *network) {
    int count = network->vertex_count;
    Search search = {NEW_ARRAY(network->arena, int, count), NEW_ARRAY(network->arena, int, count),
                     NEW_ARRAY(network->arena, int, count)};
    for (measure_distances(network, &search); search.distance[NETWORK_SOURCE] >= 0;
         measure_distances(network, &search))
        fill_shortest_paths(network, &search);
    bool *reaches_sink = NEW_ARRAY(network->arena, bool, count);
    for (int vertex = 0; vertex < count; vertex++)
        reaches_sink[vertex] = search.distance[vertex] >= 0;
    return reaches_sink;
}
