// Which calls of the captured graph a node does the work of, once passes have merged others into it.
#ifndef BRAZE_IR_ORIGINS_H
#define BRAZE_IR_ORIGINS_H

#include "ir/graph.h"

// In the order of the calls, each once. Never changed after it is made, so lists share their items.
typedef LIST(const Origin *) Origins;

Origins node_origins(const Node *node);
Origins origins_union(Arena *arena, Origins a, Origins b);

// Follows a rewrite, in which each node of `from` became `mapped[id]`. What has no live counterpart in `to`
// went into its readers.
void origins_carry(const Graph *from, Graph *to, Node *const *mapped);

#endif
