#include "runtime/cpu/variant/coding.h"

INLINE void expand(const Lines *lines, Span which, Span positions, real *to, int64_t stride,
                   const Coding coding) {
    const int64_t bytes = coding_bytes(coding);
    const Stretch first = stretch_first(lines, positions, coding);
    for (int64_t line = which.start; line < which.start + which.count; line++, to += stride) {
        const char *from = lines->data + line * lines->stride;
        Stretch stretch = first;
        do {
            Factors factors = factors_of(lines, line, stretch.group, coding);
            int64_t at = stretch.start;
            UNROLL(2)
            for (; at + LANES <= stretch.end; at += LANES)
                store(to + (at - positions.start), decode(from + at * bytes, factors, coding));
            if (at < stretch.end)
                store_first(to + (at - positions.start),
                            decode_first(from + at * bytes, stretch.end - at, factors, coding),
                            stretch.end - at);
        } while (stretch_advance(&stretch, lines, positions, coding));
    }
}

#define EXPAND_CASE(coding)                                  \
    case coding:                                             \
        expand(lines, which, positions, to, stride, coding); \
        break;

void lines_expand(const Lines *lines, Span which, Span positions, real *to, int64_t stride) {
    switch (lines->coding) {
        EXPAND_CASE(CODING_REAL)
        EACH_COMPACT_CODING(EXPAND_CASE)
    default:
        break;
    }
}
