#include "runtime/cpu/variant/matmul_plan.h"

#include "package/chains.h"

enum {
    BLOCK_DEPTH = 384,
    // Partial sums that a task keeps in the second-level cache.
    TASK_SUMS = 256 * 1024 / REAL_BYTES,
    // Short blocks would leave a longer sum with too many partial sums to add up.
    LONGEST_SUM_IN_SHORT_BLOCKS = 16384,
    // A step's part of the right operand. A shallower one than LEAST_STEP_DEPTH gets no wider for it.
    STEP_ELEMENTS = 64 * 1024 / REAL_BYTES,
    LEAST_STEP_DEPTH = 32,
    // Whole register tiles and whole vectors.
    SWAPPED_STEP = 48,
    MOST_UNSCATTERED_COLUMNS = 256,
    SCATTERED_PIECE = 256 / REAL_BYTES,
    // The processor's own prefetching gets ahead only in long runs, so a step is as wide as its task.
    SCATTERED_STEP = 4096 / REAL_BYTES,
    // The cost of moving a vector, in multiply-adds.
    COPY_COST = 2,
    TRANSPOSE_COST = 8,
    // The wait for the start of each row of a scattered operand, however little of it a task reads.
    SCATTERED_TASK_COST = 1024,
};

// The depths of a block and of a piece, for products of up to so many rows.
typedef struct Depths {
    int64_t rows, block, piece;
} Depths;

static double lane_waste(int64_t size) {
    // A tile one vector wide has too few sums in flight.
    return (double)round_up(size, LANES) / (double)size * (size <= LANES ? 1.6 : 1);
}

// Weights stored [n][k] can be broadcast where they lie, at the price of transposing the activations and
// the result.
static bool better_swapped(const braze_matmul *matmul, int threads) {
    if (matmul->panel || matmul->k == 0)
        return false;
    int64_t sharing = divide_up(threads, matmul->batch * divide_up(matmul->m, TASK_ROWS));
    double rows = (double)smaller(matmul->m, TASK_ROWS);
    double columns =
        (double)smaller(divide_up(matmul->n, sharing), TASK_SUMS / smaller(matmul->m, TASK_ROWS));
    bool left_rows = operand_gives_rows(&matmul->left), right_columns = operand_gives_columns(&matmul->right);
    double plain = lane_waste(matmul->n) + (left_rows ? 0 : TRANSPOSE_COST) / columns +
                   (right_columns ? TRANSPOSE_COST : COPY_COST) / rows;
    double swapped = lane_waste(matmul->m) + (left_rows ? TRANSPOSE_COST : COPY_COST) / columns +
                     (right_columns ? 0 : TRANSPOSE_COST) / rows + TRANSPOSE_COST / (double)matmul->k;
    return swapped < plain;
}

// Too large for a chain, whose bands have as many rows as suits the threads.
static bool is_large_and_live(const braze_matmul *matmul) {
    return !matmul->panel && matmul->k * matmul->n * REAL_BYTES > MOST_CHAIN_WEIGHT_BYTES;
}

// Rows of a wide [k][n] operand lie far apart, often in the same cache sets: take few, and long pieces.
static bool is_scattered(const braze_matmul *matmul) {
    return is_large_and_live(matmul) && !operand_gives_columns(&matmul->right) &&
           matmul->n > MOST_UNSCATTERED_COLUMNS;
}

// While live weights come from memory, few of the first-level cache's misses are left for anything else. So a
// piece is as deep as lets the operand that is read by vectors stay there.
static Depths depths_for(const braze_matmul *matmul) {
    static const Depths usual = {INT64_MAX, BLOCK_DEPTH, BLOCK_DEPTH};
    static const Depths scattered[] = {
        {FEW_ROWS, 32, 32}, {SOME_ROWS, 128, 128}, {64, 96, 96}, {INT64_MAX, 128, 128}};
    static const Depths by_columns[] = {
        {24, 768, 96}, {32, 768, 192}, {48, 768, 128}, {64, 768, 384}, {INT64_MAX, BLOCK_DEPTH, BLOCK_DEPTH}};
    if (!is_large_and_live(matmul) || matmul->k > LONGEST_SUM_IN_SHORT_BLOCKS)
        return usual;
    const Depths *depths = is_scattered(matmul)                    ? scattered
                           : operand_gives_columns(&matmul->right) ? by_columns
                                                                   : &usual;
    while (depths->rows < matmul->m)
        depths++;
    return *depths;
}

MatmulPlan matmul_plan(const braze_matmul *matmul, int threads) {
    Depths depths = depths_for(matmul);
    MatmulPlan plan = {.swapped = better_swapped(matmul, threads),
                       .terms = cut_at_most(matmul->k, TERM_UNIT, depths.block),
                       .piece_depth = depths.piece};
    plan.most_terms = round_up(larger(cut_longest(&plan.terms), 1), LANES);
    plan.rows = cut_at_most(matmul->m, plan.swapped ? LANES : TILE_ROWS, TASK_ROWS);

    int64_t unit = plan.swapped ? SWAPPED_STEP : matmul->panel ? matmul->panel : panel_width(matmul->n);
    int64_t widest = plan.terms.parts > 1 ? TASK_SUMS / cut_longest(&plan.rows) : matmul->n;
    if (plan.swapped) {
        plan.piece_columns = plan.step_columns = SWAPPED_STEP;
    } else if (is_scattered(matmul) && matmul->m > SOME_ROWS && depths.block < BLOCK_DEPTH) {
        plan.piece_columns = round_up(SCATTERED_PIECE, unit);
        plan.step_columns = widest = smaller(widest, SCATTERED_STEP);
    } else {
        int64_t width = smaller(STEP_ELEMENTS / larger(plan.most_terms, LEAST_STEP_DEPTH), matmul->n);
        plan.piece_columns = plan.step_columns = round_up(width, unit);
    }
    plan.columns = cut_at_most(matmul->n, unit, widest);

    double row_cost = plan.swapped ? 2 * TRANSPOSE_COST : TRANSPOSE_COST;
    if (is_scattered(matmul))
        row_cost += SCATTERED_TASK_COST / (double)cut_longest(&plan.rows);
    cut_for_threads(&plan.rows, &plan.columns, matmul->batch, threads, row_cost, 2 * TRANSPOSE_COST);
    plan.most_rows = round_up(cut_longest(&plan.rows), LANES);
    plan.panel = plan.swapped ? panel_width(plan.most_rows) : unit;
    return plan;
}
