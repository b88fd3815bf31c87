// Which attention weights dropout keeps: a pure function of a key and the weight's position, so that the
// backward pass finds the same ones without a mask. codegen/cuda/training_attention.cuh has it for GPUs.
#ifndef BRAZE_BASE_DROPOUT_H
#define BRAZE_BASE_DROPOUT_H

#include <stdint.h>

// One Philox4x32-10 block decides eight weights, those that one thread of a tensor core holds: their queries
// differ in bit 3, and their keys in bits 0 and 3.
enum { DROPOUT_QUERY_BITS = 8, DROPOUT_KEY_BITS = 9, DROPOUT_BLOCK = 8 };

static inline int dropout_query_step(int field) {
    return (field & 2) * 4;
}

static inline int dropout_key_step(int field) {
    return (field & 1) + (field & 4) * 2;
}

// `query` and `key` have none of those bits set.
static inline void dropout_block(uint64_t seed, int64_t batch, int64_t query, int64_t key,
                                 uint16_t fields[DROPOUT_BLOCK]) {
    uint32_t a = (uint32_t)query, b = (uint32_t)key, c = (uint32_t)batch, d = 0;
    uint32_t low = (uint32_t)seed, high = (uint32_t)(seed >> 32);
    for (int round = 0; round < 10; round++, low += 0x9E3779B9, high += 0xBB67AE85) {
        uint64_t first = (uint64_t)a * 0xD2511F53, second = (uint64_t)c * 0xCD9E8D57;
        a = (uint32_t)(second >> 32) ^ b ^ low;
        b = (uint32_t)second;
        c = (uint32_t)(first >> 32) ^ d ^ high;
        d = (uint32_t)first;
    }
    const uint32_t words[] = {a, b, c, d};
    for (int i = 0; i < DROPOUT_BLOCK; i++)
        fields[i] = (uint16_t)(words[i / 2] >> i % 2 * 16);
}

// A weight is kept if its field is at least this.
static inline uint32_t dropout_threshold(double probability) {
    return (uint32_t)(probability * 65536 + 0.5);
}

// What a weight that is kept is multiplied by.
static inline double dropout_gain(double probability) {
    return probability < 1 ? 1 / (1 - probability) : 0;
}

#endif
