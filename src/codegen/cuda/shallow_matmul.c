// A matmul that is bound by memory, with its prologue and its epilogue. Each warp makes a tile by itself.
#include "codegen/cuda/cuda.h"

// shallow_matmul.cuh, which the build embeds.
extern const char cuda_shallow_matmul[];

// A warp's threads stand in 8 rows of 4, and each takes a vector.
enum { THREAD_ROWS = 8, VECTOR = 8, STEP = 4 * VECTOR, BLOCK_WARPS = 4 };

// What one thread has.
typedef struct Tile {
    int rows, vectors;
} Tile;

static Tile choose_tile(const Kernel *kernel) {
    // About what fills a large card.
    enum { MANY_WARPS = 1024 };
    int64_t columns = kernel->domain.at[AXIS_COLUMN]->integer, steps = (columns + STEP - 1) / STEP;
    int64_t rows = expr_example(expr_mul(kernel->domain.at[AXIS_BATCH], kernel->domain.at[AXIS_ROW]));
    Tile tile = {4, steps % 2 ? 1 : 2};
    if (rows / THREAD_ROWS / tile.rows * steps / tile.vectors < MANY_WARPS)
        tile.vectors = 1;
    if (rows / THREAD_ROWS / tile.rows * steps / tile.vectors < MANY_WARPS)
        tile.rows = 2;
    return tile;
}

static void open_unrolled(Emitter *emitter, const char *counter, int count, uint32_t axes) {
    LINE(emitter, "#pragma unroll");
    LINE(emitter, "for (int %s = 0; %s < %d; %s++) {", counter, counter, count, counter);
    open_scope(emitter, axes);
}

