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
    Span rows, task_columns, columns, terms;
    // With packed weights, only `right.data` has meaning.
    Matrix left, right;
} Step;

static bool take_scratch(Job *job) {
    int64_t piece_sums = job->plan.most_rows * job->plan.piece_columns;
    int64_t pieces =
        job->plan.terms.parts > 1 ? divide_up(cut_longest(&job->plan.columns), job->plan.piece_columns) : 1;
    int64_t left_rows =
        job->plan.swapped ? round_up(job->plan.most_rows, job->plan.panel) : job->plan.most_rows;
    const int64_t sizes[] = {left_rows * job->plan.most_terms,
                             job->matmul->panel ? 0 : job->plan.piece_columns * job->plan.most_terms,
                             pieces * piece_sums, job->plan.swapped ? piece_sums : 0};
    return scratch_split(job->call, 4, sizes,
                         (real * *const[]){&job->left, &job->right, &job->sums, &job->flipped});
}

static void step_at(const Job *job, Step *step, int64_t column) {
    int64_t end = step->task_columns.start + step->task_columns.count;
    step->columns = (Span){column, smaller(end - column, job->plan.step_columns)};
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

// Nothing, unless the step is the first of its block.
static Prefetch prefetch_new_left(const Step *step) {
    return step->columns.start == step->task_columns.start
               ? prefetch_rectangle(&step->left, step->rows, step->terms)
               : (Prefetch){0};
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

static void pack_panels(const Job *job, const Matrix *matrix, Span terms, Span columns, real *to) {
    for (int64_t done = 0; done < columns.count; done += job->plan.panel) {
        Span panel = {columns.start + done, smaller(columns.count - done, job->plan.panel)};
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

static void ready_right(const Job *job, const Step *step, const real **rows, Product *product) {
    const Matrix *right = &step->right;
    product->panel_step = job->plan.panel * step->terms.count;
    product->vector_step = job->plan.panel;
    product->unpacked = (Rows){0};
    if (job->plan.swapped) {
        Matrix transposed = matrix_transposed(*right);
        point_at_rows(rows,
                      matrix_rows(&transposed, step->columns, step->terms, job->right, job->plan.most_terms),
                      step->columns.count);
        product->panels = job->left;
    } else if (step->terms.count == 0) {
        product->panels = job->left;
    } else if (job->matmul->panel) {
        product->panels = packed_weights(job, step);
        product->panel_step = job->plan.panel * job->matmul->k;
    } else if (reads_right_in_place(step)) {
        product->panels = right->data + step->terms.start * right->row_stride + step->columns.start;
        product->panel_step = job->plan.panel;
        product->vector_step = right->row_stride;
    } else if (matrix_has_rows(right) && product_can_pack(product)) {
        product->unpacked = matrix_rows(right, step->terms, step->columns, NULL, 0);
        product->panels = job->right;
    } else {
        pack_panels(job, right, step->terms, step->columns, job->right);
        product->panels = job->right;
    }
}

typedef struct Receiver {
    const Job *job;
    const Step *step;
} Receiver;

static void finish_rows(const void *receiver, Span rows, real *sums) {
    const Job *job = ((const Receiver *)receiver)->job;
    const Step *step = ((const Receiver *)receiver)->step;
    job->matmul->finish(job->call, &(braze_tile){step->batch, step->rows.start + rows.start, rows.count,
                                                 step->columns.start, step->columns.count, sums,
                                                 job->plan.piece_columns});
}

// A block's first step meets the left operand cold, unless it has just been copied.
static Prefetch prefetch_left(const Job *job, const Step *step) {
    if (is_left_copied(job, step) || step->rows.count <= TILE_ROWS)
        return (Prefetch){0};
    Span later = {step->rows.start + TILE_ROWS, step->rows.count - TILE_ROWS};
    return prefetch_rectangle(&step->left, later, step->terms);
}

// `piece` is the step, cut down to some of its columns and terms.
static void run_piece(const Job *job, const Step *step, const Step *piece, const real **rows,
                      Product *product) {
    int64_t done = piece->columns.start - step->task_columns.start,
            skipped = piece->terms.start - step->terms.start;
    bool is_last = piece->terms.start + piece->terms.count == job->matmul->k;
    Receiver receiver = {job, piece};
    Segment segment = {job->plan.swapped ? 0 : skipped, job->plan.swapped ? skipped * job->plan.panel : 0};
    product->segments = &segment;
    product->row_count = job->plan.swapped ? piece->columns.count : piece->rows.count;
    product->column_count = job->plan.swapped ? piece->rows.count : piece->columns.count;
    product->depth = piece->terms.count;
    product->sums = job->sums + (job->plan.terms.parts > 1 ? done * job->plan.most_rows : 0);
    product->accumulate = piece->terms.start > 0;
    product->receiver = &receiver;
    bool ends = is_last && !job->plan.swapped;
    product->ending =
        ending_from(ends ? job->matmul->ending : NULL, step->batch, step->rows.start, piece->columns);
    product->deliver = ends && !product->ending.result ? finish_rows : NULL;
    ready_right(job, piece, rows, product);
    if (job->plan.swapped)
        product->panel_step = job->plan.panel * step->terms.count;
    product_run(product);
    if (is_last && job->plan.swapped) {
        copy_transposed((Rows){product->sums, job->plan.most_rows}, piece->columns.count,
                        round_up(step->rows.count, LANES), job->flipped, job->plan.piece_columns);
        finish_rows(&receiver, (Span){0, step->rows.count}, job->flipped);
    }
}

// `next` is NULL for the thread's last step. Nothing has prefetched for its first.
static void run_step(const Job *job, const Step *step, const Step *next, bool is_first, const real **rows) {
    Cut terms = cut_at_most(step->terms.count, 16, job->plan.piece_depth);
    Product product = {
        .rows = rows,
        .scalar_step = 1,
        .panel = job->plan.panel,
        .segment_count = 1,
        .sums_stride = job->plan.swapped ? job->plan.most_rows : job->plan.piece_columns,
        .prefetch = next ? prefetch_step(job, step, next) : (Prefetch){0},
        .later_products = divide_up(step->columns.count, job->plan.piece_columns) * terms.parts - 1,
    };
    if (step->columns.start == step->task_columns.start) {
        ready_left(job, step, rows);
        product.rows_prefetch = prefetch_left(job, step);
    }
    // A left operand that has to be copied is asked for during the step before.
    if (next && is_left_copied(job, next))
        product.rows_prefetch = prefetch_new_left(next);
    if (is_first && !job->matmul->panel && job->matmul->k * job->matmul->n > SMALL_RIGHT)
        product.rows_prefetch = prefetch_rectangle(&step->right, step->terms, step->columns);
    Step piece = *step;
    for (int64_t done = 0; done < step->columns.count; done += job->plan.piece_columns) {
        piece.columns =
            (Span){step->columns.start + done, smaller(step->columns.count - done, job->plan.piece_columns)};
        for (int64_t part = 0; part < terms.parts; part++) {
            piece.terms = cut_part(&terms, part);
            piece.terms.start += step->terms.start;
            run_piece(job, step, &piece, rows, &product);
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
