// Random numbers that are the same with every C library.
#ifndef BRAZE_TESTS_RANDOM_H
#define BRAZE_TESTS_RANDOM_H

#include <stdint.h>

// Knuth's linear congruence. Its low bits are poor.
static inline uint64_t random_step(uint64_t *state) {
    return *state = *state * 6364136223846793005U + 1442695040888963407U;
}

// From 0 to `count` - 1.
static inline int random_draw(uint64_t *state, int64_t count) {
    return (int)((random_step(state) >> 33) % (uint64_t)count);
}

#endif
