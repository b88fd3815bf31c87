// Dot products of a few rows with many, both contiguous along the sum. Each of the many is read once.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_DOT_H
#define BRAZE_RUNTIME_CPU_VARIANT_DOT_H

#include "runtime/cpu/variant/matrix.h"

#define dot_run OWN_NAME(dot_run)

// The many rows are taken this many at a time.
enum { DOT_GROUP = 4 };

// sums[i * sums_stride + j] is row i of `few` times row j of `many`. Rows of `sums` are written up to a
// multiple of DOT_GROUP.
typedef struct Dot {
    Rows few, many;
    int64_t few_count, many_count, depth;
    real *sums;
    int64_t sums_stride;
    bool accumulate;
} Dot;

void dot_run(const Dot *dot);

#endif
