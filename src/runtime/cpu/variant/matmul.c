// A task is a rectangle of the result. For each block of k it readies the left operand once and then
// steps along the right one, prefetching a step ahead. The blocks of k follow from the description
// alone, so every element is summed in the same order for any number of threads.
#include "runtime/cpu/variant/matmul.h"

#include "runtime/cpu/variant/ending.h"
#include "runtime/cpu/variant/product.h"

enum {
    BLOCK_DEPTH = 384,
    TASK_ROWS = 1024 / REAL_BYTES,
    // Partial sums that a task keeps in the second-level cache.
    TASK_SUMS = 256 * 1024 / REAL_BYTES,
    STEP_ELEMENTS = 64 * 1024 / REAL_BYTES,
    // A right operand of this size stays in cache.
    SMALL_RIGHT = 128 * 1024 / REAL_BYTES,
    // Whole register tiles and whole vectors.
    SWAPPED_STEP = 48,
    // With so few rows, packing the right operand costs more than it saves.
    FEW_ROWS = 2 * TILE_ROWS,
    // Likewise with these, if each vector is a whole cache line and the second-level cache holds the block.
    SOME_ROWS = 64,
    // Rows that lie a multiple of this apart crowd into too few of that cache's sets.
    CROWDED_STRIDE = 8192 / REAL_BYTES,
    // The cost of moving a vector, in multiply-adds.
    COPY_COST = 2,
    TRANSPOSE_COST = 8,
    // The wait for the start of each row of a scattered operand, however little of it a task reads.
    SCATTERED_TASK_COST = 1024,
};

typedef struct Plan {
    const braze_call *call;
    const braze_matmul *matmul;
    const real *panels;
    // Whether the transposed product is computed: the left operand is packed and the right broadcast.
    bool swapped;
    Cut rows, columns, terms;
    int64_t panel, step_columns;
    // Bounds on any task, in whole vectors.
    int64_t most_rows, most_terms;
    real *left, *right, *sums, *flipped;
} Plan;

typedef struct Step {
    int64_t batch, block;
    Span rows, task_columns, columns, terms;
    // With packed weights, only `right.data` has meaning.
    Matrix left, right;
} Step;

