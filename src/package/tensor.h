// Strided tensors whose sizes are known.
#ifndef BRAZE_PACKAGE_TENSOR_H
#define BRAZE_PACKAGE_TENSOR_H

#include "braze/model.h"

bool tensor_is_empty(const braze_tensor *tensor);
// The bytes that a tensor reaches, as offsets from `data`. Returns false if they overflow.
bool tensor_extent(const braze_tensor *tensor, int64_t *begin, int64_t *end);
// Whether two tensors of equal sizes put each element at the same offset.
bool tensor_strides_agree(const braze_tensor *a, const braze_tensor *b);

#endif
