// Each writes the emitter's kernel as C.
#ifndef BRAZE_CODEGEN_CPU_CPU_H
#define BRAZE_CODEGEN_CPU_CPU_H

#include "codegen/emitter.h"

void emit_loop_kernel(Emitter *emitter);
void emit_routine_kernel(Emitter *emitter);
// The address in `node` of the first element of matrix number `batch`, given the offset of any element.
const char *corner_address(Emitter *emitter, const Node *node, Expr *offset, Expr *batch);
// Gives a matmul's or a convolution's `job` an ending, if its epilogue is that simple.
void describe_ending(Emitter *emitter);
void emit_training_attention(Emitter *emitter);

#endif
