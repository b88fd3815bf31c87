// How a matmul is cut up. A task is a rectangle of the result. For each block of k it steps along the right
// operand, and a step is multiplied piece by piece. The cuts of k follow from the description alone, so every
// element is summed in the same order for any number of threads.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_MATMUL_PLAN_H
#define BRAZE_RUNTIME_CPU_VARIANT_MATMUL_PLAN_H

#include "runtime/cpu/variant/product.h"

#define matmul_plan OWN_NAME(matmul_plan)

enum {
    TASK_ROWS = 1024 / REAL_BYTES,
    // The sum is cut at multiples of this, which are whole vectors on every target.
    TERM_UNIT = 16,
    // With so few rows, packing the right operand costs more than it saves.
    FEW_ROWS = 2 * TILE_ROWS,
    // Likewise with these, if each vector is a whole cache line and the second-level cache holds the block.
    SOME_ROWS = 4 * TILE_ROWS,
};

typedef struct MatmulPlan {
    // Whether the transposed product is computed: the left operand is packed and the right broadcast.
    bool swapped;
    Cut rows, columns, terms;
    int64_t panel, step_columns, piece_columns, piece_depth;
    // Bounds on any task, in whole vectors.
    int64_t most_rows, most_terms;
} MatmulPlan;

MatmulPlan matmul_plan(const braze_matmul *matmul, int threads);

#endif
