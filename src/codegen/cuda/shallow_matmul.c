// A matmul that is bound by memory, with its prologue and its epilogue. Each warp makes a tile by itself.
#include "codegen/cuda/product_tile.h"

// shallow_matmul.cuh, which the build embeds.
extern const char cuda_shallow_matmul[];

// A warp's threads stand in 8 rows of 4, and each takes a vector.
enum { THREAD_ROWS = 8, STEP = TILE_COLUMN_UNIT, BLOCK_WARPS = 4 };

static ProductTile choose_tile(const Kernel *kernel) {
    // About what fills a large card.
    enum { MANY_WARPS = 1024 };
    int64_t columns = kernel->domain.at[AXIS_COLUMN]->integer, steps = (columns + STEP - 1) / STEP;
    int64_t rows = expr_example(expr_mul(kernel->domain.at[AXIS_BATCH], kernel->domain.at[AXIS_ROW]));
    int thread_rows = 4, vectors = steps % 2 ? 1 : 2;
    if (rows / THREAD_ROWS / thread_rows * steps / vectors < MANY_WARPS)
        vectors = 1;
    if (rows / THREAD_ROWS / thread_rows * steps / vectors < MANY_WARPS)
        thread_rows = 2;
    return (ProductTile){thread_rows * THREAD_ROWS, vectors * STEP, thread_rows};
}

static void load_lines(Emitter *emitter, const Port *port, int depth_axis, const char *lines, int count,
                       const char *line, int tile_lines) {
    int line_axis = AXIS_ROW + AXIS_COLUMN - depth_axis;
    const Kernel *kernel = emitter->kernel;
    emitter->kernel = &(Kernel){.domain = port->domain};
    emitter->vector_axis = depth_axis;
    open_unrolled(emitter, "k", count, 1U << AXIS_ROW | 1U << AXIS_COLUMN);
    line = clamped_line(emitter, line, port->domain.at[line_axis], tile_lines);
    LINE(emitter, "%s i%d = %s, i%d = depth;", emitter->index_type, line_axis, line, depth_axis);
    const Expr *read = port_vector_read(port, depth_axis);
    if (read)
        LINE(emitter, "operands.%s[k] = *(const Words *)(%s + %s);", lines, buffer_name(emitter, read->node),
             emit_scalar(emitter, read->args[1]));
    else
        LINE(emitter, "operands.%s[k] = tile.pack(%s);", lines, emit_vector(emitter, port->value));
    close_scope(emitter);
    emitter->kernel = kernel;
}

static void emit_products(Emitter *emitter, ProductTile tile) {
    const Port *ports = emitter->kernel->ports.items;
    int depth = (int)ports[0].domain.at[AXIS_COLUMN]->integer;
    LINE(emitter, "#pragma unroll 4");
    LINE(emitter, "for (int step = 0; step < %d; step += %d) {", depth, STEP);
    LINE(emitter, "decltype(tile)::Operands operands = {};");
    LINE(emitter, "int depth = step + tile.vector_start(0);");
    LINE(emitter, "if (depth < %d) {", depth);
    load_lines(emitter, &ports[0], AXIS_COLUMN, "rows", tile.thread_rows, "first_row + tile.row(k)",
               tile.rows);
    load_lines(emitter, &ports[1], AXIS_ROW, "columns", tile.columns / THREAD_ROWS,
               "first_column + tile.column_to_load(k)", tile.columns);
    LINE(emitter, "}");
    LINE(emitter, "tile.add_products(operands);");
    LINE(emitter, "}");
}

void emit_shallow_matmul(Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    ProductTile tile = choose_tile(kernel);
    Expr *tiles = tile_count(kernel, tile);
    begin_function(emitter);
    emitter->lanes = TILE_VECTOR;
    if (indices_fit_narrow(kernel, &kernel->domain))
        emitter->index_type = "int32_t";
    LINE(emitter, "u%s task = team_number<u%s>(blockIdx.x);", emitter->index_type, emitter->index_type);
    LINE(emitter, "if (task >= %s) return;", emit_scalar(emitter, tiles));
    define_tile_corner(emitter, tile);
    LINE(emitter, "WarpTile<format_%s, %d, %d> tile = {};", dtype_name(kernel->anchor->operands[0]->dtype),
         tile.thread_rows, tile.columns / STEP);
    await_earlier_kernels(emitter);
    prefetch_for_epilogue(emitter, tile);
    emit_products(emitter, tile);
    emit_tile_epilogue(emitter, tile);
    end_gpu_kernel(emitter, (Block){BLOCK_WARPS * WARP, WARP, 1},
                   expr_ceil_div(tiles, expr_index(tiles->pool, BLOCK_WARPS)), cuda_shallow_matmul);
}
