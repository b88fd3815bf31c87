// A stretch is the prepare program, or the steps between two externs, pauses or steps of flow. It is enqueued
// as a whole.
#ifndef BRAZE_RUNTIME_CUDA_STRETCH_H
#define BRAZE_RUNTIME_CUDA_STRETCH_H

#include "package/program.h"

typedef struct Stretch {
    int begin, end;
    // The steps from here on stay out of its CUDA graphs.
    int graph_end;
    bool calls_libraries, has_checks;
    // Each buffer of its steps, once. The first `fixed_count` are those that libraries see within a graph,
    // where their addresses cannot be changed.
    LIST(int32_t) buffers;
    int fixed_count;
} Stretch;

typedef struct Stretches {
    LIST(Stretch) all;
    // By step: the stretch that it begins.
    int *begun_by;
    // By word that names a step's buffer: the place of that buffer in the stretch's list.
    int32_t *places;
    // The symbols that sizes are made of.
    LIST(int32_t) size_symbols;
} Stretches;

// Runs under arena_try.
Stretches stretches_find(Arena *arena, const Program *program);

#endif
