// The trapezoidal rule.
#include "aten/call.h"
#include "aten/shapes.h"

// Each element, but the last along `dimension`, combined with the one after it.
static Node *with_next(const Call *call, Op op, Node *node, int dimension) {
    Expr *size = node->sizes.at[dimension];
    Dims sizes = shape_replace(&node->sizes, dimension, maximum(plus(size, -1), like(size, 0)));
    Dims index = dims_axes(&sizes), next = shape_replace(&index, dimension, plus(index.at[dimension], 1));
    return graph_map(call->graph, &sizes,
                     expr_binary(op, expr_cast(node_load(node, &next), call->math),
                                 expr_cast(node_load(node, &index), call->math)));
}

// The positions "x" are a vector along the dimension, or are broadcast against "y".
static Node *areas(const Call *call, int *dimension) {
    Node *y = call_node_of_rank(call, "y", 1, BRAZE_MAX_RANK);
    *dimension = call_dimension(call, "dim", y->sizes.rank, -1);
    Node *heights = with_next(call, OP_ADD, y, *dimension);
    if (!call_has(call, "x"))
        return graph_map(call->graph, &heights->sizes,
                         multiply(node_element(heights), times(call_number(call, "dx", call->math, 1), 0.5)));
    Node *x = call_node_of_rank(call, "x", 1, y->sizes.rank);
    Dims sizes = x->sizes.rank == 1 ? y->sizes : shape_common(&x->sizes, &y->sizes);
    x = x->sizes.rank == 1 ? shape_spread(x, &sizes, *dimension) : shape_broadcast(x, &sizes);
    Node *widths = with_next(call, OP_SUB, x, *dimension);
    Expr *height = node_element(shape_broadcast(heights, &widths->sizes));
    return graph_map(call->graph, &widths->sizes, times(multiply(height, node_element(widths)), 0.5));
}

static void trapezoid(Call *call) {
    int dimension;
    Node *pieces = areas(call, &dimension);
    call_return(call, 0, shape_sum(pieces, 1U << dimension));
}

static void running_trapezoid(Call *call) {
    int dimension;
    Node *pieces = areas(call, &dimension);
    call_return(call, 0,
                graph_scan(call->graph, OP_ADD, &pieces->sizes, dimension,
                           expr_cast(node_element(pieces), DTYPE_F64)));
}

const Lowering integration_lowerings[] = {
    {"trapezoid.x,dx", .lower = trapezoid},
    {"trapz.x,dx", .lower = trapezoid},
    {"cumulative_trapezoid.x,dx", .lower = running_trapezoid},
    {0},
};
