// Weights that are held in fewer bits than `real`, and become vectors of it as they are read.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_CODING_H
#define BRAZE_RUNTIME_CPU_VARIANT_CODING_H

#include "runtime/cpu/variant/lines.h"
#include "runtime/cpu/variant/simd.h"

#if REAL_BITS == 32
#define EACH_CODING(f) \
    f(CODING_REAL) f(CODING_BF16) f(CODING_F16) f(CODING_I8) f(CODING_SCALED) f(CODING_SHIFTED)
#else
#define EACH_CODING(f) f(CODING_REAL)
#endif

// Before any zero or scale.
INLINE Vector decode(const char *from, const Coding coding) {
#if REAL_BITS == 32
    if (coding == CODING_BF16)
        return (Vector)(load_unsigned16(from) << 16);
    if (coding == CODING_F16)
        return load_halves(from);
    if (coding >= CODING_I8)
        return load_signed8(from);
#endif
    (void)coding;
    return load((const real *)from);
}

// Reads `count` elements, fewer than LANES. The other lanes are zero.
INLINE Vector decode_first(const char *from, int64_t count, const Coding coding) {
    if (coding == CODING_REAL)
        return load_first((const real *)from, count);
    char padded[2 * LANES] = {0};
    for (int64_t i = 0; i < count * coding_bytes(coding); i++)
        padded[i] = from[i];
    return decode(padded, coding);
}

// The positions [start, end) of a line that lie in one group, which is number `group` of those being read.
typedef struct Stretch {
    int64_t group, start, end, last_end, length;
} Stretch;

INLINE Stretch stretch_first(const Lines *lines, Slice positions, const Coding coding) {
    int64_t end = positions.start + positions.count,
            length = coding >= CODING_SCALED ? lines->scaling->group : 0;
    return (Stretch){0, positions.start, length ? smaller(end, (positions.start / length + 1) * length) : end,
                     end, length};
}

// False after the last.
INLINE bool stretch_advance(Stretch *stretch, const Coding coding) {
    if (coding < CODING_SCALED || stretch->end == stretch->last_end)
        return false;
    stretch->group++;
    stretch->start = stretch->end;
    stretch->end = smaller(stretch->end + stretch->length, stretch->last_end);
    return true;
}

#endif
