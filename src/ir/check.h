#ifndef BRAZE_IR_CHECK_H
#define BRAZE_IR_CHECK_H

#include "ir/graph.h"

// Fails with BRAZE_INTERNAL_ERROR, naming the node and its origin, if a rule of ir/graph.h is broken.
void graph_check(const Graph *graph);
// Fails in the same way if, at the symbols' examples, the first or last point of a loop lies outside a
// tensor. That proves nothing, but it tells when the sizes that a file records do not belong together.
void graph_check_corners(const Graph *graph);

#endif
