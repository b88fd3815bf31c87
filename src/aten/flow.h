// What lowering keeps track of for branches, loops and symbols that are read back.
#ifndef BRAZE_ATEN_FLOW_H
#define BRAZE_ATEN_FLOW_H

#include "aten/call.h"

// A branch or a loop that has begun and not ended.
typedef struct Region {
    // Its first and last call, and its latest mark.
    const CapturedCall *begin, *end;
    const Node *mark;
    // A loop's: what it starts with and what it carries, both followed by the number of trips so far.
    NodeList initial, carried;
    // If it folds: the rows for this trip.
    NodeList rows;
    Node *outer_seed;
} Region;

typedef struct Flow {
    const braze_graph *captured;
    // The one being lowered.
    const CapturedCall *call;
    // By call: the symbols that it reads back.
    ValueList *symbols;
    // By symbol.
    bool *is_set;
    bool reads_back;
    // The innermost is last.
    LIST(Region) regions;
} Flow;

Flow *flow_create(Arena *arena, const braze_graph *captured);

#endif
