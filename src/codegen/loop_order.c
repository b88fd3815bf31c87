// Chooses the axis that the lanes run along, by estimating the cost of a point for each.
#include "codegen/emitter.h"
#include "ir/analysis.h"

// In vector instructions. A strided or gathered access costs about this much for each lane.
enum { STRIDED_COST = 1, GATHER_COST = 2, ACROSS_LANES_COST = 12 };

ExprList stage_accesses(const Kernel *kernel, const Stage *stage) {
    Arena *arena = stage->offset->pool->arena;
    ExprList expressions = stage_expressions(stage);
    ExprList accesses = {0};
    FOR_EACH (expr, expressions)
        if ((*expr)->op == OP_READ && !kernel_stage(kernel, (*expr)->node))
            PUSH(arena, accesses, *expr);
    if (stage->stored)
        PUSH(arena, accesses, node_read(stage->node, stage->offset, expr_bool(stage->offset->pool, true)));
    return accesses;
}

static int access_cost(Expr *offset, int axis, int lanes) {
    if (axis == NO_AXIS || offset_is_contiguous(offset, axis))
        return 1;
    return lanes * (expr_stride(offset, axis) ? STRIDED_COST : GATHER_COST);
}

// The share of a vector that one point takes up, counting the lanes that a tail leaves idle.
static double vectors_for_a_point(const Kernel *kernel, int axis, int lanes) {
    int64_t extent = axis == NO_AXIS ? 1 : expr_example(kernel->domain.at[axis]);
    int64_t vectors = (extent + lanes - 1) / lanes;
    return extent > 0 ? (double)vectors / (double)extent : 1;
}

static double cost_of_a_row(const Kernel *kernel, int axis, int lanes) {
    double points = 1;
    for (int i = kernel->parallel; i < kernel->domain.rank; i++)
        points *= (double)expr_example(kernel->domain.at[i]);
    double per_point = points * vectors_for_a_point(kernel, axis, lanes);
    double per_row = vectors_for_a_point(kernel, axis < kernel->parallel ? axis : NO_AXIS, lanes);
    double total = 0;
    FOR_EACH (stage, kernel->stages) {
        ExprList expressions = stage_expressions(stage);
        ExprList accesses = stage_accesses(kernel, stage);
        bool reduces = stage->node->kind == NODE_REDUCE;
        total += (1 + arithmetic_cost(&expressions)) * (stage->per_point ? per_point : per_row);
        FOR_EACH (access, accesses) {
            Expr *offset = (*access)->args[1];
            bool once = !stage->per_point || (reduces && offset == stage->offset);
            total += access_cost(offset, axis, lanes) * (once ? per_row : per_point);
        }
        if (reduces && axis >= kernel->parallel)
            total += ACROSS_LANES_COST;
    }
    return total;
}

static bool moves_whole_vectors(const Kernel *kernel, int axis) {
    FOR_EACH (stage, kernel->stages) {
        ExprList accesses = stage->per_point ? stage_accesses(kernel, stage) : (ExprList){0};
        FOR_EACH (access, accesses)
            if ((*access)->args[1]->axes >> kernel->parallel &&
                !offset_is_contiguous((*access)->args[1], axis))
                return false;
    }
    return true;
}

static int choose_vector_axis(const Kernel *kernel, int lanes) {
    int best = NO_AXIS;
    double least = cost_of_a_row(kernel, NO_AXIS, lanes);
    int candidates = kernel_is_sequential(kernel) ? kernel->parallel : kernel->domain.rank;
    for (int axis = candidates - 1; axis >= 0; axis--) {
        // An axis further out has to be clearly better, since it also reads memory in a worse order. In a
        // sweep down columns it is the other way round, however much arithmetic hides that.
        double cost = cost_of_a_row(kernel, axis, lanes);
        bool is_natural =
            best == NO_AXIS || (moves_whole_vectors(kernel, axis) && !moves_whole_vectors(kernel, best));
        if (cost < (is_natural ? least : 0.8 * least)) {
            best = axis;
            least = cost;
        }
    }
    return best;
}

// In a transpose, each lane reads a cache line of its own. The axis that runs along those lines goes
// innermost, so that they are used up before they are evicted.
static int find_transposed_axis(const Kernel *kernel, int vector_axis) {
    FOR_EACH (stage, kernel->stages) {
        ExprList accesses = stage_accesses(kernel, stage);
        FOR_EACH (access, accesses) {
            Expr *offset = (*access)->args[1];
            if (offset_is_contiguous(offset, vector_axis))
                continue;
            for (int axis = 0; axis < kernel->parallel; axis++)
                if (offset_steps_by_one(offset, axis))
                    return axis;
        }
    }
    return NO_AXIS;
}

static void move_to_end(Kernel *kernel, int axis, int end) {
    int order[BRAZE_MAX_RANK];
    for (int i = 0; i < BRAZE_MAX_RANK; i++)
        order[i] = i < axis || i >= end ? i : i + 1;
    order[end - 1] = axis;
    kernel_permute(kernel, order);
}

int arrange_loops(Kernel *kernel, int lanes) {
    int axis = choose_vector_axis(kernel, lanes);
    if (axis == NO_AXIS)
        return axis;
    int end = axis < kernel->parallel ? kernel->parallel : kernel->domain.rank;
    move_to_end(kernel, axis, end);
    int transposed =
        kernel->parallel == kernel->domain.rank ? find_transposed_axis(kernel, end - 1) : NO_AXIS;
    if (transposed == NO_AXIS)
        return end - 1;
    move_to_end(kernel, transposed, end);
    return end - 2;
}
