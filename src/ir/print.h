// The IR's text form, which ir/read.h reads back.
#ifndef BRAZE_IR_PRINT_H
#define BRAZE_IR_PRINT_H

#include "base/text.h"
#include "ir/graph.h"

// On one line, whose length is linear in the number of distinct subexpressions. Axes are i0, symbols s0,
// nodes %0, and shared subexpressions t0: "t0 = exp(%3[i0, 2*i1 if lt(i1, s0)]); mul(t0, t0)".
void expr_print(Text *text, Expr *expr);
void dims_print(Text *text, const Dims *dims);
const char *node_kind_name(NodeKind kind);
// A line for each symbol, node, mutation and output. Only source lines and the messages of checks are left
// out.
void graph_print(Text *text, const Graph *graph);

#endif
