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
void push_number(Emitter *emitter, int64_t number);
void push_view(Emitter *emitter, const View *view);

View port_view(const Port *port);
View node_view(const Emitter *emitter, const Node *node);
View channels_last(View view, Dims sizes);
View heads_view(const Port *port, Expr *offset, const Dims *result, Expr *group);

// For the routines of ir/gradients.h.
void describe_weight_gradient(Emitter *emitter);
void emit_gpu_training_attention(Emitter *emitter);

#endif
