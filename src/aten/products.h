#ifndef BRAZE_ATEN_PRODUCTS_H
#define BRAZE_ATEN_PRODUCTS_H

#include "aten/call.h"

// The product of two matrices, or of two batches of them, not yet rounded.
Node *product_of(const Call *call, Node *left, Node *right);

#endif
