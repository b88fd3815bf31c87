// Rewrites of the IR, in the order that they run. Each returns a graph with the same meaning. Constant
// folding, algebraic simplification and common subexpressions need no pass: building a graph does them.
#ifndef BRAZE_PASSES_PASSES_H
#define BRAZE_PASSES_PASSES_H

#include "base/target.h"
#include "ir/graph.h"

Graph *remove_dead_nodes(const Graph *graph);
// Puts each wait for a collective after all the work that can do without it.
Graph *delay_waits(Graph *graph);
// Drops a mask that hides nothing, and turns one that hides just the later keys into the causal flag.
Graph *simplify_attention_masks(const Graph *graph);
// Leaves only those routines of ir/gradients.h that the target has, in dtypes that it takes.
Graph *choose_gradient_routines(const Graph *graph, const Target *target);
// On a GPU: a convolution of a few channels takes the taps of its innermost dimensions as more channels.
Graph *fold_taps(const Graph *graph);
// A convolution whose windows do not overlap (1x1, or patches) is a matmul, which needs no packed weights.
Graph *convolutions_to_matmuls(const Graph *graph);
bool convolution_is_matmul(const Node *convolution);
// A matmul's int8 weights are converted as they are read, on every run.
Graph *fold_dequantization(const Graph *graph);
// Whether the node, which has these expressions, is such a conversion.
bool node_dequantizes(const Node *node, const ExprList *expressions);

// Then, for a CPU.

// Attention with one query and repeated keys and values becomes attention with a few queries.
Graph *fold_query_heads(const Graph *graph);
// Repacks the weights of convolutions, and those of matmuls if they are constant, into the target's panels.
// Narrow weights, and those that meet only a few rows, are left with each column contiguous instead; with
// `never_panels`, so are those of every matmul.
Graph *pack_weights(const Graph *graph, const Target *target, bool never_panels);

// Or, for a GPU.

// Attends to a long run of keys in pieces, if there are too few queries to fill the card.
Graph *split_attention(const Graph *graph);
// Scans a few long rows in pieces.
Graph *split_scans(const Graph *graph);
// Marks the matmuls and convolutions that gain more from an epilogue than from a library's arithmetic.
Graph *choose_generated_products(const Graph *graph, const Target *target);
// Small products and depthwise convolutions become reductions, and every other routine a library's.
Graph *choose_gpu_routines(const Graph *graph, const Target *target);
// A matrix-vector product computes the norm before it in its own kernel.
Graph *recompute_norms(const Graph *graph);
// A matmul of few rows reads its int8 weights itself, in pieces of their depth if it has few columns.
Graph *choose_int8_matmuls(const Graph *graph, const Target *target);
// Moves rounding, a bias and an activation into the library matmul that they follow.
Graph *fuse_library_epilogues(const Graph *graph);
// Library matmuls of one input with constant weights (query, key and value) become one.
Graph *merge_matmuls(const Graph *graph);
// Pads large library matmuls with zeros to the sizes that tensor cores need.
Graph *pad_matmuls(const Graph *graph);

// Last of all.

// Reduces long columns a few rows at a time, so that memory is read in order.
Graph *split_column_statistics(const Graph *graph, const Target *target);
// Reduces a few long rows in two steps, so that the first has enough rows for every thread.
Graph *split_reductions(const Graph *graph, const Target *target);
// Folds maps into their readers. Afterwards every node but a prologue stands for a tensor in memory, each
// operand of a routine is a prologue, and a scatter is the only reader of its base.
Graph *inline_maps(const Graph *graph);

#endif
