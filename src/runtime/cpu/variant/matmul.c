// Runs the tasks of a MatmulPlan. For each block of k a task readies the left operand once, and each step
// prefetches the next one's part of the right operand.
#include "runtime/cpu/variant/matmul.h"

#include "runtime/cpu/variant/ending.h"
#include "runtime/cpu/variant/matmul_plan.h"

enum {
    // A right operand of this size stays in cache.
    SMALL_RIGHT = 128 * 1024 / REAL_BYTES,
    // Rows that lie a multiple of this apart crowd into too few of the second-level cache's sets.
    CROWDED_STRIDE = 8192 / REAL_BYTES,
};

typedef struct Job {
    const braze_call *call;
    const braze_matmul *matmul;
    const real *panels;
    MatmulPlan plan;
    real *left, *right, *sums, *flipped;
} Job;

typedef struct Step {
    int64_t batch, block;
    Slice rows, task_columns, columns, terms;
    // With packed weights, only `right.data` has meaning.
    Matrix left, right;
} Step;

static bool take_scratch(Job *job) {
    const MatmulPlan *plan = &job->plan;
    int64_t left_rows = plan->swapped ? round_up(plan->most_rows, plan->panel) : plan->most_rows;
    int64_t kept_columns = plan->terms.parts > 1 ? round_up(cut_longest(&plan->columns), plan->piece_columns)
                                                 : plan->piece_columns;
    const Piece scratch[] = {
        PIECE(job->left, left_rows * plan->most_terms),
        PIECE(job->right, job->matmul->panel ? 0 : plan->piece_columns * plan->most_terms),
        PIECE(job->sums, kept_columns * plan->most_rows),
        PIECE(job->flipped, plan->swapped ? plan->piece_columns * plan->most_rows : 0)};
    return scratch_divide(job->call, scratch, COUNT_OF(scratch));
}

static void step_at(const Job *job, Step *step, int64_t column) {
    int64_t end = step->task_columns.start + step->task_columns.count;
    step->columns = (Slice){column, smaller(end - column, job->plan.step_columns)};
}

static bool first_step(const Job *job, Tasks *tasks, Step *step) {
    int64_t task;
    if (!tasks_claim(tasks, &task))
        return false;
    step->task_columns = cut_part(&job->plan.columns, take_digit(&task, job->plan.columns.parts));
    step->rows = cut_part(&job->plan.rows, take_digit(&task, job->plan.rows.parts));
    if (step->batch != task) {
        step->batch = task;
        step->left = matrix_open(job->call, &job->matmul->left, task);
        step->right =
            job->panels ? (Matrix){.data = job->panels} : matrix_open(job->call, &job->matmul->right, task);
    }
    step->block = 0;
    step->terms = cut_part(&job->plan.terms, 0);
    step_at(job, step, step->task_columns.start);
    return true;
}

static bool next_step(const Job *job, Tasks *tasks, Step *step) {
    int64_t column = step->columns.start + step->columns.count;
    if (column == step->task_columns.start + step->task_columns.count) {
        if (++step->block == job->plan.terms.parts)
            return first_step(job, tasks, step);
        step->terms = cut_part(&job->plan.terms, step->block);
        column = step->task_columns.start;
    }
    step_at(job, step, column);
    return true;
}

static const real *packed_weights(const Job *job, const Step *step) {
    return step->right.data + step->columns.start * job->matmul->k + step->terms.start * job->plan.panel;
}

static bool begins_block(const Step *step) {
    return step->columns.start == step->task_columns.start;
}

static Prefetch prefetch_new_left(const Step *step) {
    return begins_block(step) ? prefetch_rectangle(&step->left, step->rows, step->terms) : (Prefetch){0};
}

static bool is_left_copied(const Job *job, const Step *step) {
    return job->plan.swapped || !matrix_has_rows(&step->left);
}

