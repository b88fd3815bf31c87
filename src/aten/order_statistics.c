// Medians, quantiles and the like, each read off its sorted row.
#include "aten/call.h"
#include "aten/shapes.h"
#include "aten/sorting.h"

#include <math.h>
#include <string.h>

// "self" with "dim" last, or as one row if there is no such argument and no `default_is_last`.
typedef struct Ranking {
    Node *unsorted;
    Rows rows;
    Sorted sorted;
} Ranking;

static Ranking rank_rows(const Call *call, bool default_is_last, Expr *keep) {
    Node *self = call_node(call, "self");
    bool is_flat = !default_is_last && !call_has(call, "dim");
    Rows given = rows_along(call->graph, &self->sizes,
                            is_flat ? UINT32_MAX : 1U << call_dimension(call, "dim", self->sizes.rank, -1));
    Dims sizes = given.sizes;
    dims_push(&sizes, given.length);
    Node *unsorted = shape_reshape(graph_map(call->graph, &given.domain, rows_element(&given, self)), &sizes);
    return (Ranking){unsorted, rows_along(call->graph, &sizes, 1U << given.sizes.rank),
                     sort_rows(unsorted, false, keep ? keep : given.length)};
}

static Expr *row_length(const Ranking *ranking) {
    return expr_cast(ranking->rows.length, DTYPE_I64);
}

// How many of a row's elements are not NaN.
static Expr *count_numbers(const Ranking *ranking) {
    if (!dtype_is_float(ranking->unsorted->dtype))
        return row_length(ranking);
    Expr *is_number = invert(is_nan(widen(rows_element(&ranking->rows, ranking->unsorted))));
    return rows_reduce(&ranking->rows, OP_ADD, expr_cast(is_number, DTYPE_I64));
}

// The value of that rank in each row, and where it was.
static void return_ranked(Call *call, const Ranking *ranking, Expr *rank) {
    const Rows *rows = &ranking->rows;
    Expr *value = pick_from_row(ranking->sorted.values, &rows->row, rank);
    call_return(call, 0, rows_node(rows, expr_select(is_zero(rows->length), like(value, NAN), value)));
    call_return(call, 1, rows_node(rows, pick_from_row(ranking->sorted.positions, &rows->row, rank)));
}

static void kth_value(Call *call) {
    Expr *k = call_size(call, "k", 1);
    Ranking ranking = rank_rows(call, true, k);
    return_ranked(call, &ranking, expr_cast(plus(k, -1), DTYPE_I64));
}

enum { SPREADS_NAN, SKIPS_NAN };

static Expr *lower_middle(Expr *count) {
    return expr_binary(OP_SHR, plus(count, -1), like(count, 1));
}

static void median(Call *call) {
    Ranking ranking = rank_rows(call, false, NULL);
    Expr *length = row_length(&ranking), *numbers = count_numbers(&ranking);
    return_ranked(call, &ranking,
                  call->variant == SKIPS_NAN
                      ? lower_middle(expr_select(is_zero(numbers), length, numbers))
                      : expr_select(less(numbers, length), numbers, lower_middle(length)));
}

// The end of the first of the longest runs.
static void mode(Call *call) {
    Ranking ranking = rank_rows(call, true, NULL);
    const Rows *rows = &ranking.rows;
    Node *values = ranking.sorted.values;
    int last = rows->sizes.rank;
    Dims before =
        shape_replace(&rows->index, last, maximum(plus(rows->position, -1), like(rows->position, 0)));
    Expr *place = expr_cast(rows->position, DTYPE_I64);
    Expr *goes_on = equal(widen(rows_element(rows, values)), widen(node_load(values, &before)));
    Node *starts =
        graph_scan(call->graph, OP_MAX, &values->sizes, last, expr_select(goes_on, like(place, 0), place));
    Expr *run = subtract(place, node_element(starts));
    Expr *is_longest = equal(run, rows_reduce(rows, OP_MAX, run));
    return_ranked(call, &ranking,
                  rows_reduce(rows, OP_MIN, expr_select(is_longest, place, row_length(&ranking))));
}

// The value at a rank that need not be whole.
static Expr *interpolate_rank(const Call *call, Node *values, const Dims *row, Expr *rank) {
    const char *method = call_string(call, "interpolation", "linear");
    bool is_midpoint = strcmp(method, "midpoint") == 0;
    Op rounding = strcmp(method, "higher") == 0    ? OP_CEIL
                  : strcmp(method, "nearest") == 0 ? OP_ROUND
                                                   : OP_FLOOR;
    Expr *whole = expr_unary(rounding, rank), *low = pick_from_row(values, row, expr_cast(whole, DTYPE_I64));
    if (!is_midpoint && strcmp(method, "linear") != 0)
        return low;
    Expr *high = pick_from_row(values, row, expr_cast(expr_unary(OP_CEIL, rank), DTYPE_I64));
    return interpolate_between(low, high, is_midpoint ? like(rank, 0.5) : subtract(rank, whole));
}

// The quantiles come first in the result, and last in the loop.
static void quantile(Call *call) {
    call_require(call, dtype_is_float(call->dtype) && call->dtype == call->math, "it is not of wide floats");
    Ranking ranking = rank_rows(call, false, NULL);
    Node *fractions = shape_flatten(call_node(call, "q"));
    Dims sizes = ranking.rows.sizes;
    dims_push(&sizes, fractions->sizes.at[0]);
    Rows each = rows_along(call->graph, &sizes, 1U << ranking.rows.sizes.rank);
    Expr *q = expr_cast(node_load(fractions, &(Dims){1, {each.position}}), call->dtype);
    q = call_check(call, q, invert(both(at_most(like(q, 0), q), at_most(q, like(q, 1)))),
                   BRAZE_ASSERTION_FAILED, "a quantile must be from 0 to 1");
    Expr *numbers = count_numbers(&ranking), *last = expr_cast(plus(numbers, -1), call->dtype);
    Expr *value = interpolate_rank(call, ranking.sorted.values, &each.row, multiply(q, last));
    Expr *is_lost = call->variant == SKIPS_NAN ? is_zero(numbers) : less(numbers, row_length(&ranking));
    Node *by_row = rows_map(&each, expr_select(is_lost, like(value, NAN), value));
    Dims matrix = {2, {dims_product(call->pool, &each.sizes), each.length}};
    call_return(call, 0, shape_transpose(shape_reshape(by_row, &matrix), 0, 1));
}

const Lowering order_statistic_lowerings[] = {
    {"kthvalue", .lower = kth_value},
    {"median.default,dim", .lower = median, .variant = SPREADS_NAN},
    {"nanmedian.default,dim", .lower = median, .variant = SKIPS_NAN},
    {"mode", .lower = mode},
    {"quantile.default,scalar", .lower = quantile, .variant = SPREADS_NAN},
    {"nanquantile.default,scalar", .lower = quantile, .variant = SKIPS_NAN},
    {0},
};
