#include "compiler/cache_key.h"

#include "base/cache.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

const char *explain_cache_miss(const CacheKey *key) {
    static const char *const changes[KEY_PARTS] = {
        [KEY_BUILD] = "another build of Braze compiled this graph",
        [KEY_TARGET] = "this graph was compiled for another target",
        [KEY_OPTIONS] = "this graph was compiled with other options",
        [KEY_TOOLCHAIN] = "this graph was compiled with another C compiler or NVRTC"};
    uint64_t hashes[KEY_PARTS], earlier[KEY_PARTS];
    size_t start = 0;
    for (int i = 0; i < KEY_PARTS; start = key->ends[i++])
        hashes[i] = XXH3_64bits(key->text.data + start, key->ends[i] - start);
    Text graph = text_create(key->text.arena), value = text_create(key->text.arena), found;
    text_print(&graph, "last built under\n");
    text_append(&graph, key->text.data + start, key->text.length - start);
    text_append(&value, hashes, sizeof hashes);

    bool is_known = cache_read(&graph, &found) && found.length == sizeof earlier;
    if (is_known)
        memcpy(earlier, found.data, sizeof earlier);
    cache_write(&graph, &value);
    if (!is_known)
        return cache_read(&graph, &found) ? "no graph with these operators and sizes is in the cache"
                                          : "the cache cannot be written";
    for (int i = 0; i < KEY_PARTS; i++)
        if (hashes[i] != earlier[i])
            return changes[i];
    return "this graph's entry was evicted or damaged";
}
