// The routines that only training needs. Each is a library's on every device: it goes from memory to
// memory, and rounds its results to its operands' dtype.
#ifndef BRAZE_IR_GRADIENTS_H
#define BRAZE_IR_GRADIENTS_H

#include "ir/graph.h"

// The tensors of an attention with dropout, or of an attention's gradient, as graph_attention describes
// them. The seed is a 1 by 1 int64, and the logsumexp is [batch..., 1, queries] in dtype_for_arithmetic.
#define ATTENTION_ROLES(X)                \
    X(QUERY, "query")                     \
    X(KEY, "key")                         \
    X(VALUE, "value")                     \
    X(MASK, "mask")                       \
    X(SEED, "seed")                       \
    X(OUTPUT, "output")                   \
    X(LOGSUMEXP, "logsumexp")             \
    X(OUTPUT_GRADIENT, "output_gradient") \
    X(QUERY_GRADIENT, "query_gradient")   \
    X(KEY_GRADIENT, "key_gradient")       \
    X(VALUE_GRADIENT, "value_gradient")   \
    X(MASK_GRADIENT, "mask_gradient")

typedef enum Role {
#define X(id, name) ROLE_##id,
    ATTENTION_ROLES(X)
#undef X
        ROLE_COUNT
} Role;

typedef struct Attention {
    // By role. The mask may be NULL, and so are the seed and `dropout` if nothing is dropped.
    Node *operands[ROLE_COUNT];
    Expr *scale, *dropout;
    bool causal;
} Attention;

// Takes the roles up to the seed, and is the output.
Node *graph_dropout_attention(Graph *graph, const Attention *attention);
// Takes the roles up to the output's gradient, and is the query's gradient.
Node *graph_attention_gradient(Graph *graph, const Attention *attention);
// The logsumexp of the first, or another gradient of the second.
Node *graph_attention_result(Graph *graph, Node *routine, Role role);

bool node_is_training_attention(const Node *node);
// These two take a plain attention too.
Attention attention_of(const Node *routine);
// The role of the routine's own value.
Role attention_own_role(const Node *routine);

// What a plain convolution of `input` gives its weights, when its result has `gradient`. `sizes` is
// [outputs, group inputs, d, h, w].
Node *graph_weight_gradient(Graph *graph, Node *input, Node *gradient, const Window *window,
                            const Dims *sizes);

#endif
