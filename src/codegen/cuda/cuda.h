// Writes a kernel as CUDA C, or describes it to a library. Either way it sets the step's parameters.
// The text starts with the macros that the prelude needs, LANES first, up to PRELUDE_MARK.
#ifndef BRAZE_CODEGEN_CUDA_CUDA_H
#define BRAZE_CODEGEN_CUDA_CUDA_H

#include "codegen/stages.h"

#define PRELUDE_MARK "// prelude\n"

// MAX_TEAM is the largest that is chosen without measuring.
enum { WARP = 32, MAX_LANES = 8, MAX_TEAM = 512 };

void emit_gpu_loop_kernel(Emitter *emitter);
void emit_gpu_routine(Emitter *emitter);
void emit_gpu_attention(Emitter *emitter);
void emit_int8_matmul(Emitter *emitter);
void emit_shallow_matmul(Emitter *emitter);
void emit_staged_product(Emitter *emitter);
// For the routines of ir/gradients.h.
void describe_weight_gradient(Emitter *emitter);
void emit_gpu_training_attention(Emitter *emitter);
// Takes a kernel's copy after arrange_loops. Returns false, having done nothing, unless it is a transpose.
bool emit_tiled_map(Emitter *emitter, Kernel *kernel);

// Whether 32 bits hold the kernel's indices, and count through that many trips of each axis.
bool indices_fit_narrow(const Kernel *kernel, const Dims *trips);

// Writes the nest's kernel, whose axes it may reorder, if that multiplies weights by a vector.
bool emit_matrix_vector(Nest nest, Kernel *kernel);
// Defines axes [begin, end) from the number of a trip through them. Returns whether it defined `n`, which
// can then be zero or less.
bool define_axes(const Nest *nest, const char *trip, int begin, int end);
// Opens the loop over the points of a sweep that are this thread's.
void open_points(const Nest *nest);

// Whether it has enough queries and work for tensor cores, and whether its generated kernel uses them.
bool attention_is_large(const Kernel *kernel);
bool attention_uses_tensor_cores(const Emitter *emitter);

// A kernel may start while the one before it is still running, and must touch no buffer until this point.
// Unless it is called, that is the kernel's start.
void await_earlier_kernels(Emitter *emitter);

// How a block's threads are arranged: `team` of them share a row, and lie `team_stride` apart.
typedef struct Block {
    int threads, team, team_stride;
} Block;

// Ends the function as the kernel, launched with that many blocks. `support` is CUDA C to put before it.
void end_gpu_kernel(Emitter *emitter, Block block, Expr *blocks, const char *support);

#endif
