// Sorting, and searching what is sorted.
#include "aten/call.h"
#include "aten/shapes.h"

#include <string.h>

// An int64 that orders as eager orders the values: NaN last, and the two zeros equal.
static Expr *sort_key(Expr *x) {
    if (x->dtype == DTYPE_U64)
        return expr_binary(OP_XOR, expr_bitcast(x, DTYPE_I64), expr_integer(x->pool, DTYPE_I64, INT64_MIN));
    if (!dtype_is_float(x->dtype))
        return expr_cast(x, DTYPE_I64);
    Expr *size =
        expr_cast(expr_bitcast(magnitude(x), x->dtype == DTYPE_F32 ? DTYPE_I32 : DTYPE_I64), DTYPE_I64);
    return expr_select(is_nan(x), expr_integer(x->pool, DTYPE_I64, INT64_MAX),
                       expr_select(is_negative(x), negate(size), size));
}

// Gives the values and their positions, or the positions alone: as many as the results have room for.
static void return_sorted(Call *call, bool descending) {
    Node *self = shape_at_least_1d(call_node(call, "self"));
    int last = self->sizes.rank - 1, dimension = call_dimension(call, "dim", self->sizes.rank, -1);
    call_require(call, call->sizes.rank == call_node(call, "self")->sizes.rank,
                 "its result has an unexpected rank");
    Expr *keep = (call->sizes.rank ? call->sizes : self->sizes).at[dimension];
    self = shape_transpose(self, dimension, last);
    Expr *key = sort_key(widen(shape_element(self)));
    Node *positions =
        graph_sort(call->graph, graph_map(call->graph, &self->sizes, descending ? invert(key) : key), keep);
    Dims index = dims_axes(&positions->sizes);
    index.at[last] = expr_position(shape_element(positions), self->sizes.at[last]);
    Node *values = graph_map(call->graph, &positions->sizes, node_load(self, &index));
    if (call->result_count > 1)
        call_return(call, 0, shape_transpose(values, dimension, last));
    call_return(call, call->result_count > 1, shape_transpose(positions, dimension, last));
}

static void sort(Call *call) {
    return_sorted(call, call_flag(call, "descending", false));
}

static void top_k(Call *call) {
    return_sorted(call, call_flag(call, "largest", true));
}

// A binary search, unrolled for the longest that the sequence can be.
static Expr *search(Call *call) {
    const int64_t longest = INT64_C(1) << 47; // all the memory that a process can address
    const char *name = call_has(call, "boundaries") ? "boundaries" : "sorted_sequence";
    Node *sequence = call_node_of_rank(call, name, 1, call->sizes.rank > 1 ? call->sizes.rank : 1);
    int last = sequence->sizes.rank - 1;
    Expr *length = sequence->sizes.at[last];
    call_require(call, !call_has(call, "sorter"), "it searches through a permutation");
    bool right = call_flag(call, "right", false) || strcmp(call_string(call, "side", "left"), "right") == 0;
    Dtype common = call_common_dtype(call, name, "self");
    Expr *x = round_to(call_element(call, "self"), common);
    Expr *high = expr_cast(length, DTYPE_I64), *low = like(high, 0);
    Dims index = dims_slice(&call->index, 0, last);
    index.rank++;
    for (int64_t remaining = length->high < longest ? length->high : longest; remaining > 0; remaining /= 2) {
        Expr *middle = expr_binary(OP_SHR, add(low, high), like(low, 1));
        index.at[last] = expr_position(middle, length);
        Expr *probe = round_to(node_load_if(sequence, &index, is_positive(length)), common);
        Expr *goes_up = both(less(low, high), invert(right ? less(x, probe) : at_most(x, probe)));
        low = expr_select(goes_up, plus(middle, 1), low);
        high = expr_select(goes_up, high, middle);
    }
    return low;
}

const Lowering sorting_lowerings[] = {
    {"sort.default,stable", .lower = sort},
    {"argsort.default,stable", .lower = sort},
    {"topk", .lower = top_k},
    {"bucketize.Tensor,Scalar", .element = search},
    {"searchsorted.Tensor,Scalar", .element = search},
    {0},
};
