#include "runtime/cpu/variant/matrix.h"

#include "runtime/cpu/variant/simd.h"

// A fetched rectangle that must be transposed passes through the first-level cache in pieces of this size.
enum { PIECE_ROWS = 16, PIECE_COLUMNS = 1024 / REAL_BYTES };
enum { COLOURS = 3 };

static void copy_rows(Rows from, int64_t rows, int64_t columns, real *to, int64_t stride) {
    int64_t whole = columns / LANES * LANES;
    for (int64_t i = 0; i < rows; i++) {
        const real *source = from.data + i * from.stride;
        real *target = to + i * stride;
        for (int64_t j = 0; j < whole; j += LANES)
            store(target + j, in_register(load(source + j)));
        if (whole < columns)
            store_first(target + whole, load_first(source + whole, columns - whole), columns - whole);
    }
}

static void copy_elements(const real *from, int64_t row_stride, int64_t column_stride, int64_t rows,
                          int64_t columns, real *to, int64_t stride) {
    if (rows > columns) {
        for (int64_t j = 0; j < columns; j++)
            UNROLL(4)
        for (int64_t i = 0; i < rows; i++)
            to[i * stride + j] = from[i * row_stride + j * column_stride];
        return;
    }
    for (int64_t i = 0; i < rows; i++)
        UNROLL(4)
    for (int64_t j = 0; j < columns; j++)
        to[i * stride + j] = from[i * row_stride + j * column_stride];
}

INLINE void transpose_square(const real *from, int64_t from_stride, real *to, int64_t stride) {
    Vector v[LANES];
    FOR_UNROLLED (int i = 0; i < LANES; i++)
        v[i] = in_register(load(from + i * from_stride));
    transpose_vectors(v);
    FOR_UNROLLED (int j = 0; j < LANES; j++)
        store(to + j * stride, v[j]);
}

static void transpose_edge(Rows from, int64_t rows, int64_t columns, real *to, int64_t stride) {
    if (LANES < 16 || smaller(rows, columns) <= LANES / 4) {
        copy_elements(from.data, 1, from.stride, columns, rows, to, stride);
        return;
    }
    Vector v[LANES];
    FOR_UNROLLED (int i = 0; i < LANES; i++)
        v[i] = load_first(from.data + smaller(i, rows - 1) * from.stride, columns);
    transpose_vectors(v);
    FOR_UNROLLED (int j = 0; j < LANES; j++)
        if (j < columns)
            store_first(to + j * stride, v[j], rows);
}

// An image's planes are too few to transpose in squares, and a network's first layer reads them all.
static void interleave_colours(Rows from, int64_t columns, real *to) {
    int64_t j = 0;
    for (; j + LANES <= columns; j += LANES) {
        FOR_UNROLLED (int part = 0; part < COLOURS; part++, to += LANES) {
            Bits places = (Bits){EACH_LANE(PLUS_LANE, part * LANES)};
            Vector pixels = {0};
            FOR_UNROLLED (int i = 0; i < COLOURS; i++) {
                Vector spread = permute(load(from.data + i * from.stride + j), places / COLOURS);
                pixels = choose((Bits)(places % COLOURS == (real_bits)i), spread, pixels);
            }
            store(to, pixels);
        }
    }
    copy_elements(from.data + j, 1, from.stride, columns - j, COLOURS, to, COLOURS);
}

void copy_transposed(Rows from, int64_t rows, int64_t columns, real *to, int64_t stride) {
    if (REAL_BITS == 32 && LANES >= 8 && rows == COLOURS && stride == COLOURS) {
        interleave_colours(from, columns, to);
        return;
    }
    if (smaller(rows, columns) < smaller(LANES, 5)) {
        copy_elements(from.data, 1, from.stride, columns, rows, to, stride);
        return;
    }
    for (int64_t i = 0; i < rows; i += LANES) {
        for (int64_t j = 0; j < columns; j += LANES) {
            Rows corner = {from.data + i * from.stride + j, from.stride};
            if (i + LANES <= rows && j + LANES <= columns)
                transpose_square(corner.data, from.stride, to + j * stride + i, stride);
            else
                transpose_edge(corner, smaller(rows - i, LANES), smaller(columns - j, LANES),
                               to + j * stride + i, stride);
        }
    }
}

static void fetch(const Matrix *matrix, Slice rows, Slice columns, real *to, int64_t stride) {
    braze_tile tile = {matrix->batch, rows.start, rows.count, columns.start, columns.count, to, stride};
    if (matrix->fetch)
        matrix->fetch(matrix->call, &tile);
    else
        lines_expand(&matrix->compact, rows, columns, to, stride);
}

static void fetch_transposing(const Matrix *matrix, Slice rows, Slice columns, real *to, int64_t stride) {
    _Alignas(CACHE_LINE) real piece[PIECE_ROWS * PIECE_COLUMNS];
    for (int64_t j = 0; j < columns.count; j += PIECE_ROWS) {
        for (int64_t i = 0; i < rows.count; i += PIECE_COLUMNS) {
            int64_t height = smaller(columns.count - j, PIECE_ROWS),
                    width = smaller(rows.count - i, PIECE_COLUMNS);
            fetch(matrix, (Slice){columns.start + j, height}, (Slice){rows.start + i, width}, piece,
                  PIECE_COLUMNS);
            copy_transposed((Rows){piece, PIECE_COLUMNS}, height, width, to + i * stride + j, stride);
        }
    }
}

void matrix_copy(const Matrix *matrix, Slice rows, Slice columns, real *to, int64_t stride) {
    if (rows.count == 0 || columns.count == 0)
        return;
    if (matrix->fetch || matrix->compact.data) {
        (matrix->fetch_transposed ? fetch_transposing : fetch)(matrix, rows, columns, to, stride);
        return;
    }
    const real *from = matrix->data + rows.start * matrix->row_stride + columns.start * matrix->column_stride;
    if (matrix->column_stride == 1)
        copy_rows((Rows){from, matrix->row_stride}, rows.count, columns.count, to, stride);
    else if (matrix->row_stride == 1)
        copy_transposed((Rows){from, matrix->column_stride}, columns.count, rows.count, to, stride);
    else
        copy_elements(from, matrix->row_stride, matrix->column_stride, rows.count, columns.count, to, stride);
}

// The spare lanes reach no result, but stale bits in them could be subnormal and slow.
void matrix_pack(const Matrix *matrix, Slice rows, Slice columns, real *to, int64_t stride) {
    if (columns.count % LANES != 0)
        for (int64_t i = 0; i < rows.count; i++)
            store(to + i * stride + columns.count / LANES * LANES, splat(0));
    matrix_copy(matrix, rows, columns, to, stride);
}
