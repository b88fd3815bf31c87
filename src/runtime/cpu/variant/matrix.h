// Reading a rectangle of an operand, whatever its strides and whether it is stored or fetched.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_MATRIX_H
#define BRAZE_RUNTIME_CPU_VARIANT_MATRIX_H

#include "runtime/cpu/variant/lines.h"

#define matrix_copy OWN_NAME(matrix_copy)
#define matrix_pack OWN_NAME(matrix_pack)
#define copy_transposed OWN_NAME(copy_transposed)

// One matrix of an operand's batch. It is in memory as `real` unless `fetch` or `compact.data` is set.
typedef struct Matrix {
    const braze_call *call;
    const real *data;
    int64_t batch, row_stride, column_stride;
    braze_tile_function *fetch;
    // Whether what `fetch` gives, or the lines of `compact`, are the columns.
    bool fetch_transposed;
    Lines compact;
} Matrix;

// Element (i, j) is data[i * stride + j].
typedef struct Rows {
    const real *data;
    int64_t stride;
} Rows;

static inline Matrix matrix_open(const braze_call *call, const braze_operand *operand, int64_t batch) {
    Matrix matrix = {.call = call, .batch = batch};
    if (!operand->locate) {
        matrix.fetch = operand->fetch;
        matrix.fetch_transposed = operand->fetch_transposed != 0;
    } else if (operand->element == BRAZE_ELEMENT_REAL) {
        matrix.data = operand->locate(call, batch);
        matrix.row_stride = operand->row_stride;
        matrix.column_stride = operand->column_stride;
    } else {
        Coding coding = !operand->scaling         ? (Coding)operand->element
                        : operand->scaling->zeros ? CODING_SHIFTED
                                                  : CODING_SCALED;
        matrix.fetch_transposed = operand->row_stride == 1;
        int64_t stride = matrix.fetch_transposed ? operand->column_stride : operand->row_stride;
        matrix.compact =
            (Lines){operand->locate(call, batch), stride * coding_bytes(coding), coding, operand->scaling};
    }
    return matrix;
}

static inline Matrix matrix_transposed(Matrix m) {
    return (Matrix){m.call,   m.data, m.batch, m.column_stride, m.row_stride, m.fetch, !m.fetch_transposed,
                    m.compact};
}

// Whether rows, or columns, can be had without transposing.
static inline bool operand_gives_rows(const braze_operand *operand) {
    return operand->locate ? operand->column_stride == 1 : !operand->fetch_transposed;
}

static inline bool operand_gives_columns(const braze_operand *operand) {
    return operand->locate ? operand->row_stride == 1 : operand->fetch_transposed != 0;
}

static inline bool matrix_has_rows(const Matrix *matrix) {
    return matrix->column_stride == 1;
}

static inline Lines rows_as_lines(Rows rows) {
    return (Lines){(const char *)rows.data, rows.stride * REAL_BYTES, CODING_REAL, NULL};
}

// Writes the rectangle row by row, and nothing else.
void matrix_copy(const Matrix *matrix, Slice rows, Slice columns, real *to, int64_t stride);
// The same, and zeros up to the end of each row's last vector.
void matrix_pack(const Matrix *matrix, Slice rows, Slice columns, real *to, int64_t stride);
// to[j * stride + i] is element (i, j) of `from`.
void copy_transposed(Rows from, int64_t rows, int64_t columns, real *to, int64_t stride);

// The rectangle where it lies if its rows are contiguous, and otherwise copied to `buffer`.
static inline Rows matrix_rows(const Matrix *matrix, Slice rows, Slice columns, real *buffer,
                               int64_t stride) {
    if (matrix_has_rows(matrix) && columns.count > 0)
        return (Rows){matrix->data + rows.start * matrix->row_stride + columns.start, matrix->row_stride};
    matrix_copy(matrix, rows, columns, buffer, stride);
    return (Rows){buffer, stride};
}

#endif
