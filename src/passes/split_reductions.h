#ifndef BRAZE_PASSES_SPLIT_REDUCTIONS_H
#define BRAZE_PASSES_SPLIT_REDUCTIONS_H

#include "ir/graph.h"

// The reduction in two steps. The first combines about `piece` points of the last axes, none of which is
// among the first `kept`. The domain must have room for one more axis.
Node *reduce_in_pieces(Graph *graph, const Loop *loop, int kept, int64_t piece);

// Layouts are not chosen yet, so this goes by the last dimension of what the reduction reads.
bool runs_down_columns(const Node *node);

#endif
