// Operators that the user supplies as C functions when a package runs.
#ifndef BRAZE_ATEN_SUPPLIED_H
#define BRAZE_ATEN_SUPPLIED_H

#include "aten/aten.h"

typedef struct Parameter {
    const char *name;
    // What it, or each of its items, must be. BRAZE_OPERATOR_NONE takes what it is given.
    braze_operator_kind kind;
    bool is_written, has_default;
    braze_argument fallback;
} Parameter;

typedef struct Schema {
    // All of it; "mylib::scale"; and as calls spell that, "mylib.scale.default".
    const char *text, *name, *target;
    LIST(Parameter) parameters;
} Schema;

// Reads a schema as PyTorch prints it. Runs under arena_try on `arena`, which must outlive the graph's use.
void supplied_declare(braze_graph *graph, const char *text, Arena *arena);
// NULL unless the graph has been told of the operator.
const Schema *supplied_find(const braze_graph *graph, const char *target);

extern const struct Lowering supplied_lowering;

#endif
