#include "runtime/cpu/peak.h"

#include "runtime/cpu/variant/simd.h"

DECLARE_PEAK(VARIANT);

// Enough independent sums to hide the latency of each, and enough streams for the prefetchers.
enum { SUMS = REGISTERS * 3 / 4, STREAMS = 8 };

static void keep(Vector value) {
    volatile Vector kept = value;
    (void)kept;
}

double OWN_NAME(peak_arithmetic)(int64_t rounds) {
    // Unknown to the compiler, and such that the sums stay normal numbers.
    volatile real half = (real)0.5;
    Vector factor = splat(half), term = splat(half), sums[SUMS];
    FOR_UNROLLED (int i = 0; i < SUMS; i++)
        sums[i] = splat(half + (real)i);
    for (int64_t round = 0; round < rounds; round++)
        FOR_UNROLLED (int i = 0; i < SUMS; i++)
            sums[i] = multiply_add(factor, sums[i], term);
    Vector total = splat(0);
    FOR_UNROLLED (int i = 0; i < SUMS; i++)
        total += sums[i];
    keep(total);
    const int64_t operations = rounds * 2 * SUMS * LANES;
    return (double)operations;
}

void OWN_NAME(peak_read)(const void *memory, int64_t bytes) {
    int64_t length = bytes / REAL_BYTES / STREAMS;
    Vector total = splat(0);
    for (const real *at = memory; at < (const real *)memory + length; at += LANES) {
        Vector sum = splat(0);
        FOR_UNROLLED (int i = 0; i < STREAMS; i++)
            sum += load(at + i * length);
        total += sum;
    }
    keep(total);
}
