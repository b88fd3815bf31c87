// The captured graph of ATen calls that braze/compiler.h builds, and its lowering to the IR.
#ifndef BRAZE_ATEN_ATEN_H
#define BRAZE_ATEN_ATEN_H

#include "base/text.h"
#include "ir/graph.h"

// Lives as long as the graph, and takes anything else that should.
Arena *aten_arena(braze_graph *graph);
// The builder's first error, if it had one.
braze_code aten_status(const braze_graph *graph, braze_status *status);

// The next three run under arena_try on `arena`, and leave the captured graph unchanged.

// Appends all that affects the compiled program, and nothing that does not (source lines, example values).
void aten_fingerprint(const braze_graph *graph, Text *text);
// A call that cannot be lowered becomes an extern node.
Graph *aten_lower(const braze_graph *captured, Arena *arena);
// The symbols as declared.
const braze_symbol *aten_symbols(const braze_graph *graph, int *count);

// The name and source line of a call.
const Origin *aten_origin(const braze_graph *graph, int32_t call);

#endif
