#ifndef BRAZE_TRAINING_PAUSES_H
#define BRAZE_TRAINING_PAUSES_H

#include "ir/graph.h"
#include "package/program.h"

// If the graph asks for it, marks a few steps after which the runtime hands back the inputs that it is done
// with. It also asks for the outputs of later steps only then, so gradients take the place of saved tensors.
void add_pauses(Program *program, const braze_graph *captured, const Graph *graph);

#endif
