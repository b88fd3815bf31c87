// Softmax over keys that arrive a block at a time. Each update turns a block of scores into weights
// relative to the highest score so far, and says by how much earlier weights have shrunk.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_SOFTMAX_H
#define BRAZE_RUNTIME_CPU_VARIANT_SOFTMAX_H

#include "runtime/cpu/variant/matrix.h"
#include "runtime/cpu/variant/simd.h"

#define softmax_begin OWN_NAME(softmax_begin)
#define softmax_update_columns OWN_NAME(softmax_update_columns)
#define softmax_update_rows OWN_NAME(softmax_update_rows)
#define mask_hides_all OWN_NAME(mask_hides_all)

#define HIDDEN splat(-(real)__builtin_inf())

enum { BLOCK_QUERIES = 256 / REAL_BYTES };

// For each query. A NaN score leaves `highest` alone and makes `total` NaN.
typedef struct Softmax {
    _Alignas(CACHE_LINE) real highest[BLOCK_QUERIES];
    real total[BLOCK_QUERIES], shrink[BLOCK_QUERIES];
} Softmax;

typedef struct Scores {
    real *data;
    int64_t queries, keys, stride;
    real scale;
    // NULL, or laid out like `data`, or else one element for each key.
    const real *mask;
    bool mask_shared;
    // Query i sees the keys up to i + diagonal.
    int64_t diagonal;
} Scores;

// What to subtract from scores. While all are hidden, subtracting the highest would give NaN.
INLINE Vector score_base(Vector highest) {
    return choose((Bits)(highest == HIDDEN), splat(0), highest);
}

void softmax_begin(Softmax *softmax);
// Scores are [key][query], so that a vector holds one key of many queries and no lanes are ever added up.
void softmax_update_columns(Softmax *softmax, const Scores *scores);
// Scores are [query][key], for queries too few to fill a vector.
void softmax_update_rows(Softmax *softmax, const Scores *scores);

bool mask_hides_all(Rows mask, int64_t rows, int64_t columns);

#endif
