// Decides which maps inline_maps folds into their readers.
#ifndef BRAZE_PASSES_INLINE_PLAN_H
#define BRAZE_PASSES_INLINE_PLAN_H

#include "ir/graph.h"

typedef struct InlinePlan {
    bool inlined;
    // A pinned copy of the node, whose memory the node is computed straight into.
    const Node *pin;
    // The node is a scatter's base, and nothing else reads it.
    bool overwritten;
} InlinePlan;

// One for each node. The graph has no dead nodes.
InlinePlan *plan_inlining(const Graph *graph);

#endif
