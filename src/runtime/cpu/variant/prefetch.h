// Bringing the next block of weights from memory a few lines at a time, while this one is multiplied.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_PREFETCH_H
#define BRAZE_RUNTIME_CPU_VARIANT_PREFETCH_H

#include "runtime/cpu/variant/matrix.h"

// What is left of `runs` stretches of memory, `stride` bytes apart. All zero means nothing.
typedef struct Prefetch {
    const char *run;
    int64_t offset, run_bytes, stride, runs;
    // Bytes for each prefetch_some.
    int64_t pace;
} Prefetch;

static inline Prefetch prefetch_runs(const real *first, int64_t length, int64_t stride, int64_t runs) {
    if (length == stride)
        return (Prefetch){(const char *)first, 0, length * runs * REAL_BYTES, 0, 1, 0};
    // A run that starts inside a line also ends inside one.
    int64_t skew = (int64_t)((uintptr_t)first % CACHE_LINE);
    return (Prefetch){(const char *)first, 0, length * REAL_BYTES + skew, stride * REAL_BYTES, runs, 0};
}

static inline Prefetch prefetch_rectangle(const Matrix *matrix, Span rows, Span columns) {
    if (matrix->fetch || rows.count == 0 || columns.count == 0)
        return (Prefetch){0};
    const real *first =
        matrix->data + rows.start * matrix->row_stride + columns.start * matrix->column_stride;
    if (matrix->column_stride == 1)
        return prefetch_runs(first, columns.count, matrix->row_stride, rows.count);
    if (matrix->row_stride == 1)
        return prefetch_runs(first, rows.count, matrix->column_stride, columns.count);
    return (Prefetch){0};
}

// Paces the rest so that it ends within `calls` calls of prefetch_some.
static inline void prefetch_spread(Prefetch *prefetch, int64_t calls) {
    if (prefetch->runs == 0)
        return;
    int64_t calls_per_run = larger(calls / prefetch->runs, 1);
    prefetch->pace = divide_up(prefetch->run_bytes, calls_per_run * CACHE_LINE) * CACHE_LINE;
}

INLINE void prefetch_some(Prefetch *prefetch) {
    if (prefetch->runs == 0)
        return;
    int64_t offset = prefetch->offset, end = smaller(offset + prefetch->pace, prefetch->run_bytes);
    for (; offset < end; offset += CACHE_LINE)
        __builtin_prefetch(prefetch->run + offset, 0, 2);
    if (offset >= prefetch->run_bytes) {
        offset = 0;
        prefetch->run += prefetch->stride;
        prefetch->runs--;
    }
    prefetch->offset = offset;
}

#endif
