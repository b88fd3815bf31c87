// The call of the generated matmul that reads int8 weights.
#include "codegen/cuda/cuda.h"

// int8_matmul.cuh, which the build embeds.
extern const char cuda_int8_matmul[];

// The address of a matrix of the batch from `row` on.
static const char *corner(Emitter *emitter, const Node *node, Expr *offset, Expr *row) {
    Dims point = {
        3, {expr_axis(AXIS_BATCH, emitter->kernel->domain.at[AXIS_BATCH]), row, expr_index(row->pool, 0)}};
    const char *start = emit_scalar(emitter, expr_substitute(offset, &point, NULL));
    return FORMAT(emitter, "%s + %s", buffer_name(emitter, node), start);
}

// The address of the first column, and the stride to the next.
static const char *columns_of(Emitter *emitter, const Expr *read) {
    if (!read)
        return "nullptr, 0";
    const char *first = corner(emitter, read->node, read->args[1], expr_index(read->pool, 0));
    return FORMAT(emitter, "%s, %s", first, emit_scalar(emitter, expr_stride(read->args[1], AXIS_COLUMN)));
}

void emit_int8_matmul(Emitter *emitter) {
    enum { FEWEST_ROWS = 8 };
    const Kernel *kernel = emitter->kernel;
    const Port *left = &kernel->ports.items[0];
    const Compact *weights = &kernel->ports.items[1].compact;
    Expr *const *sizes = kernel->domain.at;
    ExprPool *pool = sizes[0]->pool;
    int threads = INT8_TILE_COLUMNS, rows = INT8_TILE_ROWS;
    while (rows > FEWEST_ROWS && sizes[AXIS_ROW]->high <= rows / 2)
        rows /= 2;
    Expr *row_tiles = expr_ceil_div(sizes[AXIS_ROW], expr_index(pool, rows));
    Expr *column_tiles = expr_ceil_div(sizes[AXIS_COLUMN], expr_index(pool, threads));

    begin_function(emitter);
    // Blocks that share their weights run together.
    const char *down = emit_scalar(emitter, row_tiles), *across = emit_scalar(emitter, column_tiles);
    LINE(emitter, "uint32_t tile = blockIdx.x / (uint32_t)(%s);", down);
    LINE(emitter, "int64_t i0 = tile / %s, i1 = (int64_t)(blockIdx.x %% (uint32_t)(%s)) * %d;", across, down,
         rows);
    emitter->scope->axes = 1U << AXIS_BATCH | 1U << AXIS_ROW;
    Expr *first_row = expr_axis(AXIS_ROW, sizes[AXIS_ROW]);
    const char *scaling = weights->scale
                              ? FORMAT(emitter, "Scaled<format_%s, %d>", dtype_name(weights->scale->dtype),
                                       (int)weights->group->integer)
                              : "Unscaled";
    LINE(emitter, "Int8Matmul<format_%s, %d, %d, %d, %s> job;", dtype_name(left->value->dtype), rows,
         (int)left->domain.at[AXIS_COLUMN]->integer, (int)sizes[AXIS_COLUMN]->integer, scaling);
    const Expr *read = left->value;
    LINE(emitter, "job.left = {%s, %s};", corner(emitter, read->node, read->args[1], first_row),
         emit_scalar(emitter, expr_stride(read->args[1], AXIS_ROW)));
    LINE(emitter, "job.weights = {%s};", columns_of(emitter, weights->read));
    if (weights->scale)
        LINE(emitter, "job.scaling = {{%s}, {%s}};", columns_of(emitter, weights->scale),
             columns_of(emitter, weights->zero));
    LINE(emitter, "job.result = %s;",
         corner(emitter, kernel->anchor, kernel->stages.items->offset, first_row));
    LINE(emitter, "job.rows = %s - i1;", emit_scalar(emitter, sizes[AXIS_ROW]));
    LINE(emitter, "job.block_column = tile %% %s * THREADS;", across);
    LINE(emitter, "job.prefetch_weights();");
    await_earlier_kernels(emitter);
    LINE(emitter, "job.run();");
    end_gpu_kernel(emitter, (Block){threads, 1, 1},
                   expr_mul(sizes[AXIS_BATCH], expr_mul(row_tiles, column_tiles)), cuda_int8_matmul);
}