static double lane_waste(int64_t size) {
    // A tile one vector wide has too few sums in flight.
    return (double)round_up(size, LANES) / (double)size * (size <= LANES ? 1.3 : 1);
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

// Rows of a wide [k][n] operand lie far apart, often in the same cache sets: take few, and long pieces.
static bool is_scattered(const braze_matmul *matmul) {
    return !matmul->panel && !operand_gives_columns(&matmul->right) && matmul->n > 256;
}

static int64_t block_depth(const braze_matmul *matmul) {
    // Short blocks would leave a very long sum with too many partial sums to add up.
    if (!is_scattered(matmul) || matmul->k > 16384)
        return BLOCK_DEPTH;
    return matmul->m <= FEW_ROWS ? 32 : matmul->m <= SOME_ROWS ? 128 : 256;
}

static void plan_blocks(Plan *plan) {
    const braze_matmul *matmul = plan->matmul;
    plan->swapped = better_swapped(matmul, plan->call->threads);
    plan->terms = cut_at_most(matmul->k, 16, block_depth(matmul));
    plan->most_terms = round_up(larger(cut_longest(&plan->terms), 1), LANES);
    int64_t column_unit = SWAPPED_STEP;
    if (plan->swapped) {
        plan->step_columns = SWAPPED_STEP;
        plan->rows = cut_at_most(matmul->m, LANES, TASK_ROWS);
    } else {
        column_unit = plan->panel = matmul->panel ? matmul->panel : panel_width(matmul->n);
        plan->rows = cut_at_most(matmul->m, TILE_ROWS, TASK_ROWS);
        int64_t width = smaller(STEP_ELEMENTS / larger(plan->most_terms, 32), matmul->n);
        plan->step_columns = round_up(width, plan->panel);
    }
    int64_t widest = plan->terms.parts > 1 ? TASK_SUMS / cut_longest(&plan->rows) : matmul->n;
    plan->columns = cut_at_most(matmul->n, column_unit, widest);
    double row_cost = plan->swapped ? 2 * TRANSPOSE_COST : TRANSPOSE_COST;
    if (is_scattered(matmul))
        row_cost += SCATTERED_TASK_COST / (double)cut_longest(&plan->rows);
    cut_for_threads(&plan->rows, &plan->columns, matmul->batch, plan->call->threads, row_cost,
                    2 * TRANSPOSE_COST);
    plan->most_rows = round_up(cut_longest(&plan->rows), LANES);
    if (plan->swapped)
        plan->panel = panel_width(plan->most_rows);
}

static bool plan_scratch(Plan *plan) {
    int64_t step_sums = plan->most_rows * plan->step_columns;
    int64_t steps = plan->terms.parts > 1 ? divide_up(cut_longest(&plan->columns), plan->step_columns) : 1;
    int64_t left_rows = plan->swapped ? round_up(plan->most_rows, plan->panel) : plan->most_rows;
    const int64_t sizes[] = {left_rows * plan->most_terms,
                             plan->matmul->panel ? 0 : plan->step_columns * plan->most_terms,
                             steps * step_sums, plan->swapped ? step_sums : 0};
    return scratch_split(plan->call, 4, sizes,
                         (real * *const[]){&plan->left, &plan->right, &plan->sums, &plan->flipped});
}

static void step_at(const Plan *plan, Step *step, int64_t column) {
    int64_t end = step->task_columns.start + step->task_columns.count;
    step->columns = (Span){column, smaller(end - column, plan->step_columns)};
}

static bool first_step(const Plan *plan, Tasks *tasks, Step *step) {
    int64_t task;
    if (!tasks_claim(tasks, &task))
        return false;
    step->task_columns = cut_part(&plan->columns, take_digit(&task, plan->columns.parts));
    step->rows = cut_part(&plan->rows, take_digit(&task, plan->rows.parts));
    if (step->batch != task) {
        step->batch = task;
        step->left = matrix_open(plan->call, &plan->matmul->left, task);
        step->right = plan->panels ? (Matrix){.data = plan->panels}
                                   : matrix_open(plan->call, &plan->matmul->right, task);
    }
    step->block = 0;
    step->terms = cut_part(&plan->terms, 0);
    step_at(plan, step, step->task_columns.start);
    return true;
}

static bool next_step(const Plan *plan, Tasks *tasks, Step *step) {
    int64_t column = step->columns.start + step->columns.count;
    if (column == step->task_columns.start + step->task_columns.count) {
        if (++step->block == plan->terms.parts)
            return first_step(plan, tasks, step);
        step->terms = cut_part(&plan->terms, step->block);
        column = step->task_columns.start;
    }
    step_at(plan, step, column);
    return true;
}

static const real *packed_weights(const Plan *plan, const Step *step) {
    return step->right.data + step->columns.start * plan->matmul->k + step->terms.start * plan->panel;
}

// Nothing, unless the step is the first of its block.
static Prefetch prefetch_new_left(const Step *step) {
    return step->columns.start == step->task_columns.start
               ? prefetch_rectangle(&step->left, step->rows, step->terms)
               : (Prefetch){0};
}

static bool is_left_copied(const Plan *plan, const Step *step) {
    return plan->swapped || !matrix_has_rows(&step->left);
}

// A right operand that stays in cache leaves the turn to a left one that is read in place.
static Prefetch prefetch_step(const Plan *plan, const Step *step, const Step *next) {
    const braze_matmul *matmul = plan->matmul;
    if (matmul->k == 0)
        return (Prefetch){0};
    bool seen = next->rows.start > 0 || (next->batch != step->batch && next->right.data == step->right.data);
    if (seen && matmul->k * matmul->n <= SMALL_RIGHT)
        return is_left_copied(plan, next) ? (Prefetch){0} : prefetch_new_left(next);
    if (!matmul->panel)
        return prefetch_rectangle(&next->right, next->terms, next->columns);
    return prefetch_runs(packed_weights(plan, next), next->terms.count * plan->panel, matmul->k * plan->panel,
                         divide_up(next->columns.count, plan->panel));
}

static void pack_panels(const Plan *plan, const Matrix *matrix, Span terms, Span columns, real *to) {
    for (int64_t done = 0; done < columns.count; done += plan->panel) {
        Span panel = {columns.start + done, smaller(columns.count - done, plan->panel)};
        matrix_pack(matrix, terms, panel, to + done * terms.count, plan->panel);
    }
}

static void ready_left(const Plan *plan, const Step *step, const real **rows) {
    if (plan->swapped) {
        Matrix transposed = matrix_transposed(step->left);
        pack_panels(plan, &transposed, step->terms, step->rows, plan->left);
    } else {
        point_at_rows(rows, matrix_rows(&step->left, step->rows, step->terms, plan->left, plan->most_terms),
                      step->rows.count);
    }
}

static bool reads_right_in_place(const Step *step) {
    const Matrix *right = &step->right;
    if (!matrix_has_rows(right) || step->columns.count % LANES != 0)
        return false;
    bool is_cheap = VECTOR_BYTES == CACHE_LINE && right->row_stride % CROWDED_STRIDE != 0;
    return right->row_stride <= TILE_COLUMNS || step->rows.count <= (is_cheap ? SOME_ROWS : FEW_ROWS);
}

static void ready_right(const Plan *plan, const Step *step, const real **rows, Product *product) {
    const Matrix *right = &step->right;
    product->panel_step = plan->panel * step->terms.count;
    product->vector_step = plan->panel;
    if (plan->swapped) {
        Matrix transposed = matrix_transposed(*right);
        point_at_rows(rows,
                      matrix_rows(&transposed, step->columns, step->terms, plan->right, plan->most_terms),
                      step->columns.count);
        product->panels = plan->left;
    } else if (step->terms.count == 0) {
        product->panels = plan->left;
    } else if (plan->matmul->panel) {
        product->panels = packed_weights(plan, step);
        product->panel_step = plan->panel * plan->matmul->k;
    } else if (reads_right_in_place(step)) {
        product->panels = right->data + step->terms.start * right->row_stride + step->columns.start;
        product->panel_step = plan->panel;
        product->vector_step = right->row_stride;
    } else {
        pack_panels(plan, right, step->terms, step->columns, plan->right);
        product->panels = plan->right;
    }
}

typedef struct Receiver {
    const Plan *plan;
    const Step *step;
} Receiver;

static void finish_rows(const void *receiver, Span rows, real *sums) {
    const Plan *plan = ((const Receiver *)receiver)->plan;
    const Step *step = ((const Receiver *)receiver)->step;
    plan->matmul->finish(plan->call,
                         &(braze_tile){step->batch, step->rows.start + rows.start, rows.count,
                                       step->columns.start, step->columns.count, sums, plan->step_columns});
}

// A block's first step meets the left operand cold, unless it has just been copied.
static Prefetch prefetch_left(const Plan *plan, const Step *step) {
    if (is_left_copied(plan, step) || step->rows.count <= TILE_ROWS)
        return (Prefetch){0};
    Span later = {step->rows.start + TILE_ROWS, step->rows.count - TILE_ROWS};
    return prefetch_rectangle(&step->left, later, step->terms);
}

// `next` is NULL for the thread's last step.
static void run_step(const Plan *plan, const Step *step, const Step *next, const real **rows) {
    int64_t done = step->columns.start - step->task_columns.start;
    bool is_last = step->block + 1 == plan->terms.parts;
    Receiver receiver = {plan, step};
    Product product = {
        .row_count = plan->swapped ? step->columns.count : step->rows.count,
        .column_count = plan->swapped ? step->rows.count : step->columns.count,
        .depth = step->terms.count,
        .rows = rows,
        .scalar_step = 1,
        .panel = plan->panel,
        .sums = plan->sums + (plan->terms.parts > 1 ? done * plan->most_rows : 0),
        .sums_stride = plan->swapped ? plan->most_rows : plan->step_columns,
        .accumulate = step->block > 0,
        .prefetch = next ? prefetch_step(plan, step, next) : (Prefetch){0},
        .receiver = &receiver,
    };
    if (is_last && !plan->swapped) {
        product.ending = ending_from(plan->matmul->ending, step->batch, step->rows.start, step->columns);
        product.deliver = product.ending.result ? NULL : finish_rows;
    }
    if (done == 0) {
        ready_left(plan, step, rows);
        product.rows_prefetch = prefetch_left(plan, step);
    }
    // A left operand that has to be copied is asked for during the step before.
    if (next && is_left_copied(plan, next))
        product.rows_prefetch = prefetch_new_left(next);
    ready_right(plan, step, rows, &product);
    product_run(&product);
    if (is_last && plan->swapped) {
        copy_transposed((Rows){product.sums, plan->most_rows}, step->columns.count,
                        round_up(step->rows.count, LANES), plan->flipped, plan->step_columns);
        finish_rows(&receiver, (Span){0, step->rows.count}, plan->flipped);
    }
}

void matmul_blocked(const braze_call *call, const braze_matmul *matmul, const real *panels) {
    Plan plan = {.call = call, .matmul = matmul, .panels = panels};
    plan_blocks(&plan);
    Tasks tasks = tasks_begin(call, matmul->batch * plan.rows.parts * plan.columns.parts);
    Step next = {.batch = -1};
    const real *rows[TASK_ROWS];
    for (bool more = first_step(&plan, &tasks, &next) && plan_scratch(&plan); more;) {
        Step step = next;
        more = next_step(&plan, &tasks, &next);
        run_step(&plan, &step, more ? &next : NULL, rows);
    }
}

void OWN_NAME(matmul_run)(const braze_call *call, const braze_matmul *matmul) {
    if (matmul->batch > 0 && matmul->m > 0 && matmul->n > 0 && !matmul_thin(call, matmul))
        matmul_blocked(call, matmul, NULL);
}
