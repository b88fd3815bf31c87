// Reshapes a loop kernel's domain without changing what it computes.
#include "schedule/steps.h"

static bool is_division(const Expr *expr) {
    return expr->dtype == DTYPE_INDEX && (expr->op == OP_FLOORDIV || expr->op == OP_MOD);
}

// Replaces `count` axes from `first` on by axes of these extents, which cover as many points.
static void reshape_axes(Kernel *kernel, int first, int count, const Dims *extents) {
    const Dims *old = &kernel->domain;
    Dims domain = dims_slice(old, 0, first);
    for (int i = 0; i < extents->rank; i++)
        dims_push(&domain, extents->at[i]);
    for (int i = first + count; i < old->rank; i++)
        dims_push(&domain, old->at[i]);

    Dims axes = dims_axes(&domain);
    Dims fresh = dims_slice(&axes, first, first + extents->rank);
    Dims replaced = dims_slice(old, first, first + count);
    replaced = dims_unflatten(dims_flatten(old->at[0]->pool, &fresh, extents), &replaced);
    Dims indices = dims_slice(&axes, 0, first);
    for (int i = 0; i < count; i++)
        dims_push(&indices, replaced.at[i]);
    for (int i = first + extents->rank; i < axes.rank; i++)
        dims_push(&indices, axes.at[i]);
    int parallel = kernel->parallel + (first < kernel->parallel ? extents->rank - count : 0);
    kernel_substitute(kernel, &domain, parallel, &indices);
}

static bool split_one_axis(Kernel *kernel) {
    ExprList expressions = kernel_expressions(kernel);
    FOR_EACH (at, expressions) {
        const Expr *division = *at;
        if (!is_division(division) || division->args[0]->op != OP_AXIS)
            continue;
        const Expr *axis = division->args[0];
        Expr *inner = division->args[1];
        Expr *outer = inner->axes || inner->uses & USES_MEMORY || inner->low < 0
                          ? NULL
                          : expr_exact_quotient(axis->args[0], inner);
        if (outer) {
            reshape_axes(kernel, (int)axis->integer, 1, &(Dims){2, {outer, inner}});
            return true;
        }
    }
    return false;
}

void split_divided_axes(Kernel *kernel) {
    for (int axis = kernel->domain.rank - 1; axis >= 0; axis--)
        if (expr_is(kernel->domain.at[axis], 1))
            reshape_axes(kernel, axis, 1, &(Dims){0});
    while (kernel->domain.rank < BRAZE_MAX_RANK && split_one_axis(kernel)) {
    }
}

// The offset of the access that uses most of the axes in `wanted`, a write if there is a choice.
static Expr *main_access(const Kernel *kernel, uint32_t wanted) {
    ExprList offsets = {0};
    ExprList expressions = kernel_expressions(kernel);
    Arena *arena = kernel->stages.items->offset->pool->arena;
    FOR_EACH (stage, kernel->stages)
        if (stage->stored)
            PUSH(arena, offsets, stage->offset);
    FOR_EACH (expr, expressions)
        if ((*expr)->op == OP_READ && !kernel_stage(kernel, (*expr)->node))
            PUSH(arena, offsets, (*expr)->args[1]);
    Expr *best = kernel->stages.items->offset;
    int most = -1;
    FOR_EACH (offset, offsets) {
        int used = __builtin_popcount((*offset)->axes & wanted);
        if (used > most) {
            best = *offset;
            most = used;
        }
    }
    return best;
}

static void order_axes(Kernel *kernel) {
    int order[BRAZE_MAX_RANK];
    for (int i = 0; i < BRAZE_MAX_RANK; i++)
        order[i] = i;
    int parallel = kernel->parallel;
    uint32_t rows = (1U << parallel) - 1;
    sort_by_stride(order, parallel, main_access(kernel, rows), &kernel->domain);
    if (!kernel_is_sequential(kernel))
        sort_by_stride(order + parallel, kernel->domain.rank - parallel, main_access(kernel, ~rows),
                       &kernel->domain);
    kernel_permute(kernel, order);
}

static bool divides_axis(const Kernel *kernel, int axis) {
    ExprList expressions = kernel_expressions(kernel);
    FOR_EACH (expr, expressions)
        if (is_division(*expr) && (*expr)->axes & 1U << axis)
            return true;
    return false;
}

static void try_to_merge(Kernel *kernel, int outer) {
    Expr *extent = expr_mul(kernel->domain.at[outer], kernel->domain.at[outer + 1]);
    Kernel merged = kernel_copy(extent->pool->arena, kernel);
    reshape_axes(&merged, outer, 2, &(Dims){1, {extent}});
    if (!divides_axis(&merged, outer))
        *kernel = merged;
}

void simplify_loops(Kernel *kernel) {
    order_axes(kernel);
    for (int outer = kernel->domain.rank - 2; outer >= 0; outer--)
        if (outer + 1 != kernel->parallel)
            try_to_merge(kernel, outer);
}
