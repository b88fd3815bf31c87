// Whether, and how, one more stage fits into a kernel. Two loops over one tensor may name its elements
// differently (after a reshape or a transpose), so they are lined up by a piece of memory that both touch.
// Any such line-up is one to one; it is legal if the stage then reads the kernel's results at exactly the
// points where they are computed.
#include "schedule/steps.h"

// A kernel's axes: those that an offset uses, outermost in memory first, and then the others.
typedef struct Order {
    int axes[BRAZE_MAX_RANK];
    int used, count;
} Order;

static Order order_by(const Kernel *kernel, Expr *offset) {
    Order order = {0};
    for (int axis = 0; axis < kernel->domain.rank; axis++)
        if (offset->axes & 1U << axis)
            order.axes[order.count++] = axis;
    order.used = order.count;
    sort_by_stride(order.axes, order.used, offset, &kernel->domain);
    for (int axis = 0; axis < kernel->domain.rank; axis++)
        if (!(offset->axes & 1U << axis))
            order.axes[order.count++] = axis;
    return order;
}

// Counts through some of `from`'s axes in step with some of `to`'s, if they have equally many points.
static bool count_in_step(ExprPool *pool, const Kernel *from, const int *from_axes, int from_count,
                          const Kernel *to, const int *to_axes, int to_count, Dims *indices) {
    Dims from_extents = {0};
    Dims to_extents = {0};
    Dims point = {0};
    for (int i = 0; i < from_count; i++)
        dims_push(&from_extents, from->domain.at[from_axes[i]]);
    for (int i = 0; i < to_count; i++) {
        dims_push(&to_extents, to->domain.at[to_axes[i]]);
        dims_push(&point, expr_axis(to_axes[i], to_extents.at[i]));
    }
    if (dims_product(pool, &from_extents) != dims_product(pool, &to_extents))
        return false;
    Dims digits = dims_unflatten(dims_flatten(pool, &point, &to_extents), &from_extents);
    for (int i = 0; i < from_count; i++)
        indices->at[from_axes[i]] = digits.at[i];
    return true;
}

static bool has_sweeps(const Kernel *kernel) {
    return kernel->parallel < kernel->domain.rank;
}

// Restates `from` in the axes of `to`, so that the two offsets run through their memory together.
static bool line_up(Kernel *from, Expr *from_offset, const Kernel *to, Expr *to_offset) {
    ExprPool *pool = from_offset->pool;
    Order ours = order_by(from, from_offset);
    Order theirs = order_by(to, to_offset);
    Dims indices = {.rank = from->domain.rank};
    if (!count_in_step(pool, from, ours.axes, ours.used, to, theirs.axes, theirs.used, &indices))
        return false;
    uint32_t rows = (1U << to->parallel) - 1;
    bool per_row = !has_sweeps(from) && has_sweeps(to) && ours.used == ours.count && to_offset->axes == rows;
    if (!per_row && !count_in_step(pool, from, ours.axes + ours.used, ours.count - ours.used, to,
                                   theirs.axes + theirs.used, theirs.count - theirs.used, &indices))
        return false;
    // Two reductions have to agree on what a row is.
    for (int axis = 0; has_sweeps(from) && axis < indices.rank; axis++)
        if (indices.at[axis]->axes & (axis < from->parallel ? ~rows : rows))
            return false;
    kernel_substitute(from, &to->domain, to->parallel, &indices);
    FOR_EACH (stage, from->stages)
        stage->per_point = !per_row;
    return true;
}

// Checks the stage's reads of the kernel's results, and finds the first pass in which they are all ready.
static bool place_after_sources(Stage *stage, const Kernel *kernel) {
    ExprList expressions = stage_expressions(stage);
    FOR_EACH (at, expressions) {
        const Stage *source = (*at)->op == OP_READ ? kernel_stage(kernel, (*at)->node) : NULL;
        if (!source)
            continue;
        if ((*at)->args[1] != source->offset)
            return false;
        int ready = source->pass + (source->node->kind == NODE_REDUCE);
        stage->pass = ready > stage->pass ? ready : stage->pass;
    }
    return true;
}

