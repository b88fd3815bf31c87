#include "schedule/summary.h"

#include "ir/gradients.h"
#include "ir/print.h"

typedef struct Access {
    const Node *node;
    Expr *elements;
} Access;

typedef struct Tally {
    ExprPool *pool;
    const Kernel *kernel;
    Expr *flops;
    LIST(Access) reads;
} Tally;

// How many values an expression that uses these axes takes.
static Expr *points(ExprPool *pool, const Dims *domain, uint32_t axes) {
    Dims used = {0};
    for (int i = 0; i < domain->rank; i++)
        if (axes & 1U << i)
            dims_push(&used, domain->at[i]);
    return dims_product(pool, &used);
}

static void add_read(Tally *tally, const Node *node, Expr *elements) {
    FOR_EACH (read, tally->reads)
        if (read->node == node) {
            read->elements = expr_add(read->elements, elements);
            return;
        }
    PUSH(tally->pool->arena, tally->reads, (Access){node, elements});
}

static void add_expressions(Tally *tally, const ExprList *expressions, const Dims *domain) {
    FOR_EACH (at, *expressions) {
        const Expr *expr = *at;
        if (expr->op == OP_READ && !kernel_stage(tally->kernel, expr->node))
            add_read(tally, expr->node, points(tally->pool, domain, expr->args[1]->axes));
        if (op_is_scalar(expr->op) && dtype_is_float(expr->dtype)) {
            Expr *each = expr_index(tally->pool, expr->op == OP_FMA ? 2 : 1);
            tally->flops = expr_add(tally->flops, expr_mul(each, points(tally->pool, domain, expr->axes)));
        }
    }
}

static void add_ports(Tally *tally) {
    const Kernel *kernel = tally->kernel;
    for (int i = 0; i < kernel->ports.count; i++) {
        const Port *port = &kernel->ports.items[i];
        ExprList expressions = expr_parts(port->value);
        if (operand_is_packed(kernel->anchor, i))
            add_read(tally, port->value->node, dims_product(tally->pool, &port->value->node->sizes));
        else
            add_expressions(tally, &expressions, &port->domain);
    }
}

static Expr *routine_flops(ExprPool *pool, const Node *routine) {
    Node *const *operands = routine->operands;
    Expr *results = dims_product(pool, &routine->sizes);
    Expr *two = expr_index(pool, 2);
    if (routine->kind == NODE_MATMUL || routine->kind == NODE_CONVOLUTION) {
        Dims sizes = routine->sizes;
        // Transposed, the window is applied at each position of the input.
        for (int i = 2; routine->window.transposed && i < sizes.rank; i++)
            sizes.at[i] = operands[0]->sizes.at[i];
        return expr_mul(expr_mul(dims_product(pool, &sizes), two), node_depth(routine));
    }
    if (routine->kind == NODE_WEIGHT_GRADIENT) {
        Dims pixels = operands[1]->sizes;
        pixels.at[1] = expr_index(pool, 1);
        return expr_mul(expr_mul(results, two), dims_product(pool, &pixels));
    }
    Expr *per_key = expr_add(dims_product(pool, &operands[0]->sizes), results);
    // A gradient makes the scores again, and has two products for each of the forward pass's.
    if (routine->kind == NODE_ATTENTION_GRADIENT) {
        Expr *outputs = dims_product(pool, &attention_of(routine).operands[ROLE_OUTPUT]->sizes);
        per_key = expr_add(results, expr_mul(expr_add(results, outputs), two));
    }
    // A causal mask leaves about half of the scores.
    return expr_mul(expr_mul(per_key, node_depth(routine)), expr_index(pool, routine->causal ? 1 : 2));
}

static Expr *bytes_of(const Node *node, Expr *elements) {
    ExprPool *pool = node->graph->pool;
    Expr *all = dims_product(pool, &node->sizes);
    return expr_mul(elements ? expr_binary(OP_MIN, elements, all) : all,
                    expr_index(pool, dtype_bytes(node->dtype)));
}

