// A matrix in memory as contiguous lines, of `real` or of something more compact.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_LINES_H
#define BRAZE_RUNTIME_CPU_VARIANT_LINES_H

#include "runtime/cpu/variant/variant.h"

#define lines_expand OWN_NAME(lines_expand)

// A braze_element, followed by int8 with scales for each braze_element that it is rounded to.
typedef enum Coding {
    CODING_REAL = BRAZE_ELEMENT_REAL,
    CODING_BF16 = BRAZE_ELEMENT_BF16,
    CODING_F16 = BRAZE_ELEMENT_F16,
    CODING_I8 = BRAZE_ELEMENT_I8,
    CODING_SCALED,
    CODING_SCALED_BF16,
    CODING_SCALED_F16,
} Coding;

typedef struct Lines {
    const char *data;
    // In bytes.
    int64_t stride;
    Coding coding;
    const braze_scaling *scaling;
} Lines;

static inline int64_t coding_bytes(Coding coding) {
    return coding == CODING_REAL ? REAL_BYTES : coding >= CODING_I8 ? 1 : 2;
}

// Writes a rectangle of compact lines as rows of `real`. `positions` starts at a multiple of LANES.
void lines_expand(const Lines *lines, Span which, Span positions, real *to, int64_t stride);

#endif
