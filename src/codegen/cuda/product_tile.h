// What the generated products share: a tile of the result, whose sums the threads hold as vectors along its
// rows, and the epilogue that takes them. The kernel has the variables `tile`, `first_row` and
// `first_column`.
#ifndef BRAZE_CODEGEN_CUDA_PRODUCT_TILE_H
#define BRAZE_CODEGEN_CUDA_PRODUCT_TILE_H

#include "codegen/cuda/cuda.h"

// Four neighbouring threads share a row, and take a vector each.
enum { TILE_VECTOR = 8, TILE_COLUMN_UNIT = 4 * TILE_VECTOR };

typedef struct ProductTile {
    int rows, columns;
    // How many of the rows each thread has a part of.
    int thread_rows;
} ProductTile;

Expr *tile_count(const Kernel *kernel, ProductTile tile);
// Defines the corner and the batch axis from the variable `task`, which counts tiles.
void define_tile_corner(Emitter *emitter, ProductTile tile);
void open_unrolled(Emitter *emitter, const char *counter, int count, uint32_t axes);
// A line past the end of the axis repeats the last one, and its results are not stored.
const char *clamped_line(Emitter *emitter, const char *line, Expr *extent, int tile_lines);
// The epilogue's reads of whole matrices, such as a residual.
ExprList epilogue_matrices(const Kernel *kernel);
// They are then on their way while the product is made.
void prefetch_for_epilogue(Emitter *emitter, ProductTile tile);
void emit_tile_epilogue(Emitter *emitter, ProductTile tile);

#endif
