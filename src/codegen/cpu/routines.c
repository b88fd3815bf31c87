// Kernels that call a precompiled routine, with the prologues and the epilogue that it calls back.
#include "codegen/cpu/cpu.h"
#include "codegen/stages.h"
#include "ir/gradients.h"

#include <inttypes.h>

#define TILE_PARAMETERS "(const braze_call *call, const braze_tile *tile)"

// Opens the loop over a tile's rows, which run along `row_axis`. Each is then at `data`.
static void open_rows(Emitter *emitter, int row_axis, int column_axis, const ExprList *roots) {
    const char *real = element_type(emitter->kernel->anchor->dtype);
    emitter->vector_axis = column_axis;
    LINE(emitter, "int64_t i0 = tile->batch, row = tile->row, rows = tile->rows, stride = tile->stride;");
    LINE(emitter, "int64_t column = tile->column, columns = tile->columns;");
    LINE(emitter, "%s *data = tile->data;", real);
    emitter->scope->axes = 1U << AXIS_BATCH;
    FOR_EACH (root, *roots)
        hoist(emitter, *root);
    LINE(emitter, "for (int64_t i%d = row; i%d < row + rows; i%d++, data += stride) {", row_axis, row_axis,
         row_axis);
    open_scope(emitter, 1U << row_axis);
    FOR_EACH (root, *roots)
        hoist(emitter, *root);
}

// The element is then at `data + j`.
static void open_tile(Emitter *emitter, int row_axis, int column_axis, const ExprList *roots) {
    open_rows(emitter, row_axis, column_axis, roots);
    LINE(emitter, "for (int64_t j = 0; j < columns; j += LANES) {");
    open_scope(emitter, 1U << column_axis);
    LINE(emitter, "int64_t i%d = column + j;", column_axis);
    if (emitter->has_tail)
        LINE(emitter, "int n = min_index(columns - j, LANES);");
}

static void close_tile(Emitter *emitter, const char *name) {
    close_scope(emitter);
    close_scope(emitter);
    end_function(emitter, FORMAT(emitter, "static void " KERNEL_NAME "_%s" TILE_PARAMETERS, name));
}

// A tile's rows lie too far apart for the processor to follow. A matmul finishes a few at a time, so the
// next few arrive while it sums them.
static void prefetch_later_rows(Emitter *emitter, const Stage *stage) {
    enum { ROWS_AHEAD = 6 };
    ExprList accesses = stage_accesses(emitter->kernel, stage);
    FOR_EACH (access, accesses) {
        Expr *offset = (*access)->args[1];
        Expr *down = expr_stride(offset, AXIS_ROW);
        if (down && !expr_is(down, 0) && offset_steps_by_one(offset, AXIS_COLUMN))
            LINE(emitter, "__builtin_prefetch(%s + %s + %d * %s);", buffer_name(emitter, (*access)->node),
                 emit_scalar(emitter, offset), ROWS_AHEAD, emit_scalar(emitter, down));
    }
}

static void emit_finish(Emitter *emitter, Expr *columns) {
    const Kernel *kernel = emitter->kernel;
    begin_function(emitter);
    emitter->has_tail = !expr_exact_quotient(columns, expr_index(columns->pool, emitter->lanes));
    ExprList roots = {0};
    FOR_EACH (stage, kernel->stages) {
        if (stage->body)
            PUSH(emitter->arena, roots, stage->body);
        if (stage->stored)
            PUSH(emitter->arena, roots, stage->offset);
    }
    open_tile(emitter, AXIS_ROW, AXIS_COLUMN, &roots);
    const char *real = dtype_name(kernel->anchor->dtype);
    const char *result = declare(emitter, FORMAT(emitter, "v%s", real),
                                 FORMAT(emitter, "load_%s(data + j, %s)", real, active_count(emitter)));
    add_binding(emitter, FORM_VECTOR, kernel->anchor, result);
    FOR_EACH (stage, kernel->stages)
        if (stage->body)
            emit_map_stage(emitter, stage);
    FOR_EACH (stage, kernel->stages)
        emit_stage_write(emitter, stage);
    FOR_EACH (stage, kernel->stages)
        prefetch_later_rows(emitter, stage);
    close_tile(emitter, "finish");
}

