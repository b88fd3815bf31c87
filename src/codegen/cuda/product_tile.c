#include "codegen/cuda/product_tile.h"

static Expr *tiles_along(const Kernel *kernel, int axis, int lines) {
    Expr *extent = kernel->domain.at[axis];
    return expr_ceil_div(extent, expr_index(extent->pool, lines));
}

Expr *tile_count(const Kernel *kernel, ProductTile tile) {
    return expr_mul(kernel->domain.at[AXIS_BATCH], expr_mul(tiles_along(kernel, AXIS_ROW, tile.rows),
                                                            tiles_along(kernel, AXIS_COLUMN, tile.columns)));
}

void define_tile_corner(Emitter *emitter, ProductTile tile) {
    const char *type = emitter->index_type;
    int across = (int)tiles_along(emitter->kernel, AXIS_COLUMN, tile.columns)->integer;
    LINE(emitter, "%s first_column = task %% %d * %d;", type, across, tile.columns);
    LINE(emitter, "task /= %d;", across);
    const char *down = emit_scalar(emitter, tiles_along(emitter->kernel, AXIS_ROW, tile.rows));
    LINE(emitter, "%s first_row = task %% (%s) * %d, i0 = task / (%s);", type, down, tile.rows, down);
    emitter->scope->axes = 1U << AXIS_BATCH;
}

void open_unrolled(Emitter *emitter, const char *counter, int count, uint32_t axes) {
    LINE(emitter, "#pragma unroll");
    LINE(emitter, "for (int %s = 0; %s < %d; %s++) {", counter, counter, count, counter);
    open_scope(emitter, axes);
}

const char *clamped_line(Emitter *emitter, const char *line, Expr *extent, int tile_lines) {
    if (expr_exact_quotient(extent, expr_index(extent->pool, tile_lines)))
        return line;
    return FORMAT(emitter, "smaller<%s>(%s, %s - 1)", emitter->index_type, line,
                  emit_scalar(emitter, extent));
}

static void open_results(Emitter *emitter, int axis, const char *counter, int count, const char *position,
                         int covered) {
    Expr *extent = emitter->kernel->domain.at[axis];
    open_unrolled(emitter, counter, count, 1U << axis);
    LINE(emitter, "%s i%d = %s;", emitter->index_type, axis, position);
    if (!expr_exact_quotient(extent, expr_index(extent->pool, covered)))
        LINE(emitter, "if (i%d >= %s) break;", axis, emit_scalar(emitter, extent));
}

static void open_vectors(Emitter *emitter, ProductTile tile) {
    open_results(emitter, AXIS_COLUMN, "v", tile.columns / TILE_COLUMN_UNIT,
                 "first_column + tile.vector_start(v)", tile.columns);
}

static void open_rows(Emitter *emitter, ProductTile tile) {
    open_results(emitter, AXIS_ROW, "r", tile.thread_rows, "first_row + tile.row(r)", tile.rows);
}

ExprList epilogue_matrices(const Kernel *kernel) {
    const uint32_t matrix = 1U << AXIS_ROW | 1U << AXIS_COLUMN;
    ExprList expressions = kernel_expressions(kernel), reads = {0};
    FOR_EACH (at, expressions) {
        Expr *read = *at;
        if (read->op == OP_READ && !kernel_stage(kernel, read->node) && expr_is(read->args[0], true) &&
            (read->axes & matrix) == matrix && !(read->args[1]->uses & USES_MEMORY))
            PUSH(read->pool->arena, reads, read);
    }
    return reads;
}

void prefetch_for_epilogue(Emitter *emitter, ProductTile tile) {
    ExprList reads = epilogue_matrices(emitter->kernel);
    FOR_EACH (at, reads) {
        const Expr *read = *at;
        open_vectors(emitter, tile);
        open_rows(emitter, tile);
        LINE(emitter, "prefetch(%s + %s);", buffer_name(emitter, read->node),
             emit_scalar(emitter, read->args[1]));
        close_scope(emitter);
        close_scope(emitter);
    }
}

// A row past the end repeats the last, so that no branch keeps the loads apart. It may read what the last row
// has overwritten, so it must not be checked.
static void open_computed_rows(Emitter *emitter, ProductTile tile) {
    FOR_EACH (stage, emitter->kernel->stages)
        if (stage->body && stage->body->uses & USES_CHECK) {
            open_rows(emitter, tile);
            return;
        }
    open_unrolled(emitter, "r", tile.thread_rows, 1U << AXIS_ROW);
    LINE(emitter, "%s i%d = %s;", emitter->index_type, AXIS_ROW,
         clamped_line(emitter, "first_row + tile.row(r)", emitter->kernel->domain.at[AXIS_ROW], tile.rows));
}

// The compiler moves no load ahead of a store, so all the stores come last.
void emit_tile_epilogue(Emitter *emitter, ProductTile tile) {
    const Kernel *kernel = emitter->kernel;
    emitter->vector_axis = AXIS_COLUMN;
    for (int i = 0; i < kernel->stages.count; i++)
        if (kernel->stages.items[i].stored)
            LINE(emitter, "%s results%d[%d][%d];", vector_type(emitter, kernel->stages.items[i].node->dtype),
                 i, tile.columns / TILE_COLUMN_UNIT, tile.thread_rows);
    open_vectors(emitter, tile);
    FOR_EACH (stage, kernel->stages)
        if (stage->body)
            hoist(emitter, stage->body);
    open_computed_rows(emitter, tile);
    add_binding(emitter, FORM_VECTOR, kernel->anchor, declare(emitter, "vf32", "tile.vector(r, v)"));
    for (int i = 0; i < kernel->stages.count; i++) {
        const Stage *stage = &kernel->stages.items[i];
        if (stage->body)
            emit_map_stage(emitter, stage);
        if (stage->stored)
            LINE(emitter, "results%d[v][r] = %s;", i, find_binding(emitter, FORM_VECTOR, stage->node));
    }
    close_scope(emitter);
    close_scope(emitter);

    open_vectors(emitter, tile);
    open_rows(emitter, tile);
    for (int i = 0; i < kernel->stages.count; i++) {
        const Stage *stage = &kernel->stages.items[i];
        if (stage->stored)
            emit_write(emitter, stage->node, stage->offset, stage->guard,
                       FORMAT(emitter, "results%d[v][r]", i));
    }
    close_scope(emitter);
    close_scope(emitter);
}
