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

Kernel *kernel_create(const Schedule *schedule, Node *node) {
    Arena *arena = schedule->graph->arena;
    ExprPool *pool = schedule->graph->pool;
    Kernel *kernel = NEW(arena, Kernel);
    Stage stage = {.node = node, .guard = expr_bool(pool, true), .per_point = true};
    if (node_has_loop(node)) {
        const Loop *loop = &node->loop;
        kernel->domain = loop->domain;
        kernel->parallel = loop->parallel;
        stage.body = lower_loads(schedule, loop->body);
        stage.offset =
            lower_loads(schedule, dims_dot(pool, &loop->index, &schedule->values[node->id].strides));
        if (node->kind == NODE_SCATTER)
            stage.guard = lower_loads(schedule, loop->guard);
        PUSH(arena, kernel->stages, stage);
        split_divided_axes(kernel);
        kernel->expressions = kernel_expressions(kernel).count;
        return kernel;
    }
    kernel->anchor = node;
    if (node_is_routine(node)) {
        Port result = port_in_memory(schedule, node, node_has_window(node));
        kernel->domain = result.domain;
        kernel->parallel = kernel->domain.rank;
        stage.offset = result.value->args[1];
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

static void add_argument(const Schedule *schedule, Arguments *arguments, const Node *node) {
    const Buffer *buffer = schedule->values[node->id].buffer;
    FOR_EACH (known, arguments->buffers)
        if (*known == buffer)
            return;
    if (buffer)
        PUSH(schedule->graph->arena, arguments->buffers, buffer);
}

Arguments kernel_arguments(const Schedule *schedule, const Kernel *kernel) {
    Arguments arguments = {0};
    FOR_EACH (stage, kernel->stages)
        if (stage->stored)
            add_argument(schedule, &arguments, stage->node);
    if (kernel->anchor && kernel->anchor->kind == NODE_SORT)
        add_argument(schedule, &arguments, kernel->anchor);
    FOR_EACH (result, kernel->results)
        add_argument(schedule, &arguments, *result);
    arguments.written = arguments.buffers.count;
    NodeList sources = kernel_sources(kernel);
    FOR_EACH (source, sources)
        add_argument(schedule, &arguments, *source);
    return arguments;
}

int argument_number(const Arguments *arguments, const Buffer *buffer) {
    int number = 0;
    while (arguments->buffers.items[number] != buffer)
        number++;
    return number;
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