// A right operand that stays in cache leaves the turn to a left one that is read in place.
static Prefetch prefetch_step(const Job *job, const Step *step, const Step *next) {
    const braze_matmul *matmul = job->matmul;
    if (matmul->k == 0)
        return (Prefetch){0};
    bool seen = next->rows.start > 0 || (next->batch != step->batch && next->right.data == step->right.data);
    if (seen && matmul->k * matmul->n <= SMALL_RIGHT)
        return is_left_copied(job, next) ? (Prefetch){0} : prefetch_new_left(next);
    if (!matmul->panel)
        return prefetch_rectangle(&next->right, next->terms, next->columns);
    return prefetch_runs(packed_weights(job, next), next->terms.count * job->plan.panel,
                         matmul->k * job->plan.panel, divide_up(next->columns.count, job->plan.panel));
}

static Prefetch prefetch_early(const Job *job, const Step *step, const Step *next, bool is_first) {
    // Nothing has prefetched for the thread's first step.
    if (is_first && !job->matmul->panel && job->matmul->k * job->matmul->n > SMALL_RIGHT)
        return prefetch_rectangle(&step->right, step->terms, step->columns);
    // A left operand that has to be copied is asked for during the step before.
    if (next && is_left_copied(job, next))
        return prefetch_new_left(next);
    // One that is read in place is cold in a block's first step.
    if (!begins_block(step) || is_left_copied(job, step) || step->rows.count <= TILE_ROWS)
        return (Prefetch){0};
    Slice later = {step->rows.start + TILE_ROWS, step->rows.count - TILE_ROWS};
    return prefetch_rectangle(&step->left, later, step->terms);
}

static void pack_panels(const Job *job, const Matrix *matrix, Slice terms, Slice columns, real *to) {
    for (int64_t done = 0; done < columns.count; done += job->plan.panel) {
        Slice panel = {columns.start + done, smaller(columns.count - done, job->plan.panel)};
        matrix_pack(matrix, terms, panel, to + done * terms.count, job->plan.panel);
    }
}

