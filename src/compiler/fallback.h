#ifndef BRAZE_COMPILER_FALLBACK_H
#define BRAZE_COMPILER_FALLBACK_H

#include "ir/graph.h"

// If the graph has extern nodes, fails with BRAZE_UNSUPPORTED and lists each of their operators once, with
// the source line of its first call. Runs under arena_try on the graph's arena.
void fallback_forbid(const Graph *graph);

#endif
