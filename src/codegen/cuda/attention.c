// Calls of the generated attention kernels.
#include "codegen/cuda/cuda.h"
#include "ir/gradients.h"

// The attention*.cuh, which the build embeds.
extern const char cuda_attention[], cuda_tensor_attention[];

// Which template to call, and how to launch it.
typedef struct Shape {
    const char *function, *support;
    int threads;
    Expr *row_blocks, *column_blocks;
} Shape;

static Shape shape_for_tiles(Emitter *emitter, int64_t queries) {
    enum { THREADS = 128, MAX_COLUMNS = 128 };
    Expr *const *sizes = emitter->kernel->domain.at;
    ExprPool *pool = sizes[0]->pool;
    int64_t columns = WARP;
    while (columns < MAX_COLUMNS && columns < expr_example(sizes[AXIS_COLUMN]))
        columns *= 2;
    return (Shape){FORMAT(emitter, "attend<%d, %d>", (int)queries, (int)(columns / WARP)), cuda_attention,
                   THREADS, expr_ceil_div(sizes[AXIS_ROW], expr_index(pool, queries)),
                   expr_binary(OP_MAX, expr_ceil_div(sizes[AXIS_COLUMN], expr_index(pool, columns)),
                               expr_index(pool, 1))};
}

// How many threads span a key or a value with a vector each, or zero unless a warp can.
static int group_width(const Kernel *kernel, int lanes) {
    int group = 1;
    for (int i = ROLE_QUERY; i <= ROLE_VALUE; i++) {
        const Port *port = &kernel->ports.items[i];
        Expr *depth = port->domain.at[AXIS_COLUMN];
        if (depth->op != OP_CONSTANT || depth->integer < 1 || depth->integer % lanes ||
            depth->integer > (int64_t)WARP * lanes ||
            !is_aligned(port->value->args[1], &port->domain, AXIS_COLUMN, lanes))
            return 0;
        while ((int64_t)group * lanes < depth->integer)
            group *= 2;
    }
    return group;
}

static bool suits_tensor_cores(const Emitter *emitter) {
    enum { LANES = 8, MAX_DEPTH = 128 };
    const Kernel *kernel = emitter->kernel;
    const Expr *depth = kernel->domain.at[AXIS_COLUMN];
    bool suits = emitter->target->capability >= TENSOR_CORE_CAPABILITY &&
                 dtype_bytes(kernel->anchor->dtype) == 2 && depth->op == OP_CONSTANT && depth->integer > 0 &&
                 depth->integer <= MAX_DEPTH && depth->integer % LANES == 0 &&
                 is_aligned(kernel->stages.items->offset, &kernel->domain, AXIS_COLUMN, LANES);
    for (int i = ROLE_QUERY; i <= ROLE_VALUE; i++) {
        const Port *port = &kernel->ports.items[i];
        suits &= port->value->dtype == kernel->anchor->dtype && port->domain.at[AXIS_COLUMN] == depth &&
                 port_vector_read(port, AXIS_COLUMN);
    }
    return suits;
}

// Shared memory limits the keys of a tile, and registers the queries of a warp.
static Shape shape_for_tensor_cores(Emitter *emitter) {
    enum { THREADS = 128, BAND = 16, SHALLOW = 64, MANY_QUERIES = 1024 };
    Expr *const *sizes = emitter->kernel->domain.at;
    ExprPool *pool = sizes[0]->pool;
    int depth = (int)sizes[AXIS_COLUMN]->integer;
    int bands = depth <= SHALLOW && emitter->kernel->ports.count <= ROLE_MASK &&
                        expr_example(sizes[AXIS_ROW]) >= MANY_QUERIES
                    ? 2
                    : 1;
    return (Shape){
        FORMAT(emitter, "attend_on_tensor_cores<%d, %d, %d>", depth, bands, depth <= SHALLOW ? 64 : 32),
        cuda_tensor_attention, THREADS,
        expr_ceil_div(sizes[AXIS_ROW], expr_index(pool, (int64_t)THREADS / WARP * BAND * bands)),
        expr_index(pool, 1)};
}

bool attention_is_large(const Kernel *kernel) {
    enum { FEW_PRODUCTS = 1 << 22 };
    Expr *products = expr_mul(dims_product(kernel->anchor->graph->pool, &kernel->domain),
                              kernel->ports.items[ROLE_KEY].domain.at[AXIS_ROW]);
    return expr_example(products) > FEW_PRODUCTS && expr_example(kernel->domain.at[AXIS_ROW]) > FEW_QUERIES;
}

bool attention_uses_tensor_cores(const Emitter *emitter) {
    return attention_is_large(emitter->kernel) && suits_tensor_cores(emitter);
}

