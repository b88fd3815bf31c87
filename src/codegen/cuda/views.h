// Describing tensors to NVIDIA's libraries, as package/gpu_steps.h lays them out.
#ifndef BRAZE_CODEGEN_CUDA_VIEWS_H
#define BRAZE_CODEGEN_CUDA_VIEWS_H

#include "codegen/emitter.h"

typedef struct View {
    const Node *node;
    Expr *offset;
    Dims sizes, strides;
} View;

// Each adds to the step's parameters.
void push_size(Emitter *emitter, Expr *size);
void push_number(Emitter *emitter, int64_t number);
// As a GpuTensor. A view of no node is an absent tensor.
void push_view(Emitter *emitter, const View *view);
// Its strides, padding and dilation.
void push_window(Emitter *emitter, const Window *window);

// A dimension of one element gets the stride that it would have in a dense tensor.
View strided_view(const Node *node, Expr *offset, const Dims *sizes);
View port_view(const Port *port);
View node_view(const Emitter *emitter, const Node *node);
View channels_last(View view, Dims sizes);
// A port as [batch, heads, positions, depth], with one head for each `group` of those in `result`. It is
// of no node if the port has no such strides.
View heads_view(const Port *port, const Dims *result, Expr *group);

#endif
