#include "aten/late.h"
#include "aten/shapes.h"

#include <math.h>

// No dimensions means all of them.
static Rows reduced_rows(const Call *call, const Node *self) {
    uint32_t along = call_dimension_set(call, "dim", self->sizes.rank);
    return rows_along(call->graph, &self->sizes, along ? along : UINT32_MAX);
}

static void return_rows(Call *call, int number, const Rows *rows, Expr *value) {
    call_return(call, number, rows_node(rows, value));
}

static void reduce(Call *call) {
    Node *self = call_node(call, "self");
    Rows rows = reduced_rows(call, self);
    if (call->variant == OP_MAX || call->variant == OP_MIN)
        late_assert_elements(call, rows.length);
    return_rows(call, 0, &rows,
                rows_reduce(&rows, (Op)call->variant, round_to(rows_element(&rows, self), call->dtype)));
}

// For these, an empty list of dimensions means none.
static void reduce_truth(Call *call) {
    Node *self = call_node(call, "self");
    Rows rows = call_has(call, "dim") && !call_length(call, "dim") ? rows_along(call->graph, &self->sizes, 0)
                                                                   : reduced_rows(call, self);
    return_rows(call, 0, &rows,
                rows_reduce(&rows, (Op)call->variant, expr_cast(rows_element(&rows, self), DTYPE_BOOL)));
}

static void both_extremes(Call *call) {
    Node *self = call_node(call, "self");
    Rows rows = reduced_rows(call, self);
    late_assert_elements(call, rows.length);
    Expr *x = widen(rows_element(&rows, self));
    return_rows(call, 0, &rows, rows_reduce(&rows, OP_MIN, x));
    return_rows(call, 1, &rows, rows_reduce(&rows, OP_MAX, x));
}

static void mean(Call *call) {
    Node *self = call_node(call, "self");
    Rows rows = reduced_rows(call, self);
    return_rows(call, 0, &rows, rows_mean(&rows, expr_cast(rows_element(&rows, self), call->math)));
}

enum { TOTAL, AVERAGE };

static void sum_skipping_nan(Call *call) {
    Node *self = call_node(call, "self");
    Rows rows = reduced_rows(call, self);
    Expr *x = widen(rows_element(&rows, self)), *is_number = invert(is_nan(x));
    Expr *sum = rows_reduce(&rows, OP_ADD, round_to(expr_select(is_number, x, like(x, 0)), call->dtype));
    if (call->variant == AVERAGE)
        sum = divide(sum, expr_cast(rows_reduce(&rows, OP_ADD, expr_cast(is_number, DTYPE_I64)), sum->dtype));
    return_rows(call, 0, &rows, sum);
}

static void count_nonzero(Call *call) {
    Node *self = call_node(call, "self");
    Rows rows = reduced_rows(call, self);
    Expr *is_nonzero = expr_cast(rows_element(&rows, self), DTYPE_BOOL);
    return_rows(call, 0, &rows, rows_reduce(&rows, OP_ADD, expr_cast(is_nonzero, DTYPE_I64)));
}

// Undoes a broadcast from the result's sizes.
static void sum_to_size(Call *call) {
    Node *self = call_node_of_rank(call, "self", call->sizes.rank, BRAZE_MAX_RANK);
    int added = self->sizes.rank - call->sizes.rank;
    uint32_t along = (1U << added) - 1;
    for (int i = 0; i < call->sizes.rank; i++)
        along |= (uint32_t)expr_is(call->sizes.at[i], 1) << (added + i);
    Rows rows = rows_along(call->graph, &self->sizes, along);
    Expr *x = round_to(rows_element(&rows, self), call->dtype);
    return_rows(call, 0, &rows, expr_is(rows.length, 1) ? x : rows_reduce(&rows, OP_ADD, x));
}

// Gives the values and their positions, or the positions alone. The first NaN or extreme wins.
static void locate_extreme(Call *call) {
    Node *self = call_node(call, "self");
    Rows rows = reduced_rows(call, self);
    late_assert_elements(call, rows.length);
    Expr *x = widen(rows_element(&rows, self)), *extreme = rows_reduce(&rows, (Op)call->variant, x);
    Expr *candidate = expr_select(either(equal(x, extreme), is_nan(x)), expr_cast(rows.position, DTYPE_I64),
                                  expr_cast(plus(rows.length, -1), DTYPE_I64));
    if (call->result_count > 1)
        return_rows(call, 0, &rows, extreme);
    return_rows(call, call->result_count > 1, &rows, rows_reduce(&rows, OP_MIN, candidate));
}

