// Draws classes in proportion to their weights.
#include "aten/call.h"
#include "aten/shapes.h"
#include "aten/sorting.h"

#include <math.h>

// A float64 strictly between 0 and 1 for each element of `sizes`.
static Expr *draw_fraction(const Call *call, const Dims *sizes) {
    enum { DIGITS = 52 };
    Expr *bits = node_element(call_random_bits(call, sizes));
    bits = both(bits, expr_integer(call->pool, DTYPE_I64, (INT64_C(1) << DIGITS) - 1));
    return times(plus(expr_cast(bits, DTYPE_F64), 0.5), ldexp(1, -DIGITS));
}

static Expr *checked_weight(const Call *call, Node *self) {
    Rows rows = rows_along(call->graph, &self->sizes, 1U << (self->sizes.rank - 1));
    Expr *weight = expr_cast(node_element(self), DTYPE_F64);
    Expr *is_valid = both(both(at_most(like(weight, 0), weight), less(weight, like(weight, INFINITY))),
                          is_positive(rows_reduce(&rows, OP_MAX, weight)));
    return call_check(call, weight, invert(is_valid), BRAZE_ASSERTION_FAILED,
                      "multinomial needs weights that are finite, not negative and not all zero");
}

static void multinomial(Call *call) {
    int last = call->sizes.rank - 1;
    Node *self = call_node_of_rank(call, "self", last < 0 ? 1 : last + 1, last + 1);
    Expr *weight = checked_weight(call, self);
    if (!call_flag(call, "replacement", false)) {
        // A race in which each class takes an exponential time at its own rate.
        Expr *pace = divide(weight, negate(expr_unary(OP_LOG, draw_fraction(call, &self->sizes))));
        call_return(
            call, 0,
            sort_rows(graph_map(call->graph, &self->sizes, pace), true, call->sizes.at[last]).positions);
        return;
    }
    Node *totals = graph_scan(call->graph, OP_ADD, &self->sizes, last, weight);
    Dims row = dims_slice(&call->index, 0, last);
    Expr *total = pick_from_row(totals, &row, expr_cast(plus(self->sizes.at[last], -1), DTYPE_I64));
    call_return_element(call, 0,
                        search_row(totals, &row, multiply(total, draw_fraction(call, &call->sizes)), false));
}

const Lowering multinomial_lowerings[] = {
    {"multinomial", .lower = multinomial, .is_random = true},
    {0},
};
