// Questions about the externs that the runtime performs by itself. ir/graph.h describes them.
#ifndef BRAZE_IR_FLOW_H
#define BRAZE_IR_FLOW_H

#include "ir/graph.h"

enum { MAX_FLOW_DEPTH = 32 };

// Whether it has any.
bool graph_has_flow(const Graph *graph);
const char *action_name(Action action);

// A value for a registered operator, as ProgramArgument describes it.
typedef struct SignatureValue {
    braze_operator_kind kind;
    const char *name, *string;
    int64_t number;
    // The operand and the result that hold it, or -1. With both, the operator changes a copy of the operand.
    int operand, result;
    int first_item, item_count;
} SignatureValue;

typedef struct Signature {
    LIST(SignatureValue) values;
} Signature;

// The first and last mark of a branch or a loop, and the ELSE or WHILE between them.
typedef struct Marks {
    const Node *first, *middle, *last;
} Marks;

// By node id: for a mark, all three that belong together. Fails unless they nest.
const Marks **graph_marks(const Graph *graph);

#endif