static Port fetched_runs(const Port *port) {
    bool is_whole =
        reads_are_contiguous(port->value, AXIS_COLUMN) || reads_are_contiguous(port->value, AXIS_ROW);
    return is_whole ? (Port){0} : port_in_runs(port);
}

static bool is_better_transposed(const Port *port) {
    return !reads_are_contiguous(port->value, AXIS_COLUMN) ||
           (expr_is(port->domain.at[AXIS_COLUMN], 1) && reads_are_contiguous(port->value, AXIS_ROW));
}

// The read of an operand that the routine takes from memory by itself, or NULL.
static const Expr *located_read(const Port *port) {
    return port->compact.read ? port->compact.read : port_direct_read(port);
}

const char *corner_address(Emitter *emitter, const Node *node, Expr *offset, Expr *batch) {
    Expr *zero = expr_index(offset->pool, 0);
    const char *corner = emit_scalar(emitter, expr_substitute(offset, &(Dims){3, {batch, zero, zero}}, NULL));
    return FORMAT(emitter, "%s + %s", buffer_name(emitter, node), corner);
}

// The address of what is read for the first element of matrix `i0`.
static const char *first_address(Emitter *emitter, const Port *port, const Expr *read) {
    return corner_address(emitter, read->node, read->args[1],
                          expr_axis(AXIS_BATCH, port->domain.at[AXIS_BATCH]));
}

static void emit_fetch_of_runs(Emitter *emitter, Port runs, const char *name) {
    int64_t length = runs.domain.at[AXIS_COLUMN]->low;
    open_rows(emitter, AXIS_ROW, AXIS_COLUMN, &(ExprList){&runs.value, 1, 1});
    LINE(emitter, "for (int64_t i%d = column / %" PRId64 ", j = 0; j < columns; i%d++) {", AXIS_RUN, length,
         AXIS_RUN);
    open_scope(emitter, 1U << AXIS_RUN);
    hoist(emitter, runs.value);
    LINE(emitter,
         "int64_t start = i%d * %" PRId64 " - column, end = min_index(start + %" PRId64 ", columns);",
         AXIS_RUN, length, length);
    LINE(emitter, "for (int n; j < end; j += n) {");
    open_scope(emitter, 1U << AXIS_COLUMN);
    LINE(emitter, "int64_t i%d = j - start;", AXIS_COLUMN);
    LINE(emitter, "n = min_index(end - j, LANES);");
    LINE(emitter, "store_%s(data + j, %s, n);", dtype_name(runs.value->dtype),
         emit_vector(emitter, runs.value));
    close_scope(emitter);
    close_tile(emitter, name);
}

// Returns whether it fetches tiles of the transposed matrix.
static bool emit_operand_function(Emitter *emitter, const Port *port, const char *name) {
    begin_function(emitter);
    const Expr *read = located_read(port);
    if (read) {
        emitter->scope->axes = 1U << AXIS_BATCH;
        LINE(emitter, "return %s;", first_address(emitter, port, read));
        end_function(emitter,
                     FORMAT(emitter,
                            "static const void *" KERNEL_NAME "_%s(const braze_call *call, int64_t i0)",
                            name));
        return false;
    }
    emitter->has_tail = true;
    Port runs = fetched_runs(port);
    if (runs.value) {
        emit_fetch_of_runs(emitter, runs, name);
        return false;
    }
    bool transposed = is_better_transposed(port);
    Expr *value = port->value;
    open_tile(emitter, transposed ? AXIS_COLUMN : AXIS_ROW, transposed ? AXIS_ROW : AXIS_COLUMN,
              &(ExprList){&value, 1, 1});
    LINE(emitter, "store_%s(data + j, %s, n);", dtype_name(value->dtype), emit_vector(emitter, value));
    close_tile(emitter, name);
    return transposed;
}

// ---- the routine's description ----

static const char *element_name(Dtype dtype) {
    return dtype == DTYPE_BF16  ? "BRAZE_ELEMENT_BF16"
           : dtype == DTYPE_F16 ? "BRAZE_ELEMENT_F16"
           : dtype == DTYPE_I8  ? "BRAZE_ELEMENT_I8"
                                : "BRAZE_ELEMENT_REAL";
}

