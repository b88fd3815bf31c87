// What happens at a point of a loop kernel and between its sweeps. A device supplies the loops themselves.
#ifndef BRAZE_CODEGEN_STAGES_H
#define BRAZE_CODEGEN_STAGES_H

#include "codegen/emitter.h"

// The variables that carry a stage through a sweep, or from one sweep to a later one.
typedef struct Carry {
    const char *accumulator, *total;
    // An array with a vector for each value of `k`. Without one, later sweeps read or recompute the stage.
    const char *row;
} Carry;

typedef struct Nest Nest;
struct Nest {
    Emitter *emitter;
    const Kernel *kernel;
    // Opens loops that count their iterations in `k`, around emit_point and between begin_ and end_sweep.
    void (*emit_sweep)(const Nest *nest, int pass);
    // The iterations of each axis, and those that one thread makes in a sweep.
    Dims trips;
    Expr *sweep_trips;
    Carry *carries;
    // On a GPU: how many threads share a row, and whether a scatter's points run in any order.
    int team;
    bool atomic;
};

Nest nest_create(Emitter *emitter, void (*emit_sweep)(const Nest *nest, int pass));
Carry *carry_of(const Nest *nest, const Stage *stage);
const char *vector_type(Emitter *emitter, Dtype dtype);
// Whether it is a map that runs for each point, and that a later sweep reads.
bool outlives_its_pass(const Kernel *kernel, const Stage *stage);
// Of two narrow numbers, so that adding it in the same instruction changes nothing.
bool is_exact_product(const Expr *term);

// Everything for one row, once its axes are defined.
void emit_row(const Nest *nest);
void begin_sweep(const Nest *nest, int pass);
void emit_point(const Nest *nest, int pass);
void end_sweep(const Nest *nest, int pass);
// Hoists from the stages of one sweep, or from every stage.
enum { ALL_PASSES = -1 };
void hoist_stages(const Nest *nest, int pass);

// The value that changes nothing when a reduction or a scan combines with it.
const char *emit_identity(Emitter *emitter, const Node *node);
// Computes a map's value, and makes it what reads of its node give.
const char *emit_map_stage(Emitter *emitter, const Stage *stage);
void emit_stage_write(Emitter *emitter, const Stage *stage);

#endif
