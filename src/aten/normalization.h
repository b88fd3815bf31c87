#ifndef BRAZE_ATEN_NORMALIZATION_H
#define BRAZE_ATEN_NORMALIZATION_H

#include "aten/call.h"

// The safe kind gives zeros for a row of minus infinity.
typedef enum Softmax { SOFTMAX_PLAIN, SOFTMAX_SAFE, SOFTMAX_LOGARITHM } Softmax;

// Of `self` rounded to `dtype`. The result is not yet rounded.
Node *softmax_of(Node *self, int dimension, Dtype dtype, Softmax kind);
// The first dimension of `input` that "normalized_shape" covers.
int first_normalized(const Call *call, const Node *input);

#endif
