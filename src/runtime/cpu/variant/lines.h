// A matrix in memory as contiguous lines, of `real` or of something more compact.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_LINES_H
#define BRAZE_RUNTIME_CPU_VARIANT_LINES_H

#include "runtime/cpu/variant/variant.h"

#define lines_expand OWN_NAME(lines_expand)
#define lines_simplified OWN_NAME(lines_simplified)
#define lines_factors OWN_NAME(lines_factors)

enum {
    // The most positions whose factors are asked for at once, and the groups that they can touch.
    MOST_POSITIONS = 256 * LANES,
    MOST_GROUPS = MOST_POSITIONS / 16 + 1,
};

// A braze_element; or int8 with scales, and with zeros as well.
typedef enum Coding {
    CODING_REAL = BRAZE_ELEMENT_REAL,
    CODING_BF16 = BRAZE_ELEMENT_BF16,
    CODING_F16 = BRAZE_ELEMENT_F16,
    CODING_I8 = BRAZE_ELEMENT_I8,
    CODING_SCALED,
    CODING_SHIFTED,
} Coding;

typedef struct Lines {
    const char *data;
    // In bytes.
    int64_t stride;
    Coding coding;
    const braze_scaling *scaling;
} Lines;

// For some neighbouring groups of one line. `scales` may point into `expanded`.
typedef struct Factors {
    const real *scales;
    real zeros[MOST_GROUPS], expanded[MOST_GROUPS];
} Factors;

static inline int64_t coding_bytes(Coding coding) {
    return coding == CODING_REAL ? REAL_BYTES : coding >= CODING_I8 ? 1 : 2;
}

static inline Slice lines_groups(const Lines *lines, Slice positions) {
    int64_t first = positions.start / lines->scaling->group;
    return (Slice){first, divide_up(positions.start + positions.count, lines->scaling->group) - first};
}

// Writes a rectangle as rows of `real`. With scales, `positions` starts at a multiple of LANES.
void lines_expand(const Lines *lines, Slice which, Slice positions, real *to, int64_t stride);
// Symmetric quantization still has a tensor of zeros. This leaves them out if they are all 0 in the
// rectangle.
Lines lines_simplified(Lines lines, Slice which, Slice positions);
void lines_factors(const Lines *lines, int64_t line, Slice groups, Factors *factors);

#endif
