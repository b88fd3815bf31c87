// Running sums, products and extremes.
#include "aten/call.h"
#include "aten/shapes.h"

static void accumulate(Call *call) {
    Node *self = shape_at_least(call_node(call, "self"), 1);
    Expr *x = expr_cast(expr_cast(node_element(self), call->dtype), wide_accumulator(call->dtype));
    call_return(call, 0,
                graph_scan(call->graph, (Op)call->variant, &self->sizes,
                           call_dimension(call, "dim", self->sizes.rank, 0), x));
}

// The last NaN or extreme so far wins.
static void running_extreme(Call *call) {
    Node *self = shape_at_least(call_node(call, "self"), 1);
    int dimension = call_dimension(call, "dim", self->sizes.rank, 0);
    Expr *x = widen(node_element(self));
    Node *extremes = graph_scan(call->graph, (Op)call->variant, &self->sizes, dimension, x);
    Expr *position = expr_cast(expr_axis(dimension, self->sizes.at[dimension]), DTYPE_I64);
    Expr *candidate =
        expr_select(either(equal(x, node_element(extremes)), is_nan(x)), position, like(position, 0));
    call_return(call, 0, extremes);
    call_return(call, 1, graph_scan(call->graph, OP_MAX, &self->sizes, dimension, candidate));
}

static void running_log_sum_exp(Call *call) {
    Node *self = shape_at_least(call_node(call, "self"), 1);
    call_return(call, 0,
                graph_scan(call->graph, OP_LOGADDEXP, &self->sizes,
                           call_dimension(call, "dim", self->sizes.rank, 0),
                           expr_cast(node_element(self), DTYPE_F64)));
}

const Lowering scan_lowerings[] = {
    {"cumsum", .lower = accumulate, .variant = OP_ADD},
    {"cumprod", .lower = accumulate, .variant = OP_MUL},
    {"cummax", .lower = running_extreme, .variant = OP_MAX},
    {"cummin", .lower = running_extreme, .variant = OP_MIN},
    {"logcumsumexp", .lower = running_log_sum_exp},
    {"_logcumsumexp", .lower = running_log_sum_exp},
    {0},
};
