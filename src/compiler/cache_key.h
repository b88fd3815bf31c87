// The key of a compiled program in the disk cache, and why the cache does not have it.
#ifndef BRAZE_COMPILER_CACHE_KEY_H
#define BRAZE_COMPILER_CACHE_KEY_H

#include "base/text.h"

typedef enum KeyPart { KEY_BUILD, KEY_TARGET, KEY_OPTIONS, KEY_TOOLCHAIN, KEY_PARTS } KeyPart;

// The parts in order, and then the graph.
typedef struct CacheKey {
    Text text;
    size_t ends[KEY_PARTS];
} CacheKey;

// For a program that had to be built. Compares the key with the one that the same graph was last built under,
// which it then replaces. Runs under arena_try on the key's arena, and returns a constant.
const char *explain_cache_miss(const CacheKey *key);

#endif
