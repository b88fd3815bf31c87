// Where eager PyTorch's memory layout shows: at the edges of the graph, and in as_strided.
#ifndef BRAZE_ATEN_STORAGE_H
#define BRAZE_ATEN_STORAGE_H

#include "aten/call.h"

// Eager's strides if they are known to have no gaps or overlaps, and otherwise contiguous ones.
Dims storage_dense_strides(const Tensor *tensor);
// The tensor in memory that the host can read.
Node *storage_pin(Graph *graph, Tensor *tensor);
// Adds the graph's outputs, with eager's strides and aliasing.
void storage_add_outputs(Graph *graph, Tensor *tensors, const ValueList *outputs);

#endif
