#include "codegen/attention_tensors.h"

AttentionTensors attention_tensors(const Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    Attention attention = attention_of(kernel->anchor);
    AttentionTensors tensors = {0};
    for (int role = 0, next = 0; role < ROLE_COUNT; role++)
        if (attention.operands[role])
            tensors.at[role] = kernel->ports.items[next++];
    tensors.at[attention_own_role(kernel->anchor)] = port_in_memory(emitter->schedule, kernel->anchor, false);
    FOR_EACH (result, kernel->results)
        tensors.at[(*result)->number] = port_in_memory(emitter->schedule, *result, false);
    tensors.batch = kernel->domain.at[AXIS_BATCH];
    tensors.queries = kernel->domain.at[AXIS_ROW];
    tensors.keys = tensors.at[ROLE_KEY].domain.at[AXIS_ROW];
    tensors.depth = tensors.at[ROLE_KEY].domain.at[AXIS_COLUMN];
    tensors.value_depth = tensors.at[ROLE_VALUE].domain.at[AXIS_COLUMN];
    return tensors;
}

const char *role_name(Role role) {
    static const char *const names[] = {
#define X(id, name) name,
        ATTENTION_ROLES(X)
#undef X
    };
    return names[role];
}

const char *emit_matrix(Emitter *emitter, const Port *port) {
    Expr *offset = port->value->args[1], *zero = expr_index(offset->pool, 0);
    Dims corner = {3, {expr_axis(AXIS_BATCH, port->domain.at[AXIS_BATCH]), zero, zero}};
    const char *start = emit_scalar(emitter, expr_substitute(offset, &corner, NULL));
    const char *stride = emit_scalar(emitter, expr_stride(offset, AXIS_ROW));
    return FORMAT(emitter, "(void *)(%s + %s), %s", buffer_name(emitter, port->value->node), start, stride);
}

void emit_attention_job(Emitter *emitter, const AttentionTensors *tensors) {
    const Node *node = emitter->kernel->anchor;
    static const char *const names[] = {"queries", "keys", "depth", "value_depth"};
    Expr *sizes[] = {tensors->queries, tensors->keys, tensors->depth, tensors->value_depth};
    for (int i = 0; i < COUNT_OF(sizes); i++)
        LINE(emitter, "job.%s = %s;", names[i], emit_scalar(emitter, sizes[i]));
    LINE(emitter, "job.scale = %s[0], job.causal = %d;", emit_vector(emitter, node->scale), node->causal);
    if (node->dropout)
        LINE(emitter, "job.dropout = %s[0];", emit_vector(emitter, node->dropout));
}
