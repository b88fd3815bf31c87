// A routine's tensors as batches of matrices, and how those lie in memory.
#include "schedule/steps.h"

// A tensor as a batch of matrices: the runs of its dimensions that make each of the three axes.
typedef struct Matrices {
    int begin[3], end[3];
    Dims domain;
} Matrices;

static Matrices as_matrices(const Dims *sizes, bool is_image) {
    int rank = sizes->rank;
    Matrices matrices = is_image
                            ? (Matrices){.begin = {0, 2, 1}, .end = {1, rank, 2}}
                            : (Matrices){.begin = {0, rank - 2, rank - 1}, .end = {rank - 2, rank - 1, rank}};
    for (int axis = AXIS_BATCH; axis <= AXIS_COLUMN; axis++) {
        Dims run = dims_slice(sizes, matrices.begin[axis], matrices.end[axis]);
        dims_push(&matrices.domain, dims_product(sizes->at[0]->pool, &run));
    }
    return matrices;
}

// The tensor's indices in terms of the three axes.
static Dims matrices_indices(const Matrices *matrices, const Dims *sizes) {
    Dims indices = {.rank = sizes->rank};
    for (int axis = AXIS_BATCH; axis <= AXIS_COLUMN; axis++) {
        Dims run = dims_slice(sizes, matrices->begin[axis], matrices->end[axis]);
        run = dims_unflatten(expr_axis(axis, matrices->domain.at[axis]), &run);
        for (int i = 0; i < run.rank; i++)
            indices.at[matrices->begin[axis] + i] = run.at[i];
    }
    return indices;
}

// A run that is evenly spaced gets its stride outright. The simplifier would not find that for sizes such as
// a - b, which it cannot tell are positive.
static Expr *matrices_offset(const Matrices *matrices, const Dims *sizes, const Dims *strides) {
    Dims indices = matrices_indices(matrices, sizes);
    ExprPool *pool = sizes->at[0]->pool;
    for (int axis = AXIS_BATCH; axis <= AXIS_COLUMN; axis++) {
        int innermost = -1;
        bool is_even = true;
        Expr *next = NULL;
        for (int i = matrices->end[axis] - 1; i >= matrices->begin[axis]; i--) {
            if (expr_is(sizes->at[i], 1))
                continue;
            innermost = next ? innermost : i;
            is_even &= !next || strides->at[i] == next;
            next = expr_mul(strides->at[i], sizes->at[i]);
        }
        for (int i = matrices->begin[axis]; is_even && i < matrices->end[axis]; i++)
            indices.at[i] = i == innermost ? expr_axis(axis, matrices->domain.at[axis]) : expr_index(pool, 0);
    }
    return dims_dot(pool, &indices, strides);
}

Port port_in_memory(const Schedule *schedule, Node *node, bool is_image) {
    Matrices matrices = as_matrices(&node->sizes, is_image);
    Expr *offset = matrices_offset(&matrices, &node->sizes, &schedule->values[node->id].strides);
    return (Port){matrices.domain, .value = node_read(node, offset, expr_bool(offset->pool, true))};
}

bool operand_is_packed(const Node *routine, int operand) {
    return operand == 1 && (routine->panel || routine->kind == NODE_CONVOLUTION);
}

Port port_create(const Schedule *schedule, const Node *routine, int operand) {
    Node *node = routine->operands[operand];
    ExprPool *pool = schedule->graph->pool;
    Port port = {0};
    if (operand_is_packed(routine, operand)) {
        Node *panels = node_sources(node).items[0];
        Expr *one = expr_index(pool, 1);
        return (Port){{3, {one, one, one}},
                      .value = node_read(panels, expr_index(pool, 0), expr_bool(pool, true))};
    }
    if (schedule->values[node->id].is_virtual) {
        Matrices matrices = as_matrices(&node->sizes, node_has_window(routine));
        Dims indices = matrices_indices(&matrices, &node->sizes);
        port.domain = matrices.domain;
        port.value = lower_loads(schedule, expr_substitute(node->loop.body, &indices, NULL));
    } else {
        port = port_in_memory(schedule, node, node_has_window(routine));
    }
    if (routine->reads_int8 && operand == 1)
        port.compact = match_aligned_int8(&port);
    if (routine->library || routine->generated)
        return port;
    // The CPU's routines take their operands in the type that they compute in.
    port.value = expr_cast(port.value, routine->dtype);
    if (routine->kind == NODE_MATMUL && routine->dtype == DTYPE_F32 && operand == 1)
        port.compact = match_compact(&port);
    return port;
}

Expr *port_direct_read(const Port *port) {
    Expr *read = port->value;
    if (read->op != OP_READ || !expr_is(read->args[0], true))
        return NULL;
    for (int axis = AXIS_ROW; axis <= AXIS_COLUMN; axis++) {
        const Expr *stride = expr_stride(read->args[1], axis);
        if (!stride || stride->axes || stride->uses & USES_MEMORY ||
            (stride->op == OP_CONSTANT ? stride->low : stride->example) < 0)
            return NULL;
    }
    return read;
}

Expr *port_vector_read(const Port *port, int axis) {
    enum { VECTOR_BYTES = 16 };
    Expr *read = port->value;
    if (read->op != OP_READ || !expr_is(read->args[0], true))
        return NULL;
    Expr *start = expr_sub(read->args[1], expr_axis(axis, port->domain.at[axis]));
    bool aligned =
        !(start->axes & 1U << axis) && !(start->uses & USES_MEMORY) &&
        expr_exact_quotient(start, expr_index(start->pool, VECTOR_BYTES / dtype_bytes(read->dtype)));
    return aligned ? read : NULL;
}

bool offset_steps_by_one(Expr *offset, int axis) {
    const Expr *stride = expr_stride(offset, axis);
    return stride && expr_is(stride, 1);
}

bool offset_is_contiguous(Expr *offset, int axis) {
    const Expr *stride = expr_stride(offset, axis);
    return stride && (expr_is(stride, 0) || expr_is(stride, 1));
}

bool reads_are_contiguous(Expr *value, int axis) {
    ExprList expressions = expr_parts(value);
    FOR_EACH (expr, expressions)
        if ((*expr)->op == OP_READ && !offset_is_contiguous((*expr)->args[1], axis))
            return false;
    return true;
}

Port port_in_runs(const Port *port) {
    Port best = {0};
    Dims axes = dims_axes(&port->domain);
    ExprList expressions = expr_parts(port->value);
    FOR_EACH (at, expressions) {
        const Expr *part = *at;
        if ((part->op != OP_FLOORDIV && part->op != OP_MOD) || part->args[0] != axes.at[AXIS_COLUMN])
            continue;
        Expr *length = part->args[1], *count = expr_exact_quotient(port->domain.at[AXIS_COLUMN], length);
        if (length->op != OP_CONSTANT || !count ||
            (best.value && length->low <= best.domain.at[AXIS_COLUMN]->low))
            continue;
        Port runs = {.domain = {4, {port->domain.at[AXIS_BATCH], port->domain.at[AXIS_ROW], length, count}}};
        Dims renamed = axes;
        renamed.at[AXIS_COLUMN] =
            expr_add(expr_mul(expr_axis(AXIS_RUN, count), length), expr_axis(AXIS_COLUMN, length));
        runs.value = expr_substitute(port->value, &renamed, NULL);
        if (reads_are_contiguous(runs.value, AXIS_COLUMN))
            best = runs;
    }
    return best;
}
