// Where eager PyTorch's memory layout shows: at the edges of the graph, and in as_strided.
#ifndef BRAZE_ATEN_STORAGE_H
#define BRAZE_ATEN_STORAGE_H

#include "aten/call.h"

// Eager's strides if they are known to have no gaps or overlaps, and otherwise contiguous ones.
Dims storage_dense_strides(const Tensor *tensor);
// The index of the element at `position` of the tensor's storage. False if it has gaps or overlaps.
bool storage_find_index(const Tensor *tensor, Expr *position, Dims *index);
// The tensor in memory that the host can read.
Node *storage_pin(Graph *graph, Tensor *tensor);
// Adds the graph's outputs, with eager's strides and aliasing.
void storage_add_outputs(Graph *graph, Tensor *tensors, const ValueList *outputs);

#endif
