// Rewrites of the IR. Each returns a new graph with the same meaning. Constant folding, algebraic
// simplification and common subexpressions need no pass: building a graph does them.
#ifndef BRAZE_PASSES_PASSES_H
#define BRAZE_PASSES_PASSES_H

#include "base/target.h"
#include "ir/graph.h"

Graph *remove_dead_nodes(const Graph *graph);
// A convolution whose windows do not overlap (1x1, or patches) is a matmul, which needs no packed weights.
Graph *convolutions_to_matmuls(const Graph *graph);
// Repacks the weights of convolutions, and those of matmuls if they are constant, into the target's panels.
Graph *pack_weights(const Graph *graph, const Target *target);
// Reduces a few long rows in two steps, so that the first has enough rows for every thread.
Graph *split_reductions(const Graph *graph);
// Folds maps into their readers. Afterwards every node but a prologue stands for a tensor in memory, each
// operand of a routine is a prologue, and a scatter is the only reader of its base.
Graph *inline_maps(const Graph *graph);

#endif
