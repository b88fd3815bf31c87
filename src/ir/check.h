#ifndef BRAZE_IR_CHECK_H
#define BRAZE_IR_CHECK_H

#include "ir/graph.h"

// Fails with BRAZE_INTERNAL_ERROR, naming the node and its origin, if a rule of ir/graph.h is broken.
void graph_check(const Graph *graph);

#endif
