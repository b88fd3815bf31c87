// Guesses at layouts, for those who need them before they are chosen. `inner` has, by node id, what
// foresee_inner_dimensions gave for the nodes that this one reads.
#ifndef BRAZE_IR_FORESIGHT_H
#define BRAZE_IR_FORESIGHT_H

#include "ir/graph.h"

// A bit for each dimension that will run along memory. There are several if a view has split one.
uint32_t foresee_inner_dimensions(const Node *node, const uint32_t *inner);
// Likewise for the axes of the node's loop.
uint32_t foresee_inner_axes(const Node *node, const uint32_t *inner);

#endif
