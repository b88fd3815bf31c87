// The interpreter's nodes that read their operands whole. Each function computes machine->node.
#ifndef BRAZE_IR_INTERPRET_WHOLE_H
#define BRAZE_IR_INTERPRET_WHOLE_H

#include "ir/evaluate.h"

// A tensor's elements in row-major order.
Scalar *tensor_read(Machine *machine, const braze_tensor *tensor);
// Casts `elements` from `dtype` to the tensor's.
void tensor_write(Machine *machine, const braze_tensor *tensor, const Scalar *elements, Dtype dtype);

void interpret_sort(Machine *machine);
void interpret_matmul(Machine *machine);
void interpret_convolution(Machine *machine);
void interpret_weight_gradient(Machine *machine);
// Any kind, or a gradient of one. Returns the tensors by role, in float64.
Scalar **interpret_attention(Machine *machine);

#endif
