// Weights that are held in fewer bits than `real`, and become vectors of it as they are read.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_CODING_H
#define BRAZE_RUNTIME_CPU_VARIANT_CODING_H

#include "runtime/cpu/variant/lines.h"
#include "runtime/cpu/variant/simd.h"

#if REAL_BITS == 32
#define EACH_COMPACT_CODING(f) \
    f(CODING_BF16) f(CODING_F16) f(CODING_I8) f(CODING_SCALED) f(CODING_SCALED_BF16) f(CODING_SCALED_F16)
#else
#define EACH_COMPACT_CODING(f)
#endif

// What the elements of one group share.
typedef struct Factors {
    Vector scale, zero;
} Factors;

#if REAL_BITS == 32

// To nearest, ties to even. A NaN must not have its low bits set.
INLINE Vector round_to_bfloat16(Vector x) {
    return (Vector)(((Bits)x + 0x7fff + ((Bits)x >> 16 & 1)) & 0xffff0000);
}

// Adding a power of two pushes out the bits that a half lacks. Scaling up then overflows where it would.
INLINE Vector round_to_half(Vector x) {
    Vector magnitude = (Vector)((Bits)x & 0x7fffffff), power = (Vector)((Bits)x & 0x7f800000);
    Vector pusher = -maximum(-maximum(power, splat(0x1p-14F)), splat(-0x1p16F)) * 0x1p13F;
    Vector rounded = (magnitude + pusher - pusher) * 0x1p112F * 0x1p-112F;
    return (Vector)((Bits)rounded | ((Bits)x & 0x80000000));
}

INLINE Vector decode(const char *from, Factors factors, const Coding coding) {
    if (coding == CODING_REAL)
        return load((const real *)from);
    if (coding == CODING_BF16)
        return (Vector)(load_unsigned16(from) << 16);
    if (coding == CODING_F16)
        return load_halves(from);
    if (coding == CODING_I8)
        return load_signed8(from);
    Vector value = (load_signed8(from) - factors.zero) * factors.scale;
    return coding == CODING_SCALED_BF16  ? round_to_bfloat16(value)
           : coding == CODING_SCALED_F16 ? round_to_half(value)
                                         : value;
}

INLINE Factors factors_of(const Lines *lines, int64_t line, int64_t group, const Coding coding) {
    if (coding < CODING_SCALED)
        return (Factors){0};
    const braze_scaling *scaling = lines->scaling;
    int64_t at = line * scaling->scale_stride + group;
    Factors factors = {.zero = scaling->zeros
                                   ? splat_integer(scaling->zeros[line * scaling->zero_stride + group])
                                   : splat(0)};
    if (scaling->scale_element == BRAZE_ELEMENT_REAL) {
        factors.scale = splat(((const real *)scaling->scales)[at]);
        if (coding == CODING_SCALED_BF16)
            factors.scale =
                choose((Bits)(factors.scale != factors.scale), splat(__builtin_nanf("")), factors.scale);
    } else {
        uint16_t bits = ((const uint16_t *)scaling->scales)[at];
        factors.scale = scaling->scale_element == BRAZE_ELEMENT_BF16
                            ? (Vector)((Bits){EACH_LANE(SAME_IN_LANE, bits)} << 16)
                            : load_halves(&(Unsigned16){EACH_LANE(SAME_IN_LANE, bits)});
    }
    return factors;
}

#else

INLINE Vector decode(const char *from, Factors factors, const Coding coding) {
    (void)factors, (void)coding;
    return load((const real *)from);
}

INLINE Factors factors_of(const Lines *lines, int64_t line, int64_t group, const Coding coding) {
    (void)lines, (void)line, (void)group, (void)coding;
    return (Factors){0};
}

#endif

// Reads `count` elements, fewer than LANES. The other lanes are zero.
INLINE Vector decode_first(const char *from, int64_t count, Factors factors, const Coding coding) {
    if (coding == CODING_REAL)
        return load_first((const real *)from, count);
    char padded[2 * LANES] = {0};
    for (int64_t i = 0; i < count * coding_bytes(coding); i++)
        padded[i] = from[i];
    return choose(first_lanes(count), decode(padded, factors, coding), splat(0));
}

// The positions [start, end) of a line that lie in one group.
typedef struct Stretch {
    int64_t group, start, end;
} Stretch;

INLINE Stretch stretch_first(const Lines *lines, Span positions, const Coding coding) {
    Stretch stretch = {0, positions.start, positions.start + positions.count};
    if (coding >= CODING_SCALED) {
        stretch.group = positions.start / lines->scaling->group;
        stretch.end = smaller(stretch.end, (stretch.group + 1) * lines->scaling->group);
    }
    return stretch;
}

// False after the last.
INLINE bool stretch_advance(Stretch *stretch, const Lines *lines, Span positions, const Coding coding) {
    int64_t end = positions.start + positions.count;
    if (coding < CODING_SCALED || stretch->end == end)
        return false;
    *stretch =
        (Stretch){stretch->group + 1, stretch->end, smaller(stretch->end + lines->scaling->group, end)};
    return true;
}

#endif
