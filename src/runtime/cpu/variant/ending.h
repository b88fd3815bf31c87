// Doing a braze_ending to sums that are still in registers. Its stores then overlap the next sums, where
// those of a generated epilogue would wait for the second-level cache with nothing else to do.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_ENDING_H
#define BRAZE_RUNTIME_CPU_VARIANT_ENDING_H

#include "runtime/cpu/variant/simd.h"

// The portable multiply_add rounds twice, and an epilogue's only once.
#if REAL_BITS == 32 && (defined(X86) || defined(FOR_AARCH64))
enum { HAS_ENDINGS = true };
#else
enum { HAS_ENDINGS = false };
#endif

// The ending from this corner on. It has no result unless it can serve for these columns.
static inline braze_ending ending_from(const braze_ending *whole, int64_t batch, int64_t row, Slice columns) {
    if (!HAS_ENDINGS || !whole || columns.count % LANES != 0)
        return (braze_ending){0};
    return ending_at(*whole, batch, row, columns.start);
}

// Rows lie too far apart for the processor to follow, and the next few will be wanted soon.
INLINE void prefetch_below(const real *row, const int vector, int64_t distance) {
    if (vector * VECTOR_BYTES % CACHE_LINE == 0)
        __builtin_prefetch(row + distance + (ptrdiff_t)vector * LANES);
}

// `sums` has `height` rows that lie `pitch` vectors apart.
INLINE void end_sums(const braze_ending *ending, int64_t row, int64_t column, Vector *sums, const int pitch,
                     const int height, const int width) {
    // Standing in for a missing table keeps the code free of branches.
    static const Vector ones = {EACH_LANE(SAME_IN_LANE, 1)}, zeros = {EACH_LANE(SAME_IN_LANE, -0.0F)};
    const real *scales = ending->scales ? (const real *)ending->scales + column : (const real *)&ones;
    const real *shifts = ending->shifts ? (const real *)ending->shifts + column : (const real *)&zeros;
    int64_t scale_step = ending->scales ? LANES : 0, shift_step = ending->shifts ? LANES : 0;
    __asm__("" : "+r"(scale_step), "+r"(shift_step));
    const int64_t stride = ending->stride, offset = row * stride + column;
    FOR_UNROLLED (int j = 0; j < width; j++) {
        Vector scale = load(scales + j * scale_step), shift = load(shifts + j * shift_step);
        FOR_UNROLLED (int i = 0; i < height; i++)
            sums[i * pitch + j] = multiply_add(sums[i * pitch + j], scale, shift);
    }
    if (ending->addends) {
        const real *addends = (const real *)ending->addends + offset;
        FOR_UNROLLED (int i = 0; i < height; i++, addends += stride)
            FOR_UNROLLED (int j = 0; j < width; j++) {
                sums[i * pitch + j] += load(addends + (ptrdiff_t)j * LANES);
                prefetch_below(addends, j, height * stride);
            }
    }
    const Vector low = splat(ending->low), high = splat(ending->high);
    real *to = (real *)ending->result + offset;
    FOR_UNROLLED (int i = 0; i < height; i++, to += stride)
        FOR_UNROLLED (int j = 0; j < width; j++) {
            store(to + (ptrdiff_t)j * LANES, minimum(high, maximum(low, sums[i * pitch + j])));
            prefetch_below(to, j, height * stride);
        }
}

#endif
