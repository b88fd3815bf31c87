// How a loop kernel's points are shared out among lanes, teams and blocks.
#ifndef BRAZE_CODEGEN_CUDA_LOOP_SHAPE_H
#define BRAZE_CODEGEN_CUDA_LOOP_SHAPE_H

#include "codegen/cuda/cuda.h"

enum {
    BLOCK_THREADS = 128,
    // Loads that a thread should have in flight.
    TRIPS_IN_FLIGHT = 4,
    MAX_UNROLLED_TRIPS = 32,
};

// The trips through axes [begin, end), and those that a whole team makes in a sweep.
Expr *product_of_axes(const Nest *nest, int begin, int end);
Expr *all_sweep_trips(const Nest *nest);
// What a reduction reads just once from memory that no kernel computes: the weights of a matrix-vector
// product.
ExprList streamed_weights(const Nest *nest);

// Sets the emitter's `lanes`, `lane_step` and `row_offset`.
void choose_lanes(Emitter *emitter);
Block choose_block(const Nest *nest);
// Whether a thread can keep its part of so many rows between sweeps of that many trips.
bool rows_fit_registers(const Nest *nest, int rows, const Expr *trips);
// Gives the kernel's code its alternatives, once it is written.
void offer_other_teams(const Nest *nest);

#endif
