#include "aten/shapes.h"

Dims shape_replace(const Dims *dims, int position, Expr *expr) {
    Dims result = *dims;
    result.at[position] = expr;
    return result;
}

Dims shape_remove(const Dims *dims, int position) {
    Dims result = {0};
    for (int i = 0; i < dims->rank; i++)
        if (i != position)
            dims_push(&result, dims->at[i]);
    return result;
}

Dims shape_split(const Dims *sizes, int dimension, Expr *outer) {
    Dims split = dims_insert(sizes, dimension, outer);
    split.at[dimension + 1] = floor_divide(sizes->at[dimension], outer);
    return split;
}

Expr *shape_from_front(Expr *position, Expr *size) {
    return expr_select(is_negative(position), add(position, size), position);
}

Dims shape_diagonal(const Dims *index, int row_dimension, int column_dimension, Expr *offset) {
    Expr *column = add(index->at[index->rank - 1], maximum(offset, like(offset, 0)));
    Dims whole = {0};
    for (int i = 0, next = 0; i <= index->rank; i++)
        dims_push(&whole, i == row_dimension      ? subtract(column, offset)
                          : i == column_dimension ? column
                                                  : index->at[next++]);
    return whole;
}

static Expr *broadcast_size(Expr *a, Expr *b) {
    if (a == b || a->low > 1 || expr_is(b, 1))
        return a;
    if (b->low > 1 || expr_is(a, 1))
        return b;
    return multiply(maximum(a, b), minimum(minimum(a, b), like(a, 1)));
}

Dims shape_common(const Dims *first, const Dims *second) {
    Dims common = first->rank >= second->rank ? *first : *second;
    for (int back = 1; back <= first->rank && back <= second->rank; back++)
        common.at[common.rank - back] =
            broadcast_size(first->at[first->rank - back], second->at[second->rank - back]);
    return common;
}

Expr *shape_broadcast_load(Node *node, const Dims *sizes, const Dims *index) {
    int skipped = sizes->rank - node->sizes.rank;
    if (skipped < 0)
        arena_fail(node->graph->arena, BRAZE_UNSUPPORTED, "a tensor has too many dimensions to broadcast");
    Dims source = {0};
    for (int i = 0; i < node->sizes.rank; i++) {
        Expr *size = node->sizes.at[i], *position = index->at[skipped + i];
        // A symbolic size may turn out to be 1, so it steps by 0 or by 1.
        if (size != sizes->at[skipped + i])
            position = multiply(position, clamp(plus(size, -1), like(size, 0), like(size, 1)));
        dims_push(&source, position);
    }
    return node_load(node, &source);
}

Node *shape_broadcast(Node *node, const Dims *sizes) {
    if (dims_equal(&node->sizes, sizes))
        return node;
    Dims index = dims_axes(sizes);
    return graph_map(node->graph, sizes, shape_broadcast_load(node, sizes, &index));
}

Node *shape_spread(Node *vector, const Dims *sizes, int dimension) {
    vector = shape_flatten(vector);
    Dims spread = shape_replace(sizes, dimension, vector->sizes.at[0]);
    Dims index = {1, {expr_axis(dimension, spread.at[dimension])}};
    return graph_map(vector->graph, &spread, node_load(vector, &index));
}

// Finds the shortest runs of dimensions, from `*from_end` and `*to_end` on, with equally many elements.
static void match_runs(ExprPool *pool, const Dims *from, int *from_end, const Dims *to, int *to_end) {
    Expr *from_count = expr_index(pool, 1);
    for (int i = *from_end; i < from->rank; i++) {
        from_count = multiply(from_count, from->at[i]);
        Expr *to_count = expr_index(pool, 1);
        for (int j = *to_end; j <= to->rank; j++) {
            if (from_count == to_count) {
                *from_end = i + 1;
                *to_end = j;
                return;
            }
            if (j < to->rank)
                to_count = multiply(to_count, to->at[j]);
        }
    }
    *from_end = from->rank;
    *to_end = to->rank;
}

// Each run is mapped by itself, so dimensions that a reshape leaves alone need no division.
Node *shape_reshape(Node *node, const Dims *sizes) {
    Graph *graph = node->graph;
    if (dims_equal(&node->sizes, sizes))
        return node;
    if (dims_have_zero(sizes) || dims_have_zero(&node->sizes))
        return graph_zeros(graph, node->dtype, sizes);
    Dims index = dims_axes(sizes), source = {0};
    for (int from = 0, to = 0; from < node->sizes.rank;) {
        int from_begin = from, to_begin = to;
        match_runs(graph->pool, &node->sizes, &from, sizes, &to);
        Dims from_sizes = dims_slice(&node->sizes, from_begin, from);
        Dims to_sizes = dims_slice(sizes, to_begin, to), to_index = dims_slice(&index, to_begin, to);
        Dims run = dims_unflatten(dims_flatten(graph->pool, &to_index, &to_sizes), &from_sizes);
        for (int i = 0; i < run.rank; i++)
            dims_push(&source, run.at[i]);
    }
    return graph_map(graph, sizes, node_load(node, &source));
}

