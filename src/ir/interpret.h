// The reference interpreter: the meaning of the IR, with no thought for speed.
#ifndef BRAZE_IR_INTERPRET_H
#define BRAZE_IR_INTERPRET_H

#include "ir/graph.h"

// Runs under arena_try on the graph's arena. Uses a host slot for each input, then one for each further
// tensor that an extern reads or returns or that is an output.
void graph_interpret(const Graph *graph, const braze_run *run);

#endif
