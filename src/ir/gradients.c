#include "ir/gradients.h"

static Node *add_attention(Graph *graph, NodeKind kind, const Attention *attention, Role last_size_from) {
    Node *operands[ROLE_COUNT];
    const Node *query = attention->operands[ROLE_QUERY];
    Node node = {.kind = kind,
                 .dtype = query->dtype,
                 .sizes = query->sizes,
                 .operands = operands,
                 .scale = attention->scale,
                 .dropout = attention->dropout,
                 .causal = attention->causal,
                 .library = true};
    int last = node.sizes.rank - 1;
    node.sizes.at[last] = attention->operands[last_size_from]->sizes.at[last];
    for (int role = 0; role < ROLE_COUNT; role++) {
        if (!attention->operands[role])
            continue;
        operands[node.operand_count++] = attention->operands[role];
        node.number |= 1 << role;
    }
    return graph_add(graph, &node);
}

Node *graph_dropout_attention(Graph *graph, const Attention *attention) {
    return add_attention(graph, NODE_DROPOUT_ATTENTION, attention, ROLE_VALUE);
}

Node *graph_attention_gradient(Graph *graph, const Attention *attention) {
    return add_attention(graph, NODE_ATTENTION_GRADIENT, attention, ROLE_QUERY);
}

Node *graph_attention_result(Graph *graph, Node *routine, Role role) {
    Attention attention = attention_of(routine);
    int last = routine->sizes.rank - 1;
    Node result = {.kind = NODE_RESULT,
                   .dtype = role == ROLE_LOGSUMEXP ? dtype_for_arithmetic(routine->dtype) : routine->dtype,
                   .sizes = attention.operands[role == ROLE_VALUE_GRADIENT ? ROLE_VALUE : ROLE_KEY]->sizes,
                   .operands = &routine,
                   .operand_count = 1,
                   .number = role};
    Expr *queries = routine->sizes.at[last - 1], *keys = result.sizes.at[last - 1];
    if (role == ROLE_LOGSUMEXP || role == ROLE_MASK_GRADIENT) {
        result.sizes.at[last - 1] = role == ROLE_LOGSUMEXP ? expr_index(graph->pool, 1) : queries;
        result.sizes.at[last] = role == ROLE_LOGSUMEXP ? queries : keys;
    }
    return graph_add(graph, &result);
}

bool node_is_training_attention(const Node *node) {
    return node->kind == NODE_DROPOUT_ATTENTION || node->kind == NODE_ATTENTION_GRADIENT;
}

Attention attention_of(const Node *routine) {
    Attention attention = {.scale = routine->scale, .dropout = routine->dropout, .causal = routine->causal};
    int roles = routine->kind == NODE_ATTENTION ? (1 << routine->operand_count) - 1 : routine->number;
    for (int role = 0, next = 0; role < ROLE_COUNT; role++)
        attention.operands[role] = roles >> role & 1 ? routine->operands[next++] : NULL;
    return attention;
}

Role attention_own_role(const Node *routine) {
    return routine->kind == NODE_ATTENTION_GRADIENT ? ROLE_QUERY_GRADIENT : ROLE_OUTPUT;
}

Node *graph_weight_gradient(Graph *graph, Node *input, Node *gradient, const Window *window,
                            const Dims *sizes) {
    return graph_add(graph, &(Node){.kind = NODE_WEIGHT_GRADIENT,
                                    .dtype = input->dtype,
                                    .sizes = *sizes,
                                    .operands = (Node *[]){input, gradient},
                                    .operand_count = 2,
                                    .window = *window,
                                    .library = true});
}
