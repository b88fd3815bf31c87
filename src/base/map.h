// Hash maps in an arena. All zeros is an empty one.
#ifndef BRAZE_BASE_MAP_H
#define BRAZE_BASE_MAP_H

#include "base/arena.h"

typedef struct Map {
    struct MapEntry *entries;
    size_t count, capacity;
} Map;

// Keyed by address. A missing key gives NULL, so NULL cannot be a value.
void *map_get(const Map *map, const void *key);
void map_put(Arena *arena, Map *map, const void *key, void *value);

// Keyed by content, of which the map keeps a copy. Returns the place of the value, which holds NULL for a
// new key and is valid until the next call.
void **map_intern(Arena *arena, Map *map, const void *key, size_t bytes);
// NULL for a key that map_intern has not been given.
void *map_find(const Map *map, const void *key, size_t bytes);

#endif
