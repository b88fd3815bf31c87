#ifndef BRAZE_PACKAGE_HASH_H
#define BRAZE_PACKAGE_HASH_H

#include "package/zipfile.h"

// XXH3's 128 bits.
typedef struct Hash {
    uint64_t high, low;
} Hash;

Hash hash_bytes(const void *data, size_t bytes);
// A hash of `previous` followed by the bytes.
Hash hash_chain(Hash previous, const void *data, size_t bytes);

static inline bool hash_equal(Hash a, Hash b) {
    return a.high == b.high && a.low == b.low;
}

// As hash_bytes, for bytes that may be mapped from the archive, of which little is resident at a time. Also
// works out their CRC unless `crc` is NULL. Any number of threads may call it at once.
Hash hash_mapped(const ZipFile *zip, const char *data, int64_t bytes, uint32_t *crc);

#endif
