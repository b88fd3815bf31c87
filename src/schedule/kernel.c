// Making a kernel from a node, and asking about it.
#include "schedule/steps.h"

static Expr *load_to_read(Expr *expr, void *context) {
    const Schedule *schedule = context;
    if (expr->op != OP_LOAD)
        return expr;
    Dims indices = load_indices(expr);
    Expr *offset = dims_dot(expr->pool, &indices, &schedule->values[expr->node->id].strides);
    return node_read(expr->node, offset, expr->args[0]);
}

Expr *lower_loads(const Schedule *schedule, Expr *expr) {
    return expr_rewrite(expr, &(Map){0}, load_to_read, (void *)schedule);
}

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

Port port_create(const Schedule *schedule, const Node *routine, int operand) {
    Node *node = routine->operands[operand];
    ExprPool *pool = schedule->graph->pool;
    Port port = {0};
    if (operand == 1 && (routine->panel || routine->kind == NODE_CONVOLUTION)) {
        // The routine knows how packed weights lie, and needs only their address.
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
    if (routine->generated)
        return port;
    if (!routine->library)
        port.value = expr_cast(port.value, routine->dtype);
    if (!routine->library && routine->kind == NODE_MATMUL && routine->dtype == DTYPE_F32 && operand == 1)
        port.compact = match_compact(&port);
    if (routine->reads_int8 && operand == 1)
        port.compact = match_aligned_int8(&port);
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

bool offset_is_contiguous(Expr *offset, int axis) {
    const Expr *stride = expr_stride(offset, axis);
    return stride && (expr_is(stride, 0) || expr_is(stride, 1));
}

bool port_is_contiguous(const Port *port, int axis) {
    ExprList expressions = expr_parts(port->value);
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
        if (port_is_contiguous(&runs, AXIS_COLUMN))
            best = runs;
    }
    return best;
}

Kernel *kernel_create(const Schedule *schedule, Node *node) {
    Arena *arena = schedule->graph->arena;
    ExprPool *pool = schedule->graph->pool;
    Kernel *kernel = NEW(arena, Kernel);
    const Dims *strides = &schedule->values[node->id].strides;
    Stage stage = {.node = node, .guard = expr_bool(pool, true), .per_point = true};
    if (node_has_loop(node)) {
        const Loop *loop = &node->loop;
        kernel->domain = loop->domain;
        kernel->parallel = loop->parallel;
        stage.body = lower_loads(schedule, loop->body);
        stage.offset = lower_loads(schedule, dims_dot(pool, &loop->index, strides));
        if (node->kind == NODE_SCATTER)
            stage.guard = lower_loads(schedule, loop->guard);
        PUSH(arena, kernel->stages, stage);
        split_divided_axes(kernel);
        kernel->expressions = kernel_expressions(kernel).count;
        return kernel;
    }
    kernel->anchor = node;
    if (node_is_routine(node)) {
        Matrices matrices = as_matrices(&node->sizes, node_has_window(node));
        kernel->domain = matrices.domain;
        kernel->parallel = kernel->domain.rank;
        stage.offset = matrices_offset(&matrices, &node->sizes, strides);
        PUSH(arena, kernel->stages, stage);
        for (int i = 0; i < node->operand_count; i++) {
            Port port = port_create(schedule, node, i);
            PUSH(arena, kernel->ports, port);
        }
    }
    return kernel;
}

static void collect_stage(const Stage *stage, Map *seen, ExprList *list) {
    if (stage->body)
        expr_collect(stage->body, seen, list);
    expr_collect(stage->offset, seen, list);
    expr_collect(stage->guard, seen, list);
}

ExprList stage_expressions(const Stage *stage) {
    ExprList list = {0};
    collect_stage(stage, &(Map){0}, &list);
    return list;
}

ExprList kernel_expressions(const Kernel *kernel) {
    ExprList list = {0};
    Map seen = {0};
    FOR_EACH (stage, kernel->stages)
        collect_stage(stage, &seen, &list);
    return list;
}

bool stage_combines(const Stage *stage) {
    const Node *node = stage->node;
    return node_has_loop(node) && node->kind != NODE_MAP && !node->loop.overwrite;
}

Stage *kernel_stage(const Kernel *kernel, const Node *node) {
    FOR_EACH (stage, kernel->stages)
        if (stage->node == node)
            return stage;
    return NULL;
}

NodeList kernel_sources(const Kernel *kernel) {
    NodeList sources = {0};
    const Node *first = kernel->anchor ? kernel->anchor : kernel->stages.items->node;
    Arena *arena = first->graph->arena;
    for (int i = 0; !node_is_routine(first) && i < first->operand_count; i++)
        PUSH(arena, sources, first->operands[i]);
    ExprList expressions = kernel_expressions(kernel);
    FOR_EACH (port, kernel->ports)
        expr_collect(port->value, &(Map){0}, &expressions);
    FOR_EACH (expr, expressions)
        if ((*expr)->op == OP_READ)
            PUSH(arena, sources, (*expr)->node);
    return sources;
}

bool kernel_is_sequential(const Kernel *kernel) {
    NodeKind kind = kernel->stages.count ? kernel->stages.items->node->kind : NODE_EXTERN;
    return kind == NODE_SCAN || kind == NODE_SCATTER;
}

void kernel_substitute(Kernel *kernel, const Dims *domain, int parallel, const Dims *indices) {
    FOR_EACH (stage, kernel->stages) {
        stage->body = stage->body ? expr_substitute(stage->body, indices, NULL) : NULL;
        stage->offset = expr_substitute(stage->offset, indices, NULL);
        stage->guard = expr_substitute(stage->guard, indices, NULL);
    }
    kernel->domain = *domain;
    kernel->parallel = parallel;
}

void kernel_permute(Kernel *kernel, const int *order) {
    Dims domain = {.rank = kernel->domain.rank};
    Dims indices = domain;
    for (int i = 0; i < domain.rank; i++) {
        domain.at[i] = kernel->domain.at[order[i]];
        indices.at[order[i]] = expr_axis(i, domain.at[i]);
    }
    kernel_substitute(kernel, &domain, kernel->parallel, &indices);
}

Kernel kernel_copy(Arena *arena, const Kernel *kernel) {
    Kernel copy = *kernel;
    copy.stages.items = arena_copy(arena, kernel->stages.items, (size_t)kernel->stages.count * sizeof(Stage));
    copy.stages.capacity = copy.stages.count;
    return copy;
}