static void ready_left(const Job *job, const Step *step, const real **rows) {
    if (job->plan.swapped) {
        Matrix transposed = matrix_transposed(step->left);
        pack_panels(job, &transposed, step->terms, step->rows, job->left);
    } else {
        point_at_rows(rows,
                      matrix_rows(&step->left, step->rows, step->terms, job->left, job->plan.most_terms),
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

static void set_panels(Product *product, const real *panels, int64_t panel_step, int64_t vector_step) {
    product->panels = panels;
    product->panel_step = panel_step;
    product->vector_step = vector_step;
}

// Gives a product that is not swapped its panels.
static void ready_right(const Job *job, const Step *piece, Product *product) {
    const Matrix *right = &piece->right;
    const int64_t panel = job->plan.panel;
    product->unpacked = (Rows){0};
    if (piece->terms.count == 0) {
        set_panels(product, job->left, 0, 0);
    } else if (job->matmul->panel) {
        set_panels(product, packed_weights(job, piece), panel * job->matmul->k, panel);
    } else if (reads_right_in_place(piece)) {
        set_panels(product, right->data + piece->terms.start * right->row_stride + piece->columns.start,
                   panel, right->row_stride);
    } else {
        set_panels(product, job->right, panel * piece->terms.count, panel);
        if (matrix_has_rows(right) && product_can_pack(product))
            product->unpacked = matrix_rows(right, piece->terms, piece->columns, NULL, 0);
        else
            pack_panels(job, right, piece->terms, piece->columns, job->right);
    }
}

typedef struct Receiver {
    const Job *job;
    const Step *step;
} Receiver;

static void finish_rows(const void *receiver, Slice rows, real *sums) {
    const Job *job = ((const Receiver *)receiver)->job;
    const Step *step = ((const Receiver *)receiver)->step;
    job->matmul->finish(job->call, &(braze_tile){step->batch, step->rows.start + rows.start, rows.count,
                                                 step->columns.start, step->columns.count, sums,
                                                 job->plan.piece_columns});
}

static bool ends_sum(const Job *job, const Step *piece) {
    return piece->terms.start + piece->terms.count == job->matmul->k;
}

// In these two `piece` is the step, cut down to some of its columns and terms. The left operand is ready for
// all of the step's terms.
static void run_plain_piece(const Job *job, const Step *step, const Step *piece, Product *product) {
    bool ends = ends_sum(job, piece);
    product->row_count = piece->rows.count;
    product->column_count = piece->columns.count;
    product->segments = &(Segment){.scalars = piece->terms.start - step->terms.start};
    product->ending =
        ending_from(ends ? job->matmul->ending : NULL, piece->batch, piece->rows.start, piece->columns);
    product->deliver = ends && !product->ending.result ? finish_rows : NULL;
    product->receiver = &(Receiver){job, piece};
    ready_right(job, piece, product);
    product_run(product);
}

static void run_swapped_piece(const Job *job, const Step *step, const Step *piece, const real **rows,
                              Product *product) {
    const MatmulPlan *plan = &job->plan;
    Matrix right = matrix_transposed(piece->right);
    point_at_rows(rows, matrix_rows(&right, piece->columns, piece->terms, job->right, plan->most_terms),
                  piece->columns.count);
    product->row_count = piece->columns.count;
    product->column_count = piece->rows.count;
    product->segments = &(Segment){.vectors = (piece->terms.start - step->terms.start) * plan->panel};
    set_panels(product, job->left, plan->panel * step->terms.count, plan->panel);
    product_run(product);
    if (!ends_sum(job, piece))
        return;
    copy_transposed((Rows){product->sums, plan->most_rows}, piece->columns.count,
                    round_up(piece->rows.count, LANES), job->flipped, plan->piece_columns);
    finish_rows(&(Receiver){job, piece}, (Slice){0, piece->rows.count}, job->flipped);
}

// `next` is NULL for the thread's last step.
static void run_step(const Job *job, const Step *step, const Step *next, bool is_first, const real **rows) {
    const MatmulPlan *plan = &job->plan;
    Cut terms = cut_at_most(step->terms.count, TERM_UNIT, plan->piece_depth);
    Product product = {
        .rows = rows,
        .scalar_step = 1,
        .panel = plan->panel,
        .segment_count = 1,
        .sums_stride = plan->swapped ? plan->most_rows : plan->piece_columns,
        .prefetch = next ? prefetch_step(job, step, next) : (Prefetch){0},
        .early_prefetch = prefetch_early(job, step, next, is_first),
        .later_products = divide_up(step->columns.count, plan->piece_columns) * terms.parts - 1,
    };
    if (begins_block(step))
        ready_left(job, step, rows);
    Step piece = *step;
    for (int64_t done = 0; done < step->columns.count; done += plan->piece_columns) {
        piece.columns =
            (Slice){step->columns.start + done, smaller(step->columns.count - done, plan->piece_columns)};
        // Between blocks a task keeps the sums of all its columns.
        int64_t kept_columns = plan->terms.parts > 1 ? piece.columns.start - step->task_columns.start : 0;
        product.sums = job->sums + kept_columns * plan->most_rows;
        for (int64_t part = 0; part < terms.parts; part++) {
            piece.terms = cut_part(&terms, part);
            piece.terms.start += step->terms.start;
            product.depth = piece.terms.count;
            product.accumulate = piece.terms.start > 0;
            if (plan->swapped)
                run_swapped_piece(job, step, &piece, rows, &product);
            else
                run_plain_piece(job, step, &piece, &product);
        }
    }
}

void matmul_blocked(const braze_call *call, const braze_matmul *matmul, const real *panels) {
    Job job = {.call = call, .matmul = matmul, .panels = panels, .plan = matmul_plan(matmul, call->threads)};
    Tasks tasks = tasks_begin(call, matmul->batch * job.plan.rows.parts * job.plan.columns.parts);
    Step next = {.batch = -1};
    const real *rows[TASK_ROWS];
    bool is_first = true;
    for (bool more = first_step(&job, &tasks, &next) && take_scratch(&job); more; is_first = false) {
        Step step = next;
        more = next_step(&job, &tasks, &next);
        run_step(&job, &step, more ? &next : NULL, is_first, rows);
    }
}

void OWN_NAME(matmul_run)(const braze_call *call, const braze_matmul *matmul) {
    if (matmul->batch > 0 && matmul->m > 0 && matmul->n > 0 && !matmul_thin(call, matmul))
        matmul_blocked(call, matmul, NULL);
}