static void set_scaling(Emitter *emitter, const char *name, const Port *port) {
    const Compact *compact = &port->compact;
    LINE(emitter, "braze_scaling scaling = {.group = %s, .scale_element = %s};",
         emit_scalar(emitter, compact->group), element_name(compact->scale->dtype));
    const struct {
        const char *name;
        const Expr *read;
    } tables[] = {{"scale", compact->scale}, {"zero", compact->zero}};
    for (int i = 0; i < COUNT_OF(tables) && tables[i].read; i++)
        LINE(emitter, "scaling.%ss = %s, scaling.%s_stride = %s;", tables[i].name,
             first_address(emitter, port, tables[i].read), tables[i].name,
             emit_scalar(emitter, expr_stride(tables[i].read->args[1], AXIS_COLUMN)));
    LINE(emitter, "job.%s.scaling = &scaling;", name);
}

static void set_operand(Emitter *emitter, const char *name, const Port *port, bool transposed) {
    const Expr *read = located_read(port);
    if (!read) {
        LINE(emitter, "job.%s = (braze_operand){.fetch = " KERNEL_NAME "_%s, .fetch_transposed = %d};", name,
             name, transposed);
        return;
    }
    // A dimension of one element may claim any stride, and a unit stride keeps the routine on its fast path.
    const char *strides[2];
    for (int axis = AXIS_ROW; axis <= AXIS_COLUMN; axis++)
        strides[axis - AXIS_ROW] =
            expr_is(port->domain.at[axis], 1) ? "1" : emit_scalar(emitter, expr_stride(read->args[1], axis));
    LINE(emitter, "job.%s = (braze_operand){" KERNEL_NAME "_%s, %s, %s};", name, name, strides[0],
         strides[1]);
    if (port->compact.read)
        LINE(emitter, "job.%s.element = %s;", name, element_name(read->dtype));
    if (port->compact.scale)
        set_scaling(emitter, name, port);
}

static void set_size(Emitter *emitter, const char *field, Expr *size) {
    LINE(emitter, "job.%s = %s;", field, emit_scalar(emitter, size));
}

static void describe_matmul(Emitter *emitter, const Kernel *kernel) {
    set_size(emitter, "batch", kernel->domain.at[AXIS_BATCH]);
    set_size(emitter, "m", kernel->domain.at[AXIS_ROW]);
    set_size(emitter, "n", kernel->domain.at[AXIS_COLUMN]);
    set_size(emitter, "k", node_depth(kernel->anchor));
    LINE(emitter, "job.panel = %" PRId64 ";", kernel->anchor->panel);
    describe_ending(emitter);
}

static void describe_convolution(Emitter *emitter, const Kernel *kernel) {
    const Node *node = kernel->anchor;
    const Window *window = &node->window;
    Expr *const *weights = node->operands[1]->sizes.at;
    set_size(emitter, "images", node->sizes.at[0]);
    set_size(emitter, "groups", weights[0]);
    set_size(emitter, "group_outputs", weights[1]);
    set_size(emitter, "group_inputs", weights[2]);
    for (int i = 0; i < 3; i++) {
        set_size(emitter, FORMAT(emitter, "input_size[%d]", i), node->operands[0]->sizes.at[2 + i]);
        set_size(emitter, FORMAT(emitter, "output_size[%d]", i), node->sizes.at[2 + i]);
        set_size(emitter, FORMAT(emitter, "taps[%d]", i), weights[3 + i]);
        LINE(emitter,
             "job.stride[%d] = %" PRId64 ", job.padding[%d] = %" PRId64 ", job.dilation[%d] = %" PRId64 ";",
             i, window->stride[i], i, window->padding[i], i, window->dilation[i]);
    }
    LINE(emitter, "job.transposed = %d;", window->transposed);
    LINE(emitter, "job.keeps_groups_apart = %d;", !node->spans_groups);
    LINE(emitter, "job.weights = %s;", buffer_name(emitter, kernel->ports.items[1].value->node));
    LINE(emitter, "job.panel = %" PRId64 ";", node->panel);
    describe_ending(emitter);
}

