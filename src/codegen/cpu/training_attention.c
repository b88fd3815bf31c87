#include "codegen/attention_tensors.h"
#include "codegen/cpu/cpu.h"

void emit_training_attention(Emitter *emitter) {
    const Node *node = emitter->kernel->anchor;
    AttentionTensors tensors = attention_tensors(emitter);
    begin_function(emitter);
    emitter->scope->axes = 1U << AXIS_BATCH;
    for (int role = 0; role < ROLE_COUNT; role++)
        if (tensors.at[role].value)
            LINE(emitter, "at->%s = (braze_matrix){%s};", role_name((Role)role),
                 emit_matrix(emitter, &tensors.at[role]));
    end_function(emitter, "static void " KERNEL_NAME
                          "_locate(const braze_call *call, int64_t i0, braze_attention_matrices *at)");

    begin_function(emitter);
    LINE(emitter,
         "braze_training_attention job = {.real = BRAZE_REAL_F%d, .locate = " KERNEL_NAME "_locate};",
         8 * dtype_bytes(node->dtype));
    LINE(emitter, "job.batch = %s;", emit_scalar(emitter, tensors.batch));
    emit_attention_job(emitter, &tensors);
    LINE(emitter, "call->routines->%s(call, &job);",
         node->kind == NODE_DROPOUT_ATTENTION ? "dropout_attention" : "attention_gradient");
    end_function(emitter, "void " KERNEL_NAME "(const braze_call *call)");
}
