// Positions that a mask picks.
#ifndef BRAZE_ATEN_MASKS_H
#define BRAZE_ATEN_MASKS_H

#include "aten/call.h"

// Whether an index tensor, which may be NULL, is one of bools or bytes.
static inline bool is_mask(const Node *indices) {
    return indices && dtype_kind(indices->dtype) != KIND_SIGNED;
}

// How many elements are not zero, as an int64.
Expr *mask_count(const Call *call, Node *mask);
// The row-major positions of the first `length` of those, as int64. If there are fewer, `filler` follows.
Node *mask_positions(const Call *call, Node *mask, Expr *length, int64_t filler);
// The index along one dimension of `sizes` for each of those positions.
Node *mask_coordinates(Node *positions, const Dims *sizes, int dimension);

#endif
