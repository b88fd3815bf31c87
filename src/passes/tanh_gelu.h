// Recognizes GELU's tanh approximation, as one operator or spelled out in any order.
#ifndef BRAZE_PASSES_TANH_GELU_H
#define BRAZE_PASSES_TANH_GELU_H

#include "ir/graph.h"

// The load, in the map's axes, of which the map is that function but for rounding; or NULL. It must load one
// of the `arguments`, and nothing else may read that or any node between. Both arrays go by node id.
Expr *tanh_gelu_argument(const Node *map, const bool *arguments, const int *readers);

#endif
