// A joint graph lowered call by call: each call reads stand-ins for its arguments, so the nodes that it
// makes show what it alone costs.
#ifndef BRAZE_TRAINING_APART_H
#define BRAZE_TRAINING_APART_H

#include "aten/capture.h"

typedef struct Apart {
    Graph *graph;
    // By tensor: what its call made, the input node that later calls read, and the first equal tensor.
    Node **computed, **stand_ins;
    braze_value *twins;
} Apart;

// Tensors are equal only if their marks are.
Apart lower_apart(Arena *arena, const braze_graph *captured, const uint8_t *marks);

#endif
