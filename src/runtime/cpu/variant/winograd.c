// In one dimension, with inputs d and weights g:
//   m = (d0 - d2) g0,  (d1 + d2)(g0 + g1 + g2),  (d2 - d1)(g0 - g1 + g2),  (d1 - d3) g2
//   y = m0 + (m1 + m2) / 2,  (m1 - m2) / 2 - m3
#include "runtime/cpu/variant/winograd.h"

#include "runtime/cpu/variant/simd.h"

static int64_t tile_count(const Winograd *block) {
    return divide_up(block->height, 2) * divide_up(block->width, 2);
}

INLINE Vector mix_inputs(const Vector *d, const int point) {
    return point == 0 ? d[0] - d[2] : point == 1 ? d[1] + d[2] : point == 2 ? d[2] - d[1] : d[1] - d[3];
}

INLINE Vector mix_weights(const Vector *g, const int point) {
    return point == 0 ? g[0] : point == 1 ? g[0] + g[2] + g[1] : point == 2 ? g[0] + g[2] - g[1] : g[2];
}

INLINE Vector mix_products(const Vector *m, const int output) {
    return output == 0 ? multiply_add(m[1] + m[2], splat(0.5), m[0])
                       : multiply_add(m[1] - m[2], splat(0.5), -m[3]);
}

INLINE Bits is_finite(Vector value) {
    return (Bits)(value * 0 == splat(0));
}

static void transform_tile(const real *from, int64_t down, int64_t across, int64_t channels, real *to,
                           int64_t plane) {
    for (const real *end = from + channels; from < end; from += LANES, to += LANES) {
        real *point = to;
        FOR_UNROLLED (int i = 0; i < 4; i++) {
            Vector line[4];
            FOR_UNROLLED (int x = 0; x < 4; x++) {
                Vector column[4];
                FOR_UNROLLED (int y = 0; y < 4; y++)
                    column[y] = load(from + y * down + x * across);
                line[x] = mix_inputs(column, i);
            }
            FOR_UNROLLED (int j = 0; j < 4; j++, point += plane)
                store(point, mix_inputs(line, j));
        }
    }
}

void winograd_take_window(const Winograd *block, const real *from, const Window *window) {
    int64_t plane = winograd_plane(tile_count(block), block->channels);
    int64_t down = window->tap_pitch[1], across = window->tap_pitch[2];
    real *to = block->inputs;
    for (int64_t y = 0; y < block->height; y += 2)
        for (int64_t x = 0; x < block->width; x += 2, to += round_up(block->channels, LANES))
            transform_tile(from + y * down + x * across, down, across, block->channels, to, plane);
}

static void transform_weights(const Winograd *block, const Product *direct) {
    const real *from = direct->panels + direct->segments[0].vectors;
    int64_t across = direct->segments[1].vectors - direct->segments[0].vectors;
    int64_t down = direct->segments[3].vectors - direct->segments[0].vectors;
    int64_t plane = winograd_plane(block->channels, direct->panel);
    real *to = block->weights;
    for (const real *end = from + block->channels * direct->panel; from < end; from += LANES, to += LANES) {
        Vector columns[3][3];
        FOR_UNROLLED (int x = 0; x < 3; x++)
            FOR_UNROLLED (int y = 0; y < 3; y++)
                columns[x][y] = load(from + y * down + x * across);
        real *point = to;
        FOR_UNROLLED (int i = 0; i < 4; i++) {
            Vector line[3];
            FOR_UNROLLED (int x = 0; x < 3; x++)
                line[x] = mix_weights(columns[x], i);
            FOR_UNROLLED (int j = 0; j < 4; j++, point += plane)
                store(point, mix_weights(line, j));
        }
    }
}

// Returns the lanes in which the outputs that lie inside the box are finite.
static Bits finish_tile(const real *from, int64_t plane, real *to, int64_t down, int64_t height,
                        int64_t width) {
    Vector lines[2][4];
    FOR_UNROLLED (int j = 0; j < 4; j++) {
        Vector column[4];
        FOR_UNROLLED (int i = 0; i < 4; i++)
            column[i] = load(from + (4 * i + j) * plane);
        FOR_UNROLLED (int y = 0; y < 2; y++)
            lines[y][j] = mix_products(column, y);
    }
    Bits finite = ~(Bits){0};
    FOR_UNROLLED (int y = 0; y < 2; y++)
        FOR_UNROLLED (int x = 0; x < 2; x++)
            if ((y == 0 || height > 1) && (x == 0 || width > 1)) {
                Vector output = mix_products(lines[y], x);
                finite &= is_finite(output);
                store(to + y * down + (ptrdiff_t)x * TILE_COLUMNS, output);
            }
    return finite;
}

static bool transform_products(const Winograd *block, int64_t columns) {
    int64_t plane = winograd_plane(tile_count(block), TILE_COLUMNS), down = block->width * TILE_COLUMNS;
    const real *from = block->products;
    Bits finite = ~(Bits){0};
    for (int64_t y = 0; y < block->height; y += 2)
        for (int64_t x = 0; x < block->width; x += 2, from += TILE_COLUMNS)
            for (int64_t j = 0; j < columns; j += LANES)
                finite &= finish_tile(from + j, plane, block->outputs + y * down + x * TILE_COLUMNS + j, down,
                                      block->height - y, block->width - x);
    real_bits all = ~(real_bits)0;
    for (int lane = 0; lane < LANES; lane++)
        all &= finite[lane];
    return all != 0;
}

bool winograd_multiply(const Winograd *block, const Product *direct) {
    transform_weights(block, direct);
    int64_t tiles = tile_count(block);
    const real *rows[WINOGRAD_TILES];
    for (int point = 0; point < WINOGRAD_POINTS; point++) {
        Rows inputs = {block->inputs + point * winograd_plane(tiles, block->channels),
                       round_up(block->channels, LANES)};
        point_at_rows(rows, inputs, tiles);
        product_run(
            &(Product){.row_count = tiles,
                       .column_count = direct->column_count,
                       .depth = block->channels,
                       .rows = rows,
                       .scalar_step = 1,
                       .panels = block->weights + point * winograd_plane(block->channels, direct->panel),
                       .panel = direct->panel,
                       .vector_step = direct->panel,
                       .sums = block->products + point * winograd_plane(tiles, TILE_COLUMNS),
                       .sums_stride = TILE_COLUMNS,
                       .prefetch = prefetch_share(&direct->prefetch, point, WINOGRAD_POINTS)});
    }
    return transform_products(block, direct->column_count);
}

void winograd_deliver(const Winograd *block, const Product *product, bool mend) {
    const Product p = *product;
    const real *outputs = block->outputs, *direct = block->direct;
    for (int64_t i = 0; i < p.row_count; i++) {
        for (int64_t j = 0; j < p.column_count; j += LANES) {
            Vector output = load(outputs + i * TILE_COLUMNS + j);
            if (mend)
                output = choose(is_finite(output), output, load(direct + i * TILE_COLUMNS + j));
            real *sum = p.sums + i * p.sums_stride + j;
            store(sum, p.accumulate ? load(sum) + output : output);
        }
    }
}
