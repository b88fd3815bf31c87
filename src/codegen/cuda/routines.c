// Routines on a GPU: descriptions for NVIDIA's libraries, and the call of the sort kernel.
#include "codegen/cuda/cuda.h"
#include "codegen/cuda/views.h"
#include "ir/gradients.h"
#include "package/gpu_steps.h"

// sort.cuh, which the build embeds.
extern const char cuda_sort[];

// ---- matmul and convolution ----

static void describe_matmul(Emitter *emitter, const Kernel *kernel) {
    emitter->code->kind = STEP_MATMUL;
    View views[] = {strided_view(kernel->anchor, kernel->stages.items->offset, &kernel->domain),
                    port_view(&kernel->ports.items[0]),
                    port_view(&kernel->ports.items[1]),
                    {0}};
    if (kernel->ports.count > 2) {
        View bias = port_view(&kernel->ports.items[2]);
        views[3] =
            (View){bias.node, bias.offset, dims_slice(&bias.sizes, 2, 3), dims_slice(&bias.strides, 2, 3)};
    }
    for (int i = 0; i < COUNT_OF(views); i++)
        push_view(emitter, &views[i]);
    push_number(emitter, kernel->anchor->activation == ACTIVATION_GELU_TANH ? GPU_GELU_TANH : GPU_IDENTITY);
}

static void describe_convolution(Emitter *emitter, const Kernel *kernel) {
    const Node *node = kernel->anchor;
    const Window *window = &node->window;
    Expr *const *grouped = node->operands[1]->sizes.at;
    Dims weights = {5,
                    {expr_mul(grouped[0], grouped[1 + window->transposed]), grouped[2 - window->transposed],
                     grouped[3], grouped[4], grouped[5]}};
    View views[] = {channels_last(node_view(emitter, node), node->sizes),
                    channels_last(port_view(&kernel->ports.items[0]), node->operands[0]->sizes),
                    channels_last(port_view(&kernel->ports.items[1]), weights)};
    emitter->code->kind = STEP_CONVOLUTION;
    for (int i = 0; i < COUNT_OF(views); i++)
        push_view(emitter, &views[i]);
    push_size(emitter, grouped[0]);
    push_window(emitter, window);
    push_number(emitter, window->transposed);
}

// ---- attention ----

// How many neighbouring heads read the same keys, going by what the batch axis is divided by.
static Expr *head_group(const Port *port, const Dims *result) {
    ExprList parts = expr_parts(port->value);
    FOR_EACH (part, parts) {
        if ((*part)->op != OP_FLOORDIV || (*part)->args[1]->op != OP_CONSTANT ||
            !expr_exact_quotient(result->at[1], (*part)->args[1]))
            continue;
        // The heads of a group must all read what its first one does.
        Expr *group = (*part)->args[1];
        Dims axes = dims_axes(&port->domain);
        axes.at[AXIS_BATCH] = expr_mul(expr_binary(OP_FLOORDIV, axes.at[AXIS_BATCH], group), group);
        if (expr_substitute(port->value, &axes, NULL) == port->value)
            return group;
    }
    return expr_index(port->value->pool, 1);
}

// cuDNN is the faster, most of all on many keys, but it compiles a kernel for each batch size and length.
static bool is_worth_a_library(const Emitter *emitter, const Kernel *kernel) {
    enum { MANY_KEYS = 2048 };
    const Node *node = kernel->anchor;
    Expr *keys = node_depth(node);
    bool is_fixed = expr_mul(dims_product(node->graph->pool, &kernel->domain), keys)->op == OP_CONSTANT;
    if (!is_fixed && expr_example(keys) < MANY_KEYS && attention_uses_tensor_cores(emitter))
        return false;
    bool same_dtype = true;
    FOR_EACH (port, kernel->ports)
        same_dtype &= port->value->dtype == node->dtype;
    return same_dtype && dtype_bytes(node->dtype) == 2 && node->sizes.rank == 4 &&
           node->scale->op == OP_CONSTANT && emitter->target->capability >= TENSOR_CORE_CAPABILITY &&
           attention_is_large(kernel);
}

static void offer_attention_to_library(Emitter *emitter, const Kernel *kernel) {
    const Node *node = kernel->anchor;
    View views[6] = {node_view(emitter, node)};
    Expr *one = expr_index(node->graph->pool, 1);
    Expr *group = head_group(&kernel->ports.items[ROLE_KEY], &node->sizes);
    if (group != head_group(&kernel->ports.items[ROLE_VALUE], &node->sizes))
        group = one;
    for (int i = 0; i < kernel->ports.count; i++) {
        views[1 + i] =
            heads_view(&kernel->ports.items[i], &node->sizes, i == ROLE_KEY || i == ROLE_VALUE ? group : one);
        if (!views[1 + i].node)
            return;
    }
    FOR_EACH (logsumexp, kernel->results)
        views[5] = node_view(emitter, *logsumexp);
    emitter->code->kind = STEP_ATTENTION;
    for (int i = 0; i < COUNT_OF(views); i++)
        push_view(emitter, &views[i]);
    push_number(emitter, node->scale->integer);
    push_number(emitter, node->causal);
}

static void describe_attention(Emitter *emitter, const Kernel *kernel) {
    emit_gpu_attention(emitter);
    if (is_worth_a_library(emitter, kernel))
        offer_attention_to_library(emitter, kernel);
}

static void emit_sort(Emitter *emitter, const Node *sort) {
    enum { MIN_THREADS = 32, MAX_THREADS = 1024 };
    int last = sort->sizes.rank - 1;
    Dims rows = dims_slice(&sort->sizes, 0, last);
    int threads = MIN_THREADS;
    while (threads < MAX_THREADS && 2L * threads < expr_example(sort->sizes.at[last]))
        threads *= 2;
    begin_function(emitter);
    const char *keys = buffer_name(emitter, sort->operands[0]);
    const char *positions = buffer_name(emitter, sort);
    LINE(emitter, "sort_row(%s, %s, %s);", keys, positions, emit_scalar(emitter, sort->sizes.at[last]));
    end_gpu_kernel(emitter, (Block){threads, 1, 1}, dims_product(sort->graph->pool, &rows), cuda_sort);
}

void emit_gpu_routine(Emitter *emitter) {
    const Kernel *kernel = emitter->kernel;
    emitter->lanes = 1;
    if (kernel->anchor->reads_int8 && kernel->ports.items[1].compact.read)
        emit_int8_matmul(emitter);
    else if (kernel->anchor->staged)
        emit_staged_product(emitter);
    else if (kernel->anchor->generated)
        emit_shallow_matmul(emitter);
    else if (kernel->anchor->kind == NODE_MATMUL)
        describe_matmul(emitter, kernel);
    else if (kernel->anchor->kind == NODE_WEIGHT_GRADIENT)
        describe_weight_gradient(emitter);
    else if (node_is_training_attention(kernel->anchor))
        emit_gpu_training_attention(emitter);
    else if (kernel->anchor->kind == NODE_CONVOLUTION)
        describe_convolution(emitter, kernel);
    else if (kernel->anchor->kind == NODE_ATTENTION)
        describe_attention(emitter, kernel);
    else
        emit_sort(emitter, kernel->anchor);
}
