// The captured graph of ATen calls that braze/compiler.h builds, and its lowering to the IR.
#ifndef BRAZE_ATEN_ATEN_H
#define BRAZE_ATEN_ATEN_H

#include "base/text.h"
#include "ir/graph.h"

// Lives as long as the graph, and takes anything else that should.
Arena *aten_arena(braze_graph *graph);
// The builder's first error, if it had one.
braze_code aten_status(const braze_graph *graph, braze_status *status);
// From now on the input, counted from 0, is not frozen.
void aten_thaw(braze_graph *graph, int32_t input);
// From now on the input, a float matrix that nothing writes, comes as int8 that is dense with `dimension`
// outermost. Adds an input with a float32 scale for each position along that, and returns its number.
int32_t aten_quantize(braze_graph *graph, int32_t input, int dimension);

// Empties the graph.
void aten_reset(braze_graph *graph);
// For a builder that does not know which tensors share a storage. Lowering then works that out from the
// operators and their layouts at the symbols' examples, which must be the traced sizes, and ignores `base`.
void aten_infer_sharing(braze_graph *graph);
// Later calls fail and write only if `condition`, a 0-d bool tensor, is true. -1 means always.
void aten_set_condition(braze_graph *graph, braze_value condition);

// A call that cannot be lowered.
typedef struct Refusal {
    const Origin *origin;
    // NULL if the operator is unknown.
    const char *reason;
} Refusal;

// What lowering finds out about a graph.
typedef struct Survey {
    LIST(Refusal) refusals;
    // For each input, whether the graph changes it.
    bool *written;
} Survey;

// The next three run under arena_try on `arena`, and leave the captured graph unchanged.

// Appends all that affects the compiled program, and nothing that does not (source lines, example values).
void aten_fingerprint(const braze_graph *graph, Text *text);
// A call that cannot be lowered becomes an extern node.
Graph *aten_lower(const braze_graph *captured, Arena *arena);
Survey aten_survey(const braze_graph *captured, Arena *arena);

// The symbols as declared.
const braze_symbol *aten_symbols(const braze_graph *graph, int *count);
bool aten_releases_inputs(const braze_graph *graph);
bool aten_keeps_sum_order(const braze_graph *graph);

#endif
