// The inner loop of matmul, convolution and attention: elements of one operand, broadcast, times vectors
// of the other, summed in a tile of registers.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_PRODUCT_H
#define BRAZE_RUNTIME_CPU_VARIANT_PRODUCT_H

#include "runtime/cpu/variant/prefetch.h"

#define product_run OWN_NAME(product_run)

#define TILE_VECTORS (REGISTERS / 8)
enum { TILE_ROWS = 6, TILE_COLUMNS = TILE_VECTORS * LANES };

// Where one stretch of the sum starts in each operand. A convolution has one for each tap.
typedef struct Segment {
    int64_t scalars, vectors;
} Segment;

// sums[i * sums_stride + j] is the sum, over the segments s and then k < depth in order, of
//   rows[i][s.scalars + k * scalar_step] *
//   panels[s.vectors + j / panel * panel_step + k * vector_step + j % panel]
// Columns are read and written up to the end of their last vector.
typedef struct Product {
    int64_t row_count, column_count, depth;
    const real *const *rows;
    int64_t scalar_step;
    const real *panels;
    // `panel` is a multiple of LANES up to TILE_COLUMNS.
    int64_t panel, panel_step, vector_step;
    // Unless its data is NULL, the panels are yet to be copied from these rows, which the first tiles do as
    // they read them. See product_can_pack.
    Rows unpacked;
    // NULL for a single segment at the start of both.
    const Segment *segments;
    int64_t segment_count;
    real *sums;
    int64_t sums_stride;
    // Whether the finished sum is added to what `sums` holds.
    bool accumulate;
    // What the next product reads; and more, which is asked for before the last tile's rows begin.
    Prefetch prefetch, early_prefetch;
    // How many more products of this size will go on with `prefetch`.
    int64_t later_products;
    // If it has a result, that is where the sums go, and `deliver` must be NULL.
    braze_ending ending;
    // Unless NULL, takes each few rows while their sums are in the first-level cache. `sums` does not keep
    // them.
    void (*deliver)(const void *receiver, Slice rows, real *sums);
    const void *receiver;
} Product;

void product_run(Product *product);

// Tiles have nearly equal heights, as a last one of a row or two would wait on its own additions.
static inline int64_t tallest_tile(int64_t rows) {
    return divide_up(rows, divide_up(rows, TILE_ROWS));
}

// Only whole tiles pack.
static inline bool product_can_pack(const Product *product) {
    return product->panel == TILE_COLUMNS && product->column_count % TILE_COLUMNS == 0 &&
           tallest_tile(product->row_count) == TILE_ROWS;
}

static inline void point_at_rows(const real **pointers, Rows rows, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        pointers[i] = rows.data + i * rows.stride;
}

static inline int64_t panel_width(int64_t columns) {
    return target_panel_width(target_get(THIS_TARGET), REAL_BYTES, columns, false);
}

#endif