static Shape choose_shape(Emitter *emitter, int64_t keys) {
    enum { MANY_ROWS = 1 << 12, KEYS_IN_FLIGHT = 4, MAX_THREADS = 512 };
    const Kernel *kernel = emitter->kernel;
    Expr *const *sizes = kernel->domain.at;
    if (attention_uses_tensor_cores(emitter))
        return shape_for_tensor_cores(emitter);
    // A block that takes several queries reads the keys once for all of them.
    if (expr_example(sizes[AXIS_ROW]) > FEW_QUERIES &&
        expr_example(expr_mul(sizes[AXIS_BATCH], sizes[AXIS_ROW])) >= MANY_ROWS)
        return shape_for_tiles(emitter, 32 / dtype_bytes(dtype_for_arithmetic(kernel->anchor->dtype)));
    int bytes = dtype_bytes(kernel->ports.items[ROLE_KEY].value->dtype);
    int lanes = emitter->target->vector_bytes / bytes;
    int group = bytes > 1 ? group_width(kernel, lanes) : 0;
    if (!group)
        return shape_for_tiles(emitter, 1);
    emitter->lanes = lanes;
    int threads = 2 * WARP;
    while (threads < MAX_THREADS && (int64_t)threads / group * KEYS_IN_FLIGHT < keys)
        threads *= 2;
    return (Shape){FORMAT(emitter, "attend_alone<%d>", group), cuda_attention, threads, sizes[AXIS_ROW],
                   expr_index(sizes[0]->pool, 1)};
}

static void declare_matrix(Emitter *emitter, const char *name, const Node *node, Expr *offset, Expr *row,
                           Expr *column) {
    Dims corner = {3, {expr_axis(AXIS_BATCH, emitter->kernel->domain.at[AXIS_BATCH]), row, column}};
    const char *start = emit_scalar(emitter, expr_substitute(offset, &corner, NULL));
    LINE(emitter, "auto %s = matrix<format_%s>(%s + %s, %s);", name, dtype_name(node->dtype),
         buffer_name(emitter, node), start, emit_scalar(emitter, expr_stride(offset, AXIS_ROW)));
}

static void declare_matrices(Emitter *emitter, Expr *first_key) {
    static const char *const names[] = {"query", "key", "value", "mask"};
    const Kernel *kernel = emitter->kernel;
    Expr *zero = expr_index(first_key->pool, 0);
    for (int i = 0; i < kernel->ports.count; i++) {
        const Expr *read = kernel->ports.items[i].value;
        declare_matrix(emitter, names[i], read->node, read->args[1],
                       i == ROLE_KEY || i == ROLE_VALUE ? first_key : zero,
                       i == ROLE_MASK ? first_key : zero);
    }
    declare_matrix(emitter, "result", kernel->anchor, kernel->stages.items->offset, zero, zero);
}

void emit_gpu_attention(Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    const Node *node = kernel->anchor;
    ExprPool *pool = node->graph->pool;
    Expr *const *sizes = kernel->domain.at;
    const Dims *keys = &kernel->ports.items[ROLE_KEY].domain;
    Expr *pieces = node->in_pieces ? node->sizes.at[node->sizes.rank - 3] : expr_index(pool, 1);
    Expr *length = expr_ceil_div(keys->at[AXIS_ROW], pieces);
    Expr *first_key = expr_mul(expr_binary(OP_MOD, expr_axis(AXIS_BATCH, sizes[AXIS_BATCH]), pieces), length);
    Shape shape = choose_shape(emitter, expr_example(length));
    Expr *blocks = expr_mul(shape.row_blocks, shape.column_blocks);

    begin_function(emitter);
    LINE(emitter, "int64_t i0 = blockIdx.x / (uint32_t)(%s);", emit_scalar(emitter, blocks));
    emitter->scope->axes = 1U << AXIS_BATCH;
    declare_matrices(emitter, first_key);
    LINE(emitter, "Attention<%s> job = {};", element_type(dtype_for_arithmetic(node->dtype)));
    const struct {
        const char *name;
        Expr *size;
    } fields[] = {{"queries", sizes[AXIS_ROW]},
                  {"keys", expr_binary(OP_MIN, length, expr_sub(keys->at[AXIS_ROW], first_key))},
                  {"depth", keys->at[AXIS_COLUMN]},
                  {"value_depth", sizes[AXIS_COLUMN]},
                  {"column_blocks", shape.column_blocks}};
    for (int i = 0; i < COUNT_OF(fields); i++)
        LINE(emitter, "job.%s = %s;", fields[i].name, emit_scalar(emitter, fields[i].size));
    LINE(emitter, "job.block = blockIdx.x %% (uint32_t)(%s);", emit_scalar(emitter, blocks));
    LINE(emitter, "job.scale = %s[0], job.causal = %d;", emit_vector(emitter, node->scale), node->causal);
    if (node->in_pieces)
        LINE(emitter, "job.empty_logsumexp = minus_infinity<float>();");
    FOR_EACH (logsumexp, kernel->results)
        LINE(emitter, "job.logsumexp = %s + i0 * job.queries;", buffer_name(emitter, *logsumexp));
    LINE(emitter, "%s(job, query, key, value, %s, result);", shape.function,
         kernel->ports.count > ROLE_MASK ? "mask" : "NoMask()");
    end_gpu_kernel(emitter, (Block){shape.threads, 1, 1}, expr_mul(sizes[AXIS_BATCH], blocks), shape.support);
}
