#include "runtime/cpu/variant/product.h"

#include "runtime/cpu/variant/simd.h"

// Steps of the sum between two rounds of prefetching.
enum { STRETCH = 32 / TILE_VECTORS };

// Tiles of one shape, one below the other.
typedef struct Strip {
    const real *const *rows;
    const real *panel;
    real *sums;
    int64_t tiles;
} Strip;

INLINE void multiply_tile(Product *product, const Strip *strip, const int height, const int width) {
    Vector sums[TILE_ROWS][TILE_VECTORS];
    const real *rows[TILE_ROWS];
    FOR_UNROLLED (int i = 0; i < height; i++) {
        rows[i] = strip->rows[i];
        FOR_UNROLLED (int j = 0; j < width; j++)
            sums[i][j] = splat(0);
    }
    const int64_t scalar_step = product->scalar_step, vector_step = product->vector_step;
    for (int64_t segment = 0; segment < product->segment_count; segment++) {
        int64_t at = product->segments[segment].scalars;
        const real *vectors = strip->panel + product->segments[segment].vectors;
        for (int64_t left = product->depth; left > 0; left -= STRETCH) {
            prefetch_some(&product->prefetch);
            int64_t steps = smaller(left, STRETCH);
            do {
                Vector columns[TILE_VECTORS];
                FOR_UNROLLED (int j = 0; j < width; j++)
                    columns[j] = in_register(load(vectors + (ptrdiff_t)j * LANES));
                FOR_UNROLLED (int i = 0; i < height; i++) {
                    Vector scalar = splat(rows[i][at]);
                    FOR_UNROLLED (int j = 0; j < width; j++)
                        sums[i][j] = multiply_add(columns[j], scalar, sums[i][j]);
                }
                at += scalar_step;
                vectors += vector_step;
            } while (--steps);
        }
    }
    const int64_t stride = product->sums_stride;
    real *to = strip->sums;
    if (product->accumulate) {
        FOR_UNROLLED (int i = 0; i < height; i++)
            FOR_UNROLLED (int j = 0; j < width; j++)
                sums[i][j] += load(to + i * stride + (ptrdiff_t)j * LANES);
    }
    FOR_UNROLLED (int i = 0; i < height; i++)
        FOR_UNROLLED (int j = 0; j < width; j++)
            store(to + i * stride + (ptrdiff_t)j * LANES, sums[i][j]);
}

#define EACH_HEIGHT(f, width) f(1, width) f(2, width) f(3, width) f(4, width) f(5, width) f(6, width)
#if TILE_VECTORS == 4
#define EACH_SHAPE(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2) EACH_HEIGHT(f, 3) EACH_HEIGHT(f, 4)
#else
#define EACH_SHAPE(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2)
#endif

#define DEFINE_STRIP(height, width)                                           \
    static void multiply_##height##x##width(Product *product, Strip *strip) { \
        for (; strip->tiles > 0; strip->tiles--) {                            \
            multiply_tile(product, strip, height, width);                     \
            strip->rows += (height);                                          \
            strip->sums += (height)*product->sums_stride;                     \
        }                                                                     \
    }
EACH_SHAPE(DEFINE_STRIP)

#define LIST_STRIP(height, width) [(width)-1][(height)-1] = multiply_##height##x##width,
static void (*const multiply_strip[TILE_VECTORS][TILE_ROWS])(Product *, Strip *) = {EACH_SHAPE(LIST_STRIP)};

void product_run(Product *product) {
    static const Segment whole = {0, 0};
    if (!product->segments) {
        product->segments = &whole;
        product->segment_count = 1;
    }
    // Tiles of nearly equal height: a last one of a row or two would wait on its own additions.
    int64_t tiles = divide_up(product->row_count, TILE_ROWS);
    int64_t height = divide_up(product->row_count, tiles), shorter = tiles * height - product->row_count;
    prefetch_spread(&product->prefetch, tiles * divide_up(product->column_count, product->panel) *
                                            product->segment_count * divide_up(product->depth, STRETCH));
    const real *panel = product->panels;
    for (int64_t column = 0; column < product->column_count; column += product->panel) {
        int64_t width = divide_up(smaller(product->column_count - column, product->panel), LANES);
        Strip strip = {product->rows, panel, product->sums + column, tiles - shorter};
        multiply_strip[width - 1][height - 1](product, &strip);
        strip.tiles = shorter;
        if (shorter > 0)
            multiply_strip[width - 1][height - 2](product, &strip);
        panel += product->panel_step;
    }
}