// An epilogue gets a tile row by row, and has no way to make any other order of access quick.
static bool suits_tiles(const Stage *stage) {
    return offset_is_contiguous(stage->offset, AXIS_COLUMN) && reads_are_contiguous(stage->body, AXIS_COLUMN);
}

static bool try_line_up(Kernel *kernel, Expr *offset, const Kernel *newcomer, Expr *newcomer_offset) {
    Arena *arena = offset->pool->arena;
    Kernel host = kernel_copy(arena, kernel);
    Kernel guest = kernel_copy(arena, newcomer);
    // The first reduction brings the rows, so the maps that were there before move to its axes.
    bool lined_up = has_sweeps(&guest) && !has_sweeps(&host)
                        ? line_up(&host, offset, &guest, newcomer_offset)
                        : line_up(&guest, newcomer_offset, &host, offset);
    Stage *stage = guest.stages.items;
    if (!lined_up || !place_after_sources(stage, &host) || (host.anchor && !suits_tiles(stage)))
        return false;
    // Maps that run once for each row are the few small ones after a reduction, never a whole kernel.
    if (!host.stages.items->per_point)
        return false;
    PUSH(arena, host.stages, *stage);
    host.expressions += guest.expressions;
    if (!host.anchor)
        split_divided_axes(&host);
    *kernel = host;
    return true;
}

// Where the kernel writes `node`, or else, unless `results_only`, the first place where it reads it.
static Expr *offset_of(const Kernel *kernel, const ExprList *expressions, const Node *node,
                       bool results_only) {
    const Stage *stage = kernel_stage(kernel, node);
    if (stage || results_only)
        return stage ? stage->offset : NULL;
    FOR_EACH (expr, *expressions)
        if ((*expr)->op == OP_READ && (*expr)->node == node)
            return (*expr)->args[1];
    return NULL;
}

// Two reductions over equal domains that read something at the same points, as two products with one vector
// do.
static bool try_side_by_side(Kernel *kernel, const ExprList *ours, const Kernel *newcomer,
                             const ExprList *reads) {
    Stage stage = newcomer->stages.items[0];
    if (!has_sweeps(kernel) || kernel->parallel != newcomer->parallel ||
        !dims_equal(&kernel->domain, &newcomer->domain))
        return false;
    bool shares = false;
    FOR_EACH (read, *reads)
        FOR_EACH (other, *ours)
            shares |= *read == *other && (*read)->op == OP_READ && (*read)->axes >> kernel->parallel;
    if (!shares || !place_after_sources(&stage, kernel))
        return false;
    PUSH(stage.offset->pool->arena, kernel->stages, stage);
    kernel->expressions += newcomer->expressions;
    return true;
}

bool kernel_absorb(Kernel *kernel, const Kernel *newcomer) {
    if (kernel->stages.count == 0 || kernel_is_sequential(kernel) || kernel_is_sequential(newcomer) ||
        (kernel->anchor && (kernel->anchor->library || has_sweeps(newcomer))) ||
        kernel->stages.count == MAX_STAGES ||
        kernel->expressions + newcomer->expressions > MAX_KERNEL_EXPRESSIONS)
        return false;
    enum { MAX_ATTEMPTS = 4 };
    int attempts = 0;
    ExprList reads = kernel_expressions(newcomer);
    ExprList theirs = kernel_expressions(kernel);
    // A read that uses every axis fixes the whole line-up, so those come first.
    for (int partial = 0; partial < 2; partial++)
        FOR_EACH (at, reads) {
            const Expr *read = *at;
            if (read->op != OP_READ ||
                (__builtin_popcount(read->args[1]->axes) < newcomer->domain.rank) != partial)
                continue;
            Expr *offset = offset_of(kernel, &theirs, read->node, partial || kernel->anchor);
            if (offset && attempts++ < MAX_ATTEMPTS && try_line_up(kernel, offset, newcomer, read->args[1]))
                return true;
        }
    return try_side_by_side(kernel, &theirs, newcomer, &reads);
}
