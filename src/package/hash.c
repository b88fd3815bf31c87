#include "package/hash.h"

#include <zlib.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

static Hash convert(XXH128_hash_t hash) {
    return (Hash){hash.high64, hash.low64};
}

Hash hash_bytes(const void *data, size_t bytes) {
    return convert(XXH3_128bits(data, bytes));
}

Hash hash_chain(Hash previous, const void *data, size_t bytes) {
    const Hash both[] = {previous, hash_bytes(data, bytes)};
    return hash_bytes(both, sizeof both);
}

Hash hash_mapped(const ZipFile *zip, const char *data, int64_t bytes, uint32_t *crc) {
    enum { PIECE_BYTES = 4 << 20 };
    XXH3_state_t state;
    XXH3_INITSTATE(&state);
    XXH3_128bits_reset(&state);
    if (crc)
        *crc = 0;
    for (int64_t done = 0; done < bytes; done += PIECE_BYTES) {
        size_t piece = (size_t)(bytes - done < PIECE_BYTES ? bytes - done : PIECE_BYTES);
        XXH3_128bits_update(&state, data + done, piece);
        if (crc)
            *crc = (uint32_t)crc32_z(*crc, (const Bytef *)data + done, piece);
        zipfile_drop_pages(zip, data + done, (int64_t)piece);
    }
    return convert(XXH3_128bits_digest(&state));
}
