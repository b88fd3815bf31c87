// Bringing the next block of weights from memory a few lines at a time, while this one is multiplied.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_PREFETCH_H
#define BRAZE_RUNTIME_CPU_VARIANT_PREFETCH_H

#include "runtime/cpu/variant/matrix.h"

// The block ends up in the second-level cache either way, but Zen cores do better when asked for the first.
enum { PREFETCH_LOCALITY = THIS_TARGET == TARGET_AARCH64 ? 2 : 3 };

// What is left of `runs` stretches of memory, `stride` bytes apart. All zero means nothing.
typedef struct Prefetch {
    const char *next, *run_end;
    int64_t run_bytes, stride, runs;
    // Bytes for each prefetch_some.
    int64_t pace;
} Prefetch;

static inline Prefetch prefetch_bytes(const char *first, int64_t length, int64_t stride, int64_t runs) {
    if (length == stride) {
        length *= runs;
        runs = 1;
    }
    // A run that starts inside a line touches one more.
    int64_t bytes = length + (int64_t)((uintptr_t)first % CACHE_LINE);
    return (Prefetch){first, first + bytes, bytes, stride, runs, 0};
}

static inline Prefetch prefetch_runs(const real *first, int64_t length, int64_t stride, int64_t runs) {
    return prefetch_bytes((const char *)first, length * REAL_BYTES, stride * REAL_BYTES, runs);
}

static inline Prefetch prefetch_lines(const Lines *lines, Slice which, Slice positions) {
    int64_t bytes = coding_bytes(lines->coding);
    return prefetch_bytes(lines->data + which.start * lines->stride + positions.start * bytes,
                          positions.count * bytes, lines->stride, which.count);
}

static inline Prefetch prefetch_rectangle(const Matrix *matrix, Slice rows, Slice columns) {
    if (matrix->fetch || rows.count == 0 || columns.count == 0)
        return (Prefetch){0};
    if (matrix->compact.data)
        return matrix->fetch_transposed ? prefetch_lines(&matrix->compact, columns, rows)
                                        : prefetch_lines(&matrix->compact, rows, columns);
    const real *first =
        matrix->data + rows.start * matrix->row_stride + columns.start * matrix->column_stride;
    if (matrix->column_stride == 1)
        return prefetch_runs(first, columns.count, matrix->row_stride, rows.count);
    if (matrix->row_stride == 1)
        return prefetch_runs(first, rows.count, matrix->column_stride, columns.count);
    return (Prefetch){0};
}

// Piece number `index` of each run of an unused prefetch.
static inline Prefetch prefetch_share(const Prefetch *whole, int64_t index, int64_t pieces) {
    int64_t bytes = divide_up(whole->run_bytes, pieces * CACHE_LINE) * CACHE_LINE, done = index * bytes;
    if (done >= whole->run_bytes)
        return (Prefetch){0};
    return (Prefetch){whole->next + done, whole->next + done + bytes, bytes, whole->stride, whole->runs, 0};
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
    const char *line = prefetch->next;
    prefetch->next += prefetch->pace;
    do {
        __builtin_prefetch(line, 0, PREFETCH_LOCALITY);
        line += CACHE_LINE;
    } while (line < prefetch->next);
    if (prefetch->next >= prefetch->run_end) {
        prefetch->run_end += prefetch->stride;
        prefetch->next = prefetch->run_end - prefetch->run_bytes;
        prefetch->runs--;
    }
}

#endif