Node *shape_at_least(Node *node, int rank) {
    Dims sizes = node->sizes;
    while (sizes.rank < rank)
        sizes = dims_insert(&sizes, 0, expr_index(node->graph->pool, 1));
    return shape_reshape(node, &sizes);
}

Node *shape_flatten(Node *node) {
    return shape_reshape(node, &(Dims){1, {dims_product(node->graph->pool, &node->sizes)}});
}

static Dims swapped(const Dims *dims, int first, int second) {
    Dims result = shape_replace(dims, first, dims->at[second]);
    result.at[second] = dims->at[first];
    return result;
}

Node *shape_transpose(Node *node, int first, int second) {
    if (first == second)
        return node;
    Dims sizes = swapped(&node->sizes, first, second), index = dims_axes(&sizes);
    Dims source = swapped(&index, first, second);
    return graph_map(node->graph, &sizes, node_load(node, &source));
}

Node *shape_cast(Node *node, Dtype dtype) {
    if (node->dtype == dtype)
        return node;
    return graph_map(node->graph, &node->sizes, expr_cast(node_element(node), dtype));
}

Node *shape_part(Node *node, Expr *position) {
    Dims sizes = shape_remove(&node->sizes, 0), axes = dims_axes(&sizes);
    Dims index = dims_insert(&axes, 0, position);
    return graph_map(node->graph, &sizes, node_load_if(node, &index, is_positive(node->sizes.at[0])));
}

Node *shape_with_part(Node *node, Expr *position, Node *part, Expr *guard) {
    Dims axes = dims_axes(&part->sizes);
    Loop loop = {part->sizes, axes.rank,        node_element(part), dims_insert(&axes, 0, position),
                 guard,       .overwrite = true};
    return graph_scatter(node->graph, node, &loop);
}

Node *shape_sum(Node *node, uint32_t along) {
    Rows rows = rows_along(node->graph, &node->sizes, along);
    return rows_node(&rows, rows_reduce(&rows, OP_ADD, widen(rows_element(&rows, node))));
}

// ---- rows ----

Rows rows_along(Graph *graph, const Dims *sizes, uint32_t along) {
    Rows rows = {.graph = graph, .along = along, .index = {.rank = sizes->rank}};
    for (uint32_t reduced = 0; reduced <= 1; reduced++) {
        rows.sizes = rows.domain;
        for (int i = 0; i < sizes->rank; i++) {
            if ((along >> i & 1) != reduced)
                continue;
            rows.index.at[i] = expr_axis(rows.domain.rank, sizes->at[i]);
            dims_push(&rows.domain, sizes->at[i]);
        }
    }
    Dims axes = dims_axes(&rows.domain);
    Dims inner_sizes = dims_slice(&rows.domain, rows.sizes.rank, sizes->rank);
    Dims inner_axes = dims_slice(&axes, rows.sizes.rank, sizes->rank);
    rows.row = dims_axes(&rows.sizes);
    rows.length = dims_product(graph->pool, &inner_sizes);
    rows.position = dims_flatten(graph->pool, &inner_axes, &inner_sizes);
    return rows;
}

Expr *rows_element(const Rows *rows, Node *node) {
    return node_load(node, &rows->index);
}

Expr *rows_reduce(const Rows *rows, Op combine, Expr *body) {
    // A sum starts from zero, which turns -0 into 0.
    if (expr_is(rows->length, 1))
        return combine == OP_ADD ? plus(body, 0) : body;
    return node_element(graph_reduce(rows->graph, combine, &rows->domain, rows->sizes.rank, body));
}

Expr *rows_mean(const Rows *rows, Expr *body) {
    return divide(rows_reduce(rows, OP_ADD, body), expr_cast(rows->length, body->dtype));
}

Node *rows_node(const Rows *rows, Expr *value) {
    return graph_map(rows->graph, &rows->sizes, value);
}

Expr *rows_share(const Rows *rows, Expr *value) {
    return node_element(rows_node(rows, value));
}

Node *rows_map(const Rows *rows, Expr *body) {
    Dims sizes = {0}, axes = {.rank = rows->domain.rank};
    for (int i = 0, kept = 0, reduced = rows->sizes.rank; i < rows->domain.rank; i++) {
        int place = rows->along >> i & 1 ? reduced++ : kept++;
        dims_push(&sizes, rows->domain.at[place]);
        axes.at[place] = expr_axis(i, rows->domain.at[place]);
    }
    return graph_map(rows->graph, &sizes, expr_substitute(body, &axes, NULL));
}
