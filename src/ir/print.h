// The IR's text form.
#ifndef BRAZE_IR_PRINT_H
#define BRAZE_IR_PRINT_H

#include "base/text.h"
#include "ir/graph.h"

// On one line, whose length is linear in the number of distinct subexpressions.
void expr_print(Text *text, Expr *expr);
void dims_print(Text *text, const Dims *dims);
void graph_print(Text *text, const Graph *graph);

#endif
