// Index maps that many lowerings share.
#ifndef BRAZE_ATEN_SHAPES_H
#define BRAZE_ATEN_SHAPES_H

#include "aten/algebra.h"
#include "ir/graph.h"

// Copies with one dimension changed or left out.
Dims shape_replace(const Dims *dims, int position, Expr *expr);
Dims shape_remove(const Dims *dims, int position);
// With one dimension as two, of which the first has size `outer`.
Dims shape_split(const Dims *sizes, int dimension, Expr *outer);
// A position that counts from the end when it is negative, as one from the front.
Expr *shape_from_front(Expr *position, Expr *size);
// The index of an element of a diagonal, which is the last dimension of `index`, in the whole tensor.
Dims shape_diagonal(const Dims *index, int row_dimension, int column_dimension, Expr *offset);

// The sizes that both broadcast to.
Dims shape_common(const Dims *first, const Dims *second);
// The element of `node` that broadcasting to `sizes` puts at `index`.
Expr *shape_broadcast_load(Node *node, const Dims *sizes, const Dims *index);
Node *shape_broadcast(Node *node, const Dims *sizes);
// A vector laid along one dimension of `sizes`, whose size it sets, and repeated along the others.
Node *shape_spread(Node *vector, const Dims *sizes, int dimension);
// Keeps the row-major order of the elements.
Node *shape_reshape(Node *node, const Dims *sizes);
// Puts dimensions of size 1 in front until it has that rank.
Node *shape_at_least(Node *node, int rank);
Node *shape_flatten(Node *node);
Node *shape_transpose(Node *node, int first, int second);
Node *shape_cast(Node *node, Dtype dtype);
// The part at `position` of the first dimension. It is unspecified if that dimension is empty.
Node *shape_part(Node *node, Expr *position);
// `node` with that part replaced, if `guard` is NULL or holds.
Node *shape_with_part(Node *node, Expr *position, Node *part, Expr *guard);
// Over the dimensions whose bits are set. Narrow floats give float32.
Node *shape_sum(Node *node, uint32_t along);

// A tensor's dimensions, split into those that are kept and those that a reduction runs along.
typedef struct Rows {
    Graph *graph;
    // A bit for each dimension that is not kept.
    uint32_t along;
    // The kept sizes and their axes, which are also the first of `domain`.
    Dims sizes, row;
    // The kept sizes followed by the others, and the tensor's index at a point of it.
    Dims domain, index;
    // The elements in a row, and the place of `index` among them.
    Expr *length, *position;
} Rows;

Rows rows_along(Graph *graph, const Dims *sizes, uint32_t along);
// The element of a tensor with the sizes that were split, at rows->index.
Expr *rows_element(const Rows *rows, Node *node);
// Combines `body` along each row, and gives the result at rows->row.
Expr *rows_reduce(const Rows *rows, Op combine, Expr *body);
Expr *rows_mean(const Rows *rows, Expr *body);
// Makes a node of a value for each row, so that it is computed once and not for each element.
Node *rows_node(const Rows *rows, Expr *value);
Expr *rows_share(const Rows *rows, Expr *value);
// The tensor with the sizes that were split, whose element at rows->index is `body`.
Node *rows_map(const Rows *rows, Expr *body);

#endif