enum { VARIANCE, DEVIATION };

// As a batch norm's input is. float32 then has digits to spare, and most GPUs are very slow at float64.
static bool is_widened(const Node *node) {
    const Expr *body = node->kind == NODE_MAP ? node->loop.body : NULL;
    return body && body->op == OP_CAST && dtype_bytes(body->args[0]->dtype) <= 2;
}

// The mean is a second result, if there is one.
static void spread(Call *call) {
    Node *self = call_node(call, "self");
    Rows rows = reduced_rows(call, self);
    Dtype dtype = call->operation->on_gpu && is_widened(self) ? call->math : wide_accumulator(call->dtype);
    Expr *x = expr_cast(rows_element(&rows, self), dtype);
    Expr *center = rows_share(&rows, rows_mean(&rows, x));
    Expr *correction = call_number(call, "correction", x->dtype, call_flag(call, "unbiased", true));
    Expr *freedom = subtract(expr_cast(rows.length, x->dtype), correction);
    Expr *variance =
        divide(rows_reduce(&rows, OP_ADD, square(subtract(x, center))), maximum(freedom, like(x, 0)));
    return_rows(call, 0, &rows, call->variant == DEVIATION ? expr_unary(OP_SQRT, variance) : variance);
    if (call->result_count > 1)
        return_rows(call, 1, &rows, center);
}

static Expr *norm_of(const Call *call, const Rows *rows, Expr *x, Expr *order) {
    call_require(call, order->op == OP_CONSTANT, "its order is not known until the program runs");
    if (is_real_constant(order, 0))
        return rows_reduce(rows, OP_ADD, expr_cast(unequal(x, like(x, 0)), x->dtype));
    if (is_real_constant(order, 1))
        return rows_reduce(rows, OP_ADD, magnitude(x));
    if (isinf(order->value.real))
        return rows_reduce(rows, order->value.real > 0 ? OP_MAX : OP_MIN, magnitude(x));
    if (expr_is(rows->length, 1))
        return magnitude(x); // whose power might overflow
    if (is_real_constant(order, 2))
        return expr_unary(OP_SQRT, rows_reduce(rows, OP_ADD, square(x)));
    return expr_binary(OP_POW, rows_reduce(rows, OP_ADD, expr_binary(OP_POW, magnitude(x), order)),
                       reciprocal(order));
}

static void vector_norm(Call *call) {
    Node *self = call_node(call, "self");
    Rows rows = reduced_rows(call, self);
    Expr *order = call_number(call, call_has(call, "p") ? "p" : "ord", call->math, 2);
    return_rows(call, 0, &rows,
                norm_of(call, &rows, round_to(rows_element(&rows, self), call->dtype), order));
}

// Without an order it is the root of the sum of squares, for matrices too.
static void general_norm(Call *call) {
    int dimensions = call_has(call, "dim") ? call_length(call, "dim") : call_node(call, "self")->sizes.rank;
    call_require(call, dimensions == 1 || !call_has(call, "ord"), "it is a matrix norm");
    vector_norm(call);
}

static void limit_norm(Call *call) {
    Node *self = call_node(call, "self");
    Rows rows =
        rows_along(call->graph, &self->sizes, ~(1U << call_dimension(call, "dim", self->sizes.rank, 0)));
    Expr *x = widen(rows_element(&rows, self)), *limit = call_number(call, "maxnorm", call->math, 0);
    Expr *norm = norm_of(call, &rows, x, call_number(call, "p", call->math, 2));
    Expr *scale = expr_select(less(limit, norm), divide(limit, plus(norm, 1e-7)), like(x, 1));
    call_return(call, 0, rows_map(&rows, multiply(x, rows_share(&rows, scale))));
}

