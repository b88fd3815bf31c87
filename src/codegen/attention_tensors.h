// Where the tensors of an attention with dropout, or of an attention's gradient, lie in memory.
#ifndef BRAZE_CODEGEN_ATTENTION_TENSORS_H
#define BRAZE_CODEGEN_ATTENTION_TENSORS_H

#include "codegen/emitter.h"
#include "ir/gradients.h"

typedef struct AttentionTensors {
    // By role: a batch of matrices whose value is one OP_READ, or NULL if there is no such tensor.
    Port at[ROLE_COUNT];
    Expr *batch, *queries, *keys, *depth, *value_depth;
} AttentionTensors;

AttentionTensors attention_tensors(const Emitter *emitter);
const char *role_name(Role role);
// C for the first element of matrix `i0`, and for the distance between its rows, with a comma between.
const char *emit_matrix(Emitter *emitter, const Port *port);
// Sets the sizes, scale, dropout and causal of the struct `job`.
void emit_attention_job(Emitter *emitter, const AttentionTensors *tensors);

#endif
