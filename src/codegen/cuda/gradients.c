// The routines of ir/gradients.h on a GPU.
#include "codegen/attention_tensors.h"
#include "codegen/cuda/cuda.h"
#include "codegen/cuda/views.h"

#include <ctype.h>

// training_attention.cuh, which the build embeds.
extern const char cuda_training_attention[];

void describe_weight_gradient(Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    const Node *node = kernel->anchor;
    emitter->code->kind = STEP_WEIGHT_GRADIENT;
    View view = channels_last(node_view(emitter, node), node->sizes);
    push_view(emitter, &view);
    for (int i = 0; i < 2; i++) {
        view = channels_last(port_view(&kernel->ports.items[i]), node->operands[i]->sizes);
        push_view(emitter, &view);
    }
    push_window(emitter, &node->window);
}

static bool is_worth_a_library(const Emitter *emitter, const AttentionTensors *tensors) {
    // cuDNN takes a second to compile its kernel, which a short attention never repays.
    enum { SHORT_ATTENTION = 1 << 26 };
    const Node *node = emitter->kernel->anchor;
    const Expr *mask = tensors->at[ROLE_MASK].value;
    Expr *products = expr_mul(dims_product(node->graph->pool, &node->sizes), tensors->keys);
    return node->kind == NODE_ATTENTION_GRADIENT && !node->dropout &&
           !tensors->at[ROLE_MASK_GRADIENT].value && dtype_bytes(node->dtype) == 2 &&
           (!mask || mask->dtype == node->dtype) && node->sizes.rank == 4 && node->scale->op == OP_CONSTANT &&
           emitter->target->capability >= TENSOR_CORE_CAPABILITY && expr_example(products) > SHORT_ATTENTION;
}

static void offer_gradient_to_library(Emitter *emitter, const AttentionTensors *tensors) {
    // As in GpuAttentionGradient.
    static const Role roles[] = {ROLE_OUTPUT,          ROLE_QUERY,          ROLE_KEY,
                                 ROLE_VALUE,           ROLE_MASK,           ROLE_LOGSUMEXP,
                                 ROLE_OUTPUT_GRADIENT, ROLE_QUERY_GRADIENT, ROLE_KEY_GRADIENT,
                                 ROLE_VALUE_GRADIENT};
    const Node *node = emitter->kernel->anchor;
    View views[COUNT_OF(roles)] = {0};
    for (int i = 0; i < COUNT_OF(roles); i++) {
        const Port *port = &tensors->at[roles[i]];
        if (!port->value)
            continue;
        views[i] = heads_view(port, &node->sizes, expr_index(node->graph->pool, 1));
        if (!views[i].node)
            return;
    }
    emitter->code->kind = STEP_ATTENTION_GRADIENT;
    for (int i = 0; i < COUNT_OF(views); i++)
        push_view(emitter, &views[i]);
    push_number(emitter, node->scale->integer);
    push_number(emitter, node->causal);
}

static bool has_aligned_operands(const Emitter *emitter, const AttentionTensors *tensors) {
    static const Role staged[] = {ROLE_QUERY, ROLE_KEY, ROLE_VALUE, ROLE_OUTPUT, ROLE_OUTPUT_GRADIENT};
    int lanes = emitter->target->vector_bytes / dtype_bytes(emitter->kernel->anchor->dtype);
    for (int i = 0; i < COUNT_OF(staged); i++) {
        const Port *port = &tensors->at[staged[i]];
        if (port->value &&
            !(is_aligned(port->value->args[1], &port->domain, AXIS_COLUMN, lanes) &&
              expr_exact_quotient(port->domain.at[AXIS_COLUMN], expr_index(port->value->pool, lanes))))
            return false;
    }
    return true;
}

static const char *support_code(Emitter *emitter, const AttentionTensors *tensors) {
    Dtype dtype = emitter->kernel->anchor->dtype;
    const Expr *mask = tensors->at[ROLE_MASK].value;
    Text text = text_create(emitter->arena);
    text_print(&text, "typedef format_%s Format;\ntypedef format_%s MaskFormat;\n", dtype_name(dtype),
               dtype_name(mask ? mask->dtype : dtype));
    text_print(&text, "#define ALIGNED %d\n", has_aligned_operands(emitter, tensors));
    if (dtype_bytes(dtype) == 2)
        text_print(&text, "#define TENSOR_CORE_TYPE \"%s\"\n", dtype_name(dtype));
    for (int role = 0; role < ROLE_COUNT; role++) {
        char *name = FORMAT(emitter, "%s", role_name((Role)role));
        for (char *letter = name; *letter; letter++)
            *letter = (char)toupper(*letter);
        text_print(&text, "#define HAS_%s %d\n", name, tensors->at[role].value != NULL);
    }
    text_print(&text, "%s", cuda_training_attention);
    return text.data;
}

void emit_gpu_training_attention(Emitter *emitter) {
    const Node *node = emitter->kernel->anchor;
    ExprPool *pool = node->graph->pool;
    AttentionTensors tensors = attention_tensors(emitter);
    // Two tiles have to fit in 48 KB.
    int threads = node->dtype == DTYPE_F64 ? 64 : 128;
    Expr *tile = expr_index(pool, threads / 2),
         *widest = expr_binary(OP_MAX, tensors.depth, tensors.value_depth);
    Expr *blocks = expr_mul(expr_ceil_div(tensors.queries, tile),
                            expr_ceil_div(node->sizes.at[node->sizes.rank - 1], tile));
    bool is_forward = node->kind == NODE_DROPOUT_ATTENTION;
    if (!is_forward)
        blocks = expr_add(blocks, expr_mul(expr_ceil_div(tensors.keys, tile), expr_ceil_div(widest, tile)));

    begin_function(emitter);
    const char *count = emit_scalar(emitter, blocks);
    LINE(emitter, "int64_t i0 = blockIdx.x / (uint32_t)(%s);", count);
    emitter->scope->axes = 1U << AXIS_BATCH;
    LINE(emitter, "Job job = {};");
    LINE(emitter, "job.batch = i0;");
    for (int role = 0; role < ROLE_COUNT; role++)
        if (tensors.at[role].value)
            LINE(emitter, "job.%s = {%s};", role_name((Role)role), emit_matrix(emitter, &tensors.at[role]));
    emit_attention_job(emitter, &tensors);
    LINE(emitter, "%s(job, blockIdx.x %% (uint32_t)(%s));",
         is_forward ? "attend_with_dropout" : "differentiate_attention", count);
    end_gpu_kernel(emitter, (Block){threads, 1, 1}, expr_mul(tensors.batch, blocks),
                   support_code(emitter, &tensors));
    if (is_worth_a_library(emitter, &tensors))
        offer_gradient_to_library(emitter, &tensors);
}
