#include "runtime/cpu/variant/product.h"

#include "runtime/cpu/variant/ending.h"

// Steps of the sum between two rounds of prefetching.
enum { STRETCH = 32 / TILE_VECTORS };

// Lower tiles are rare, so their code is kept small: no unrolling, no early prefetch and no ending.
enum { USUAL_HEIGHT = BY_TYPE(4, TILE_ROWS) };

typedef struct Tile {
    Vector sums[TILE_ROWS][TILE_VECTORS];
    const real *rows[TILE_ROWS];
    // The next term of each operand.
    int64_t at;
    const real *vectors;
    // Where a tile that packs puts the vectors.
    real *copy;
} Tile;

INLINE void add_term(Tile *tile, int64_t scalar_step, int64_t vector_step, const int height, const int width,
                     const bool packs) {
    Vector columns[TILE_VECTORS];
    FOR_UNROLLED (int j = 0; j < width; j++)
        columns[j] = in_register(load(tile->vectors + (ptrdiff_t)j * LANES));
    FOR_UNROLLED (int j = 0; j < packs * width; j++, tile->copy += LANES)
        store(tile->copy, columns[j]);
    FOR_UNROLLED (int i = 0; i < height; i++) {
        Vector scalar = splat(tile->rows[i][tile->at]);
        FOR_UNROLLED (int j = 0; j < width; j++)
            tile->sums[i][j] = multiply_add(columns[j], scalar, tile->sums[i][j]);
    }
    tile->at += scalar_step;
    tile->vectors += vector_step;
    // Left alone, a compiler keeps an offset for each unrolled term and runs out of registers.
    __asm__("" : "+r"(tile->at), "+r"(tile->vectors));
}

INLINE void multiply_tile(Product *product, int64_t row, int64_t column, const real *panel, real *to,
                          const int height, const int width, const bool packs) {
    Tile tile;
    tile.copy = (real *)panel;
    panel = packs ? product->unpacked.data + column : panel;
    FOR_UNROLLED (int i = 0; i < height; i++) {
        tile.rows[i] = product->rows[row + i];
        FOR_UNROLLED (int j = 0; j < width; j++)
            tile.sums[i][j] = splat(0);
    }
    const int64_t scalar_step = product->scalar_step,
                  vector_step = packs ? product->unpacked.stride : product->vector_step;
    const bool is_usual = height >= USUAL_HEIGHT;
    for (int64_t segment = 0; segment < product->segment_count; segment++) {
        tile.at = product->segments[segment].scalars;
        tile.vectors = panel + product->segments[segment].vectors;
        for (int64_t left = product->depth; left > 0; left -= STRETCH) {
            prefetch_some(&product->prefetch);
            if (is_usual)
                prefetch_some(&product->early_prefetch);
            if (is_usual && __builtin_expect(left >= STRETCH, 1)) {
                UNROLL(8 / TILE_VECTORS)
                for (int term = 0; term < STRETCH; term++)
                    add_term(&tile, scalar_step, vector_step, height, width, packs);
            } else {
                for (int64_t term = 0; term < smaller(left, STRETCH); term++)
                    add_term(&tile, scalar_step, vector_step, height, width, packs);
            }
        }
    }
    const int64_t stride = product->sums_stride;
    if (product->accumulate) {
        FOR_UNROLLED (int i = 0; i < height; i++)
            FOR_UNROLLED (int j = 0; j < width; j++)
                tile.sums[i][j] += load(to + i * stride + (ptrdiff_t)j * LANES);
    }
    if (HAS_ENDINGS && is_usual && product->ending.result) {
        end_sums(&product->ending, row, column, tile.sums[0], TILE_VECTORS, height, width);
        return;
    }
    FOR_UNROLLED (int i = 0; i < height; i++)
        FOR_UNROLLED (int j = 0; j < width; j++)
            store(to + i * stride + (ptrdiff_t)j * LANES, tile.sums[i][j]);
}

#define EACH_HEIGHT(f, width) f(1, width) f(2, width) f(3, width) f(4, width) f(5, width) f(6, width)
#if TILE_VECTORS == 4
#define EACH_SHAPE(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2) EACH_HEIGHT(f, 3) EACH_HEIGHT(f, 4)
#else
#define EACH_SHAPE(f) EACH_HEIGHT(f, 1) EACH_HEIGHT(f, 2)
#endif

typedef void TileFunction(Product *product, int64_t row, int64_t column, const real *panel, real *to);

#define DEFINE_TILE(height, width)                                                         \
    static void multiply_##height##x##width(Product *product, int64_t row, int64_t column, \
                                            const real *panel, real *to) {                 \
        multiply_tile(product, row, column, panel, to, height, width, false);              \
    }
EACH_SHAPE(DEFINE_TILE)

static void multiply_and_pack(Product *product, int64_t row, int64_t column, const real *panel, real *to) {
    multiply_tile(product, row, column, panel, to, TILE_ROWS, TILE_VECTORS, true);
}

#define LIST_TILE(height, width) [(height)-1][(width)-1] = multiply_##height##x##width,
static TileFunction *const tile_functions[TILE_ROWS][TILE_VECTORS] = {EACH_SHAPE(LIST_TILE)};

static void end_stored_rows(const Product *product, Slice rows, const real *sums) {
    for (int64_t i = 0; i < rows.count; i++) {
        for (int64_t column = 0; column < product->column_count; column += LANES) {
            Vector sum = load(sums + i * product->sums_stride + column);
            end_sums(&product->ending, rows.start + i, column, &sum, 1, 1, 1);
        }
    }
}

void product_run(Product *product) {
    static const Segment whole = {0, 0};
    if (!product->segments) {
        product->segments = &whole;
        product->segment_count = 1;
    }
    int64_t tiles = divide_up(product->row_count, TILE_ROWS);
    int64_t height = tallest_tile(product->row_count), shorter = tiles * height - product->row_count;
    int64_t stretches = divide_up(product->column_count, product->panel) * product->segment_count *
                        divide_up(product->depth, STRETCH);
    if (!product->prefetch.pace)
        prefetch_spread(&product->prefetch, (1 + product->later_products) * tiles * stretches);
    prefetch_spread(&product->early_prefetch, (tiles - 1) * stretches);
    int64_t kept_stride =
        (product->deliver || product->ending.result) && !product->accumulate ? 0 : product->sums_stride;
    // A tile's few rows stay in the first-level cache while the panels stream past in order.
    for (int64_t row = 0; tiles > 0; row += height, tiles--) {
        height -= tiles == shorter;
        const real *panel = product->panels;
        real *sums = product->sums + row * kept_stride;
        for (int64_t column = 0; column < product->column_count;
             column += product->panel, panel += product->panel_step) {
            int64_t width = divide_up(smaller(product->column_count - column, product->panel), LANES);
            TileFunction *multiply = row == 0 && product->unpacked.data
                                         ? multiply_and_pack
                                         : tile_functions[height - 1][width - 1];
            multiply(product, row, column, panel, sums + column);
        }
        if (HAS_ENDINGS && height < USUAL_HEIGHT && product->ending.result)
            end_stored_rows(product, (Slice){row, height}, sums);
        if (product->deliver)
            product->deliver(product->receiver, (Slice){row, height}, sums);
    }
}
