// Dot products of a few rows with many lines, both contiguous along the sum. Each line is read once.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_DOT_H
#define BRAZE_RUNTIME_CPU_VARIANT_DOT_H

#include "runtime/cpu/variant/matrix.h"

#define dot_run OWN_NAME(dot_run)

// The lines are taken this many at a time.
enum { DOT_GROUP = 4 };

// sums[i * sums_stride + j] is row i of `few` times the `terms` of line `which.start + j` of `many`. Rows of
// `sums` are written up to a multiple of DOT_GROUP.
typedef struct Dot {
    Rows few;
    int64_t few_count;
    Lines many;
    Slice which, terms;
    real *sums;
    int64_t sums_stride;
    bool accumulate;
} Dot;

void dot_run(const Dot *dot);

#endif
