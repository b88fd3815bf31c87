#include "base/map.h"

#include <string.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

// A key of zero bytes is compared by its address.
typedef struct MapEntry {
    const void *key;
    void *value;
    uint32_t hash, bytes;
} MapEntry;

static MapEntry *find(const Map *map, const MapEntry *wanted) {
    for (size_t i = wanted->hash;; i++) {
        MapEntry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key || entry->key == wanted->key)
            return entry;
        if (wanted->bytes && entry->hash == wanted->hash && entry->bytes == wanted->bytes &&
            memcmp(entry->key, wanted->key, wanted->bytes) == 0)
            return entry;
    }
}

static void grow(Arena *arena, Map *map) {
    Map larger = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 8};
    larger.entries = NEW_ARRAY(arena, MapEntry, larger.capacity);
    for (size_t i = 0; i < map->capacity; i++)
        if (map->entries[i].key)
            *find(&larger, &map->entries[i]) = map->entries[i];
    *map = larger;
}

static void **insert(Arena *arena, Map *map, MapEntry wanted) {
    if (2 * map->count >= map->capacity)
        grow(arena, map);
    MapEntry *entry = find(map, &wanted);
    if (!entry->key) {
        if (wanted.bytes)
            wanted.key = arena_copy(arena, wanted.key, wanted.bytes);
        *entry = wanted;
        map->count++;
    }
    return &entry->value;
}

static MapEntry by_address(const void *key) {
    return (MapEntry){.key = key, .hash = (uint32_t)XXH3_64bits(&key, sizeof key)};
}

void *map_get(const Map *map, const void *key) {
    MapEntry wanted = by_address(key);
    return map->count ? find(map, &wanted)->value : NULL;
}

void map_put(Arena *arena, Map *map, const void *key, void *value) {
    *insert(arena, map, by_address(key)) = value;
}

static MapEntry by_content(const void *key, size_t bytes) {
    static const char empty;
    return (MapEntry){
        .key = bytes ? key : &empty, .hash = (uint32_t)XXH3_64bits(key, bytes), .bytes = (uint32_t)bytes};
}

void **map_intern(Arena *arena, Map *map, const void *key, size_t bytes) {
    return insert(arena, map, by_content(key, bytes));
}

void *map_find(const Map *map, const void *key, size_t bytes) {
    MapEntry wanted = by_content(key, bytes);
    return map->count ? find(map, &wanted)->value : NULL;
}
