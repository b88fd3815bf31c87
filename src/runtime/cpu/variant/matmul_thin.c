// Products that are bound by reading one operand, which is therefore read once and where it lies.
#include "runtime/cpu/variant/dot.h"
#include "runtime/cpu/variant/matmul.h"

enum {
    // Twice, or three times, as many rows are thin if the sum is long enough to hide the adding up of lanes.
    ALWAYS_THIN = MOST_THIN_ROWS / 3,
    LONG_SUM = 8 * LANES,
    VERY_LONG_SUM = 32 * LANES,
    // The few rows stay in the second-level cache, and a linear layer's sum is still one block.
    FEW_ELEMENTS = 256 * 1024 / REAL_BYTES,
    // Fetched rows are used while they are in the first-level cache.
    FETCHED_ELEMENTS = 16384 / REAL_BYTES,
    TASK_ROWS = 1024,
    // A task waits about as long for its first lines as it takes to read this many bytes.
    START_BYTES = 65536,
};

typedef struct Thin {
    const braze_matmul *matmul;
    // Whether the few are the columns of the right operand rather than the rows of the left.
    bool few_columns;
    int64_t few_count, block_depth, piece_rows;
    real *few, *many, *sums, *flipped;
    // If the sum is one block, the few of this matrix of the batch are still in `few_rows`.
    int64_t ready_batch;
    Rows few_rows;
} Thin;

static Matrix open_right_columns(const braze_call *call, const braze_matmul *matmul, int64_t batch) {
    Matrix right = matrix_open(call, &matmul->right, batch);
    if (matmul->panel) {
        right.row_stride = matmul->panel;
        right.column_stride = 1;
    }
    return matrix_transposed(right);
}

static void run_task(const braze_call *call, Thin *thin, int64_t batch, Slice slice) {
    const braze_matmul *matmul = thin->matmul;
    Matrix left = matrix_open(call, &matmul->left, batch), right = open_right_columns(call, matmul, batch);
    const Matrix *few = thin->few_columns ? &right : &left, *many = thin->few_columns ? &left : &right;
    Dot dot = {.few_count = thin->few_count, .sums_stride = TASK_ROWS};
    for (int64_t k = 0; k < matmul->k; k += thin->block_depth) {
        Slice terms = {k, smaller(matmul->k - k, thin->block_depth)};
        if (thin->ready_batch != batch)
            thin->few_rows =
                matrix_rows(few, (Slice){0, thin->few_count}, terms, thin->few, thin->block_depth);
        thin->ready_batch = terms.count == matmul->k ? batch : -1;
        dot.few = thin->few_rows;
        dot.accumulate = k > 0;
        for (int64_t done = 0; done < slice.count; done += thin->piece_rows) {
            Slice piece = {slice.start + done, smaller(slice.count - done, thin->piece_rows)};
            bool compact = many->compact.data;
            dot.many = compact
                           ? many->compact
                           : rows_as_lines(matrix_rows(many, piece, terms, thin->many, thin->block_depth));
            dot.which = (Slice){compact ? piece.start : 0, piece.count};
            dot.terms = (Slice){compact ? terms.start : 0, terms.count};
            dot.sums = thin->sums + done;
            dot_run(&dot);
        }
    }
    braze_tile tile = {batch, 0, thin->few_count, slice.start, slice.count, thin->sums, TASK_ROWS};
    if (thin->few_columns) {
        copy_transposed((Rows){thin->sums, TASK_ROWS}, thin->few_count, slice.count, thin->flipped,
                        COLUMN_UNIT);
        tile = (braze_tile){batch, slice.start, slice.count, 0, thin->few_count, thin->flipped, COLUMN_UNIT};
    }
    matmul->finish(call, &tile);
}

bool matmul_thin(const braze_call *call, const braze_matmul *matmul) {
    bool few_rows = matmul->m <= ALWAYS_THIN * (1 + (matmul->k >= LONG_SUM) + (matmul->k >= VERY_LONG_SUM)) &&
                    !matmul->panel && operand_gives_columns(&matmul->right);
    bool few_columns = matmul->n <= LANES / 4 + (LANES < 4) && operand_gives_rows(&matmul->left);
    if (matmul->k < LANES || !(few_rows || few_columns))
        return false;

    Thin thin = {.matmul = matmul, .few_columns = !few_rows, .few_count = few_rows ? matmul->m : matmul->n};
    thin.ready_batch = -1;
    const braze_operand *large = few_rows ? &matmul->right : &matmul->left;
    bool fetched = !large->locate;
    thin.block_depth =
        smaller(round_up(matmul->k, LANES),
                fetched ? FETCHED_ELEMENTS / DOT_GROUP : FEW_ELEMENTS / thin.few_count / 1024 * 1024);
    thin.piece_rows = fetched ? FETCHED_ELEMENTS / thin.block_depth / DOT_GROUP * DOT_GROUP : TASK_ROWS;
    Cut few = {thin.few_count, thin.few_count, 1};
    Cut many = cut_at_most(few_rows ? matmul->n : matmul->m, COLUMN_UNIT, TASK_ROWS);
    double line_bytes = (double)(matmul->k * coding_bytes((Coding)large->element));
    cut_for_threads(&few, &many, matmul->batch, call->threads, DOT_GROUP + START_BYTES / line_bytes, 0);

    Tasks tasks = tasks_begin(call, matmul->batch * many.parts);
    const Piece scratch[] = {PIECE(thin.few, thin.few_count * thin.block_depth),
                             PIECE(thin.many, fetched ? FETCHED_ELEMENTS : 0),
                             PIECE(thin.sums, thin.few_count * TASK_ROWS),
                             PIECE(thin.flipped, few_rows ? 0 : TASK_ROWS * COLUMN_UNIT)};
    if (!scratch_divide(call, scratch, COUNT_OF(scratch)))
        return true;
    for (int64_t task; tasks_claim(&tasks, &task);) {
        Slice slice = cut_part(&many, take_digit(&task, many.parts));
        run_task(call, &thin, task, slice);
    }
    return true;
}
