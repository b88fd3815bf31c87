// Reads the text form that ir/print.h writes.
#ifndef BRAZE_IR_READ_H
#define BRAZE_IR_READ_H

#include "ir/graph.h"

enum {
    IR_MOST_BYTES = 1 << 26,
    // Of brackets in the text, and of an expression with its named parts written out.
    IR_MOST_NESTING = 64,
    IR_MOST_DEPTH = 1024,
};

// Runs under arena_try, and fails with BRAZE_INVALID_ARGUMENT, naming the line and column. Nodes may be
// numbered freely, and the comment after one names its operator. Everything is simplified as it is made, like
// any other graph, and graph_check is left to the caller.
Graph *graph_read(Arena *arena, const char *text, size_t length);

#endif