static void describe_attention(Emitter *emitter, const Kernel *kernel) {
    const Dims *keys = &kernel->ports.items[ROLE_KEY].domain;
    set_size(emitter, "batch", kernel->domain.at[AXIS_BATCH]);
    set_size(emitter, "queries", kernel->domain.at[AXIS_ROW]);
    set_size(emitter, "keys", keys->at[AXIS_ROW]);
    set_size(emitter, "depth", keys->at[AXIS_COLUMN]);
    set_size(emitter, "value_depth", kernel->domain.at[AXIS_COLUMN]);
    LINE(emitter, "job.scale = %s[0];", emit_vector(emitter, kernel->anchor->scale));
    LINE(emitter, "job.causal = %d;", kernel->anchor->causal);
    if (kernel->ports.count > ROLE_MASK)
        LINE(emitter, "job.mask_shared = %d;",
             !(kernel->ports.items[ROLE_MASK].value->axes & 1U << AXIS_ROW));
    FOR_EACH (logsumexp, kernel->results)
        LINE(emitter, "job.logsumexp = %s;", buffer_name(emitter, *logsumexp));
}

static void emit_sort(Emitter *emitter, const Node *sort) {
    const Node *keys = sort->operands[0];
    int last = sort->sizes.rank - 1;
    Dims rows = dims_slice(&sort->sizes, 0, last);
    begin_function(emitter);
    LINE(emitter, "braze_sort job = {.keys = %s, .positions = %s};", buffer_name(emitter, keys),
         buffer_name(emitter, sort));
    set_size(emitter, "rows", dims_product(sort->graph->pool, &rows));
    set_size(emitter, "length", keys->sizes.at[last]);
    set_size(emitter, "keep", sort->sizes.at[last]);
    LINE(emitter, "call->routines->sort(call, &job);");
    end_function(emitter, "void " KERNEL_NAME "(const braze_call *call)");
}

// Tiles end short of a whole vector only where a group of this many columns ends.
static Expr *columns_in_a_group(const Kernel *kernel, int lanes) {
    const Node *node = kernel->anchor;
    Expr *const *weights = node->operands[1]->sizes.at;
    bool by_group = node->kind == NODE_CONVOLUTION && node->panel >= lanes &&
                    !(expr_is(weights[1], 1) && expr_is(weights[2], 1));
    return by_group ? weights[1] : kernel->domain.at[AXIS_COLUMN];
}

void emit_routine_kernel(Emitter *emitter) {
    static const struct {
        const char *name, *operands[4];
        void (*describe)(Emitter *emitter, const Kernel *kernel);
    } routines[] = {
        [NODE_MATMUL] = {"matmul", {"left", "right"}, describe_matmul},
        [NODE_CONVOLUTION] = {"convolution", {"input"}, describe_convolution},
        [NODE_ATTENTION] = {"attention", {"query", "key", "value", "mask"}, describe_attention},
    };
    const Kernel *kernel = emitter->kernel;
    const Node *node = kernel->anchor;
    if (!routines[node->kind].describe) {
        emit_sort(emitter, node);
        return;
    }
    const char *name = routines[node->kind].name;
    const char *const *operands = routines[node->kind].operands;
    bool transposed[COUNT_OF(routines->operands)] = {0};
    for (int i = 0; i < kernel->ports.count && operands[i]; i++)
        transposed[i] = emit_operand_function(emitter, &kernel->ports.items[i], operands[i]);
    emit_finish(emitter, columns_in_a_group(kernel, emitter->lanes));

    begin_function(emitter);
    LINE(emitter, "braze_%s job = {.real = BRAZE_REAL_F%d, .finish = " KERNEL_NAME "_finish};", name,
         8 * dtype_bytes(node->dtype));
    routines[node->kind].describe(emitter, kernel);
    for (int i = 0; i < kernel->ports.count && operands[i]; i++)
        set_operand(emitter, operands[i], &kernel->ports.items[i], transposed[i]);
    LINE(emitter, "call->routines->%s(call, &job);", name);
    end_function(emitter, "void " KERNEL_NAME "(const braze_call *call)");
}
