// Facts about the nodes of a graph. Arrays are indexed by node id.
#ifndef BRAZE_IR_ANALYSIS_H
#define BRAZE_IR_ANALYSIS_H

#include "ir/graph.h"

// What an output, a mutation, an assertion or an extern depends on.
bool *graph_live_nodes(const Graph *graph);
// Outputs, assertions, the values of mutations and the operands of externs: they matter outside the graph.
bool *graph_escaping_nodes(const Graph *graph);
// What depends on frozen inputs alone, and can be computed once for all runs.
bool *graph_constant_nodes(const Graph *graph);

// How many nodes read each one.
int *graph_reader_counts(const Graph *graph);

// Roughly the vector instructions that the expressions take, without loads and index arithmetic.
int arithmetic_cost(const ExprList *expressions);

#endif
