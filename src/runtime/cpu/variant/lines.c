#include "runtime/cpu/variant/coding.h"

INLINE Vector scaled(Vector value, const Factors *factors, int64_t group, const Coding coding) {
    if (coding == CODING_SHIFTED)
        value -= factors->zeros[group];
    return coding >= CODING_SCALED ? value * factors->scales[group] : value;
}

INLINE void expand(const Lines *lines, Slice which, Slice positions, real *to, int64_t stride,
                   const Coding coding) {
    const int64_t bytes = coding_bytes(coding);
    const Stretch first = stretch_first(lines, positions, coding);
    const Slice groups = coding >= CODING_SCALED ? lines_groups(lines, positions) : (Slice){0};
    Factors factors;
    for (int64_t line = which.start; line < which.start + which.count; line++, to += stride) {
        const char *from = lines->data + line * lines->stride;
        if (coding >= CODING_SCALED)
            lines_factors(lines, line, groups, &factors);
        Stretch stretch = first;
        do {
            int64_t at = stretch.start;
            UNROLL(2)
            for (; at + LANES <= stretch.end; at += LANES)
                store(to + (at - positions.start),
                      scaled(decode(from + at * bytes, coding), &factors, stretch.group, coding));
            if (at < stretch.end)
                store_first(to + (at - positions.start),
                            scaled(decode_first(from + at * bytes, stretch.end - at, coding), &factors,
                                   stretch.group, coding),
                            stretch.end - at);
        } while (stretch_advance(&stretch, coding));
    }
}

typedef void ExpandFunction(const Lines *lines, Slice which, Slice positions, real *to, int64_t stride);

#define DEFINE_EXPAND(coding)                                                               \
    static void expand_##coding(const Lines *lines, Slice which, Slice positions, real *to, \
                                int64_t stride) {                                           \
        expand(lines, which, positions, to, stride, coding);                                \
    }
EACH_CODING(DEFINE_EXPAND)

#define LIST_EXPAND(coding) [coding] = expand_##coding,
static ExpandFunction *const expand_functions[] = {EACH_CODING(LIST_EXPAND)};

void lines_expand(const Lines *lines, Slice which, Slice positions, real *to, int64_t stride) {
    Lines simplified = lines_simplified(*lines, which, positions);
    for (int64_t done = 0; done < positions.count; done += MOST_POSITIONS)
        // NOLINTNEXTLINE(clang-analyzer-core.CallAndMessage): float64 routines meet no narrow weights.
        expand_functions[simplified.coding](
            &simplified, which,
            (Slice){positions.start + done, smaller(positions.count - done, MOST_POSITIONS)}, to + done,
            stride);
}

static bool all_zero(const int8_t *bytes, int64_t count) {
    uint64_t any = 0, word;
    for (; count >= 8; count -= 8, bytes += 8) {
        __builtin_memcpy(&word, bytes, sizeof word);
        any |= word;
    }
    while (count > 0)
        any |= (uint8_t)bytes[--count];
    return !any;
}

Lines lines_simplified(Lines lines, Slice which, Slice positions) {
    if (lines.coding != CODING_SHIFTED)
        return lines;
    Slice groups = lines_groups(&lines, positions);
    int64_t stride = lines.scaling->zero_stride;
    const int8_t *zeros = lines.scaling->zeros + which.start * stride + groups.start;
    bool adjoining = stride == groups.count;
    for (int64_t line = 0; line < (adjoining ? 1 : which.count); line++)
        if (!all_zero(zeros + line * stride, (adjoining ? which.count : 1) * groups.count))
            return lines;
    lines.coding = CODING_SCALED;
    return lines;
}

void lines_factors(const Lines *lines, int64_t line, Slice groups, Factors *factors) {
    const braze_scaling *scaling = lines->scaling;
    Coding coding = (Coding)scaling->scale_element;
    if (coding == CODING_REAL) {
        factors->scales = (const real *)scaling->scales + line * scaling->scale_stride + groups.start;
    } else {
        Lines scales = {scaling->scales, scaling->scale_stride * coding_bytes(coding), coding, NULL};
        expand_functions[coding](&scales, (Slice){line, 1}, groups, factors->expanded, 0);
        factors->scales = factors->expanded;
    }
    for (int64_t i = 0; lines->coding == CODING_SHIFTED && i < groups.count; i++)
        factors->zeros[i] = scaling->zeros[line * scaling->zero_stride + groups.start + i];
}
