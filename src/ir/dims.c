#include "ir/expr.h"

void dims_push(Dims *dims, Expr *expr) {
    if (dims->rank == BRAZE_MAX_RANK)
        arena_fail(expr->pool->arena, BRAZE_UNSUPPORTED, "more than %d dimensions", BRAZE_MAX_RANK);
    dims->at[dims->rank++] = expr;
}

Dims dims_slice(const Dims *dims, int begin, int end) {
    Dims slice = {0};
    for (int i = begin; i < end; i++)
        dims_push(&slice, dims->at[i]);
    return slice;
}

Dims dims_insert(const Dims *dims, int position, Expr *expr) {
    Dims result = dims_slice(dims, 0, position);
    dims_push(&result, expr);
    for (int i = position; i < dims->rank; i++)
        dims_push(&result, dims->at[i]);
    return result;
}

bool dims_equal(const Dims *a, const Dims *b) {
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->at[i] != b->at[i])
            return false;
    return true;
}

bool dims_have_zero(const Dims *dims) {
    for (int i = 0; i < dims->rank; i++)
        if (expr_is(dims->at[i], 0))
            return true;
    return false;
}

Expr *dims_product(ExprPool *pool, const Dims *dims) {
    Expr *product = expr_index(pool, 1);
    for (int i = 0; i < dims->rank; i++)
        product = expr_mul(product, dims->at[i]);
    return product;
}

int64_t dims_example_product(ExprPool *pool, const Dims *dims) {
    return expr_example(dims_product(pool, dims));
}

Dims dims_axes(const Dims *extents) {
    Dims axes = {0};
    for (int i = 0; i < extents->rank; i++)
        dims_push(&axes, expr_axis(i, extents->at[i]));
    return axes;
}

Dims dims_contiguous_strides(const Dims *sizes) {
    Dims strides = {.rank = sizes->rank};
    for (int i = sizes->rank - 1; i >= 0; i--)
        strides.at[i] = i == sizes->rank - 1 ? expr_index(sizes->at[i]->pool, 1)
                                             : expr_mul(strides.at[i + 1], sizes->at[i + 1]);
    return strides;
}

Dims dims_strides_in_order(const Dims *sizes, const int *order) {
    Dims ordered = {0};
    for (int i = 0; i < sizes->rank; i++)
        dims_push(&ordered, sizes->at[order[i]]);
    ordered = dims_contiguous_strides(&ordered);
    Dims strides = ordered;
    for (int i = 0; i < sizes->rank; i++)
        strides.at[order[i]] = ordered.at[i];
    return strides;
}

Expr *dims_dot(ExprPool *pool, const Dims *indices, const Dims *strides) {
    Expr *sum = expr_index(pool, 0);
    for (int i = 0; i < indices->rank; i++)
        sum = expr_add(sum, expr_mul(indices->at[i], strides->at[i]));
    return sum;
}

Expr *dims_flatten(ExprPool *pool, const Dims *indices, const Dims *sizes) {
    Dims strides = dims_contiguous_strides(sizes);
    return dims_dot(pool, indices, &strides);
}

Dims dims_unflatten(Expr *position, const Dims *sizes) {
    Dims indices = dims_contiguous_strides(sizes);
    bool leading = true;
    for (int i = 0; i < sizes->rank; i++) {
        Expr *size = sizes->at[i];
        Expr *index = expr_binary(OP_FLOORDIV, position, indices.at[i]);
        // The position is in range, so the first real dimension needs no modulo.
        indices.at[i] = leading && !expr_is(size, 1) ? index : expr_binary(OP_MOD, index, size);
        leading &= expr_is(size, 1);
    }
    return indices;
}
