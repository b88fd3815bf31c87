// Sorting and searching, as the operators that are built on them share them.
#ifndef BRAZE_ATEN_SORTING_H
#define BRAZE_ATEN_SORTING_H

#include "ir/graph.h"

typedef struct Sorted {
    Node *values, *positions;
} Sorted;

// The first `keep` of each row along the last dimension. It is stable, and NaN is the largest value.
Sorted sort_rows(Node *node, bool descending, Expr *keep);
// As an int64, how many elements of the ascending row at `row` are less than `x` or, if `right`, at most `x`.
Expr *search_row(Node *rows, const Dims *row, Expr *x, bool right);
// The element of the row at `row` that an int64 picks. It is unspecified if the row has no such element.
Expr *pick_from_row(Node *rows, const Dims *row, Expr *position);

#endif