// Lines past the end repeat the last one, and their results are not stored.
static void load_lines(Emitter *emitter, const Port *port, int depth_axis, const char *lines, int count,
                       const char *line, int tile_lines) {
    int line_axis = AXIS_ROW + AXIS_COLUMN - depth_axis;
    Expr *extent = port->domain.at[line_axis];
    const Kernel *kernel = emitter->kernel;
    emitter->kernel = &(Kernel){.domain = port->domain};
    emitter->vector_axis = depth_axis;
    open_unrolled(emitter, "k", count, 1U << AXIS_ROW | 1U << AXIS_COLUMN);
    if (!expr_exact_quotient(extent, expr_index(extent->pool, tile_lines)))
        line = FORMAT(emitter, "smaller<%s>(%s, %s - 1)", emitter->index_type, line,
                      emit_scalar(emitter, extent));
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

static void emit_products(Emitter *emitter, Tile tile) {
    const Port *ports = emitter->kernel->ports.items;
    int depth = (int)ports[0].domain.at[AXIS_COLUMN]->integer;
    LINE(emitter, "#pragma unroll 4");
    LINE(emitter, "for (int step = 0; step < %d; step += %d) {", depth, STEP);
    LINE(emitter, "decltype(tile)::Operands operands = {};");
    LINE(emitter, "int depth = step + tile.vector_start(0);");
    LINE(emitter, "if (depth < %d) {", depth);
    load_lines(emitter, &ports[0], AXIS_COLUMN, "rows", tile.rows, "first_row + tile.row(k)",
               tile.rows * THREAD_ROWS);
    load_lines(emitter, &ports[1], AXIS_ROW, "columns", tile.vectors * VECTOR / 2,
               "first_column + tile.column_to_load(k)", tile.vectors * STEP);
    LINE(emitter, "}");
    LINE(emitter, "tile.add_products(operands);");
    LINE(emitter, "}");
}

static void open_results(Emitter *emitter, int axis, const char *counter, int count, const char *position,
                         int covered) {
    Expr *extent = emitter->kernel->domain.at[axis];
    open_unrolled(emitter, counter, count, 1U << axis);
    LINE(emitter, "%s i%d = %s;", emitter->index_type, axis, position);
    if (!expr_exact_quotient(extent, expr_index(extent->pool, covered)))
        LINE(emitter, "if (i%d >= %s) break;", axis, emit_scalar(emitter, extent));
}

static void open_vectors(Emitter *emitter, Tile tile) {
    open_results(emitter, AXIS_COLUMN, "v", tile.vectors, "first_column + tile.vector_start(v)",
                 tile.vectors * STEP);
}

static void open_rows(Emitter *emitter, Tile tile) {
    open_results(emitter, AXIS_ROW, "r", tile.rows, "first_row + tile.row(r)", tile.rows * THREAD_ROWS);
}

// What the epilogue reads besides, such as a residual, is then on its way while the product is made.
static void prefetch_for_epilogue(Emitter *emitter, Tile tile) {
    const uint32_t matrix = 1U << AXIS_ROW | 1U << AXIS_COLUMN;
    ExprList expressions = kernel_expressions(emitter->kernel);
    FOR_EACH (at, expressions) {
        const Expr *read = *at;
        if (read->op != OP_READ || kernel_stage(emitter->kernel, read->node) ||
            !expr_is(read->args[0], true) || (read->axes & matrix) != matrix ||
            read->args[1]->uses & USES_MEMORY)
            continue;
        open_vectors(emitter, tile);
        open_rows(emitter, tile);
        LINE(emitter, "prefetch(%s + %s);", buffer_name(emitter, read->node),
             emit_scalar(emitter, read->args[1]));
        close_scope(emitter);
        close_scope(emitter);
    }
}

static void emit_epilogue(Emitter *emitter, Tile tile) {
    const Kernel *kernel = emitter->kernel;
    emitter->vector_axis = AXIS_COLUMN;
    open_vectors(emitter, tile);
    FOR_EACH (stage, kernel->stages)
        if (stage->body)
            hoist(emitter, stage->body);
    open_rows(emitter, tile);
    add_binding(emitter, FORM_VECTOR, kernel->anchor, declare(emitter, "vf32", "tile.vector(r, v)"));
    FOR_EACH (stage, kernel->stages)
        if (stage->body)
            emit_map_stage(emitter, stage);
    FOR_EACH (stage, kernel->stages)
        emit_stage_write(emitter, stage);
    close_scope(emitter);
    close_scope(emitter);
}

void emit_shallow_matmul(Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    Expr *const *sizes = kernel->domain.at;
    ExprPool *pool = sizes[0]->pool;
    Tile tile = choose_tile(kernel);
    int rows = tile.rows * THREAD_ROWS, columns = tile.vectors * STEP;
    Expr *down = expr_ceil_div(sizes[AXIS_ROW], expr_index(pool, rows));
    Expr *across = expr_ceil_div(sizes[AXIS_COLUMN], expr_index(pool, columns));
    Expr *tiles = expr_mul(sizes[AXIS_BATCH], expr_mul(down, across));

    begin_function(emitter);
    emitter->lanes = VECTOR;
    if (indices_fit_narrow(kernel, &kernel->domain))
        emitter->index_type = "int32_t";
    const char *type = emitter->index_type;
    LINE(emitter, "u%s task = team_number<u%s>(blockIdx.x);", type, type);
    LINE(emitter, "if (task >= %s) return;", emit_scalar(emitter, tiles));
    LINE(emitter, "%s first_column = task %% %d * %d;", type, (int)across->integer, columns);
    LINE(emitter, "task /= %d;", (int)across->integer);
    const char *row_tiles = emit_scalar(emitter, down);
    LINE(emitter, "%s first_row = task %% (%s) * %d, i0 = task / (%s);", type, row_tiles, rows, row_tiles);
    emitter->scope->axes = 1U << AXIS_BATCH;
    LINE(emitter, "WarpTile<format_%s, %d, %d> tile = {};", dtype_name(kernel->anchor->operands[0]->dtype),
         tile.rows, tile.vectors);
    await_earlier_kernels(emitter);
    prefetch_for_epilogue(emitter, tile);
    emit_products(emitter, tile);
    emit_epilogue(emitter, tile);
    end_gpu_kernel(emitter, (Block){BLOCK_WARPS * WARP, WARP, 1},
                   expr_ceil_div(tiles, expr_index(pool, BLOCK_WARPS)), cuda_shallow_matmul);
}
