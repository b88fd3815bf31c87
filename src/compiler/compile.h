#ifndef BRAZE_COMPILER_COMPILE_H
#define BRAZE_COMPILER_COMPILE_H

#include "base/target.h"
#include "base/text.h"
#include "braze/compiler.h"

// A hash of Braze's own sources, which the build provides.
extern const char braze_build_id[];

// The C that a CPU program's objects were compiled from. It defines kernel_0 and so on.
typedef struct KernelSource {
    const Target *target;
    const char *prelude, *functions;
    int count;
} KernelSource;

// An encoded program for a target that need not run here, and that stands in for the options' own. `source`
// may be NULL. Runs under arena_try.
Text compile_for_package(Arena *arena, braze_graph *graph, const Target *target, const braze_options *options,
                         KernelSource *source, const braze_metrics **metrics);

#endif