static void count_work(const Schedule *schedule, const Kernel *kernel, Summary *summary) {
    ExprPool *pool = schedule->graph->pool;
    const Node *anchor = kernel->anchor;
    if (kernel->parts.count) {
        summary->flops = summary->traffic = expr_index(pool, 0);
        FOR_EACH (part, kernel->parts) {
            Summary own;
            count_work(schedule, *part, &own);
            summary->flops = expr_add(summary->flops, own.flops);
            summary->traffic = expr_add(summary->traffic, own.traffic);
        }
        return;
    }
    Tally tally = {.pool = pool, .kernel = kernel, .flops = expr_index(pool, 0)};
    Expr *traffic = expr_index(pool, 0);
    if (anchor && anchor->kind == NODE_SORT)
        traffic = expr_add(bytes_of(anchor, NULL), bytes_of(anchor->operands[0], NULL));
    if (anchor && node_is_routine(anchor)) {
        tally.flops = routine_flops(pool, anchor);
        add_ports(&tally);
        FOR_EACH (result, kernel->results)
            traffic = expr_add(traffic, bytes_of(*result, NULL));
    }
    ExprList expressions = kernel_expressions(kernel);
    add_expressions(&tally, &expressions, &kernel->domain);
    FOR_EACH (stage, kernel->stages) {
        const Node *node = stage->node;
        if (stage_combines(stage) && dtype_is_float(node->dtype))
            tally.flops = expr_add(tally.flops, dims_product(pool, &node->loop.domain));
        Expr *written = node->kind == NODE_SCATTER ? dims_product(pool, &node->loop.domain) : NULL;
        if (stage->stored)
            traffic = expr_add(traffic, bytes_of(node, written));
    }
    FOR_EACH (read, tally.reads)
        traffic = expr_add(traffic, bytes_of(read->node, read->elements));
    summary->flops = tally.flops;
    summary->traffic = traffic;
}

static Origins kernel_origins(const Schedule *schedule, const Kernel *kernel) {
    Arena *arena = schedule->graph->arena;
    const Node *anchor = kernel->anchor;
    if (kernel_is_extern(kernel))
        return (Origins){(const Origin **)&anchor->origin, 1, 1};
    Origins origins = anchor ? node_origins(anchor) : (Origins){0};
    for (int i = 0; anchor && i < anchor->operand_count; i++)
        if (schedule->values[anchor->operands[i]->id].is_virtual)
            origins = origins_union(arena, origins, node_origins(anchor->operands[i]));
    FOR_EACH (stage, kernel->stages)
        origins = origins_union(arena, origins, node_origins(stage->node));
    // A plain copy is put down to the call that needs it.
    const Node *first = anchor ? anchor : kernel->stages.items->node;
    return origins.count || !first->origin ? origins : (Origins){(const Origin **)&first->origin, 1, 1};
}

static const char *kernel_shape(Arena *arena, const Kernel *kernel) {
    Text text = text_create(arena);
    if (!kernel->anchor)
        dims_print(&text, &kernel->domain);
    for (int i = 0; kernel->anchor && i < kernel->anchor->operand_count && i < 2; i++) {
        text_print(&text, "%s", i ? " " : "");
        dims_print(&text, &kernel->anchor->operands[i]->sizes);
    }
    return text.data;
}

Summary kernel_summary(const Schedule *schedule, const Kernel *kernel) {
    const Node *anchor = kernel->anchor;
    const Node *typed = !anchor                   ? kernel->stages.items[kernel->stages.count - 1].node
                        : node_is_routine(anchor) ? anchor->operands[0]
                                                  : anchor;
    Summary summary = {.kind = kernel_kind(kernel),
                       .shape = kernel_shape(schedule->graph->arena, kernel),
                       .dtype = typed->dtype,
                       .origins = kernel_origins(schedule, kernel)};
    count_work(schedule, kernel, &summary);
    return summary;
}
