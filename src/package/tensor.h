// Strided tensors whose sizes are known.
#ifndef BRAZE_PACKAGE_TENSOR_H
#define BRAZE_PACKAGE_TENSOR_H

#include "braze/model.h"

bool tensor_is_empty(const braze_tensor *tensor);
// The bytes that a tensor reaches, as offsets from `data`. Returns false if they overflow.
bool tensor_extent(const braze_tensor *tensor, int64_t *begin, int64_t *end);
// Whether a tensor that starts `offset` elements into a storage lies within it.
bool tensor_fits(const braze_tensor *tensor, int64_t offset, int64_t storage_bytes);
// Whether its elements fill the memory from `data` on, each place once.
bool tensor_is_dense(const braze_tensor *tensor);
// Of its elements together, saturating.
int64_t tensor_bytes(const braze_tensor *tensor);
// A dense tensor with no data, which has the same strides if it can.
braze_tensor tensor_like(const braze_tensor *tensor);
// Whether a stride of zero puts several elements in one place.
bool tensor_repeats(const braze_tensor *tensor);
// What is wrong with a caller's tensor whatever it is for, completing "it", or NULL.
const char *tensor_fault(const braze_tensor *tensor);
// Whether two tensors of equal sizes put each element at the same offset.
bool tensor_strides_agree(const braze_tensor *a, const braze_tensor *b);

#endif