// Each operand is divided by its norm first, as in eager.
static void cosine_similarity(Call *call) {
    Node *operands[] = {call_node(call, "x1"), call_node(call, "x2")};
    Dims sizes = shape_common(&operands[0]->sizes, &operands[1]->sizes);
    Rows rows = rows_along(call->graph, &sizes, 1U << call_dimension(call, "dim", sizes.rank, 1));
    Expr *floor = widen(call_number(call, "eps", call->dtype, 1e-8)), *units[2];
    for (int i = 0; i < 2; i++) {
        Expr *x = round_to(rows_element(&rows, shape_broadcast(operands[i], &sizes)), call->dtype);
        Expr *norm = round_to(norm_of(call, &rows, x, like(x, 2)), call->dtype);
        units[i] = round_to(divide(x, rows_share(&rows, maximum(norm, floor))), call->dtype);
    }
    return_rows(call, 0, &rows,
                rows_reduce(&rows, OP_ADD, round_to(multiply(units[0], units[1]), call->dtype)));
}

static void vector_dot(Call *call) {
    Node *x = call_node(call, "x"), *y = call_node(call, "y");
    Dims sizes = shape_common(&x->sizes, &y->sizes);
    Rows rows = rows_along(call->graph, &sizes, 1U << call_dimension(call, "dim", sizes.rank, -1));
    Expr *term = multiply(round_to(rows_element(&rows, shape_broadcast(x, &sizes)), call->dtype),
                          round_to(rows_element(&rows, shape_broadcast(y, &sizes)), call->dtype));
    return_rows(call, 0, &rows, rows_reduce(&rows, OP_ADD, term));
}

static void log_sum_exp(Call *call) {
    Node *self = call_node(call, "self");
    Rows rows = reduced_rows(call, self);
    Expr *x = round_to(rows_element(&rows, self), call->dtype), *largest = rows_reduce(&rows, OP_MAX, x);
    Expr *shift =
        rows_share(&rows, expr_select(equal(magnitude(largest), like(x, INFINITY)), like(x, 0), largest));
    Expr *sum = rows_reduce(&rows, OP_ADD, expr_unary(OP_EXP, subtract(x, shift)));
    return_rows(call, 0, &rows, add(expr_unary(OP_LOG, sum), shift));
}

const Lowering reduction_lowerings[] = {
    {"sum.default,dim_IntList", .lower = reduce, .variant = OP_ADD},
    {"prod.default,dim_int", .lower = reduce, .variant = OP_MUL},
    {"max", .lower = reduce, .variant = OP_MAX},
    {"min", .lower = reduce, .variant = OP_MIN},
    {"amax", .lower = reduce, .variant = OP_MAX},
    {"amin", .lower = reduce, .variant = OP_MIN},
    {"aminmax", .lower = both_extremes},
    {"any.default,dim,dims", .lower = reduce_truth, .variant = OP_MAX},
    {"all.default,dim,dims", .lower = reduce_truth, .variant = OP_MIN},
    {"_is_any_true", .lower = reduce_truth, .variant = OP_MAX},
    {"_is_all_true", .lower = reduce_truth, .variant = OP_MIN},
    {"mean.default,dim", .lower = mean},
    {"nansum", .lower = sum_skipping_nan, .variant = TOTAL},
    {"nanmean", .lower = sum_skipping_nan, .variant = AVERAGE},
    {"count_nonzero.default,dim_IntList", .lower = count_nonzero},
    {"sum_to_size", .lower = sum_to_size, .shares = SHARES_IF_UNCHANGED},
    {"max.dim", .lower = locate_extreme, .variant = OP_MAX},
    {"min.dim", .lower = locate_extreme, .variant = OP_MIN},
    {"argmax", .lower = locate_extreme, .variant = OP_MAX},
    {"argmin", .lower = locate_extreme, .variant = OP_MIN},
    {"var.default,dim,correction", .lower = spread, .variant = VARIANCE},
    {"var_mean.default,dim,correction", .lower = spread, .variant = VARIANCE},
    {"std.default,dim,correction", .lower = spread, .variant = DEVIATION},
    {"std_mean.default,dim,correction", .lower = spread, .variant = DEVIATION},
    {"linalg_vector_norm", .lower = vector_norm},
    {"norm.Scalar,ScalarOpt_dim,ScalarOpt_dtype,ScalarOpt_dim_dtype", .lower = vector_norm},
    {"frobenius_norm.dim", .lower = vector_norm},
    {"renorm", .lower = limit_norm},
    {"linalg_norm", .lower = general_norm},
    {"cosine_similarity", .lower = cosine_similarity},
    {"linalg_vecdot", .lower = vector_dot},
    {"logsumexp", .lower = log_sum_exp},
    {"special_logsumexp", .lower = log_sum_exp},
    {0},
};
