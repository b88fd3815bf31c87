// A constructor for each kind of node.
#include "ir/expr_internal.h"
#include "ir/graph.h"

Node *graph_input(Graph *graph, Dtype dtype, const Dims *sizes, const Dims *strides, bool frozen) {
    return graph_add(graph, &(Node){.kind = NODE_INPUT,
                                    .dtype = dtype,
                                    .sizes = *sizes,
                                    .pinned = true,
                                    .strides = *strides,
                                    .number = graph->inputs.count,
                                    .frozen = frozen});
}

Node *graph_empty(Graph *graph, Dtype dtype, const Dims *sizes) {
    return graph_add(graph, &(Node){.kind = NODE_EMPTY, .dtype = dtype, .sizes = *sizes});
}

static Node loop_node(NodeKind kind, const Dims *domain, int rank, Expr *body) {
    Dims sizes = dims_slice(domain, 0, rank);
    Loop loop = {.domain = *domain, .parallel = rank, .body = body, .index = dims_axes(&sizes)};
    return (Node){.kind = kind, .dtype = body->dtype, .sizes = sizes, .loop = loop};
}

Node *graph_map(Graph *graph, const Dims *sizes, Expr *body) {
    if (dims_have_zero(sizes))
        body = expr_integer(graph->pool, body->dtype, 0);
    Node map = loop_node(NODE_MAP, sizes, sizes->rank, body);
    if (body->op == OP_LOAD && expr_is(body->args[0], true) && dims_equal(sizes, &body->node->sizes)) {
        Dims indices = load_indices(body);
        // A pinned node is an identity as well as a value, so a copy of one stays a copy.
        if (!body->node->pinned && dims_equal(&indices, &map.loop.index))
            return body->node;
    }
    return graph_add(graph, &map);
}

Node *graph_zeros(Graph *graph, Dtype dtype, const Dims *sizes) {
    return graph_map(graph, sizes, expr_integer(graph->pool, dtype, 0));
}

Node *graph_pin(Graph *graph, Node *node, const Dims *strides) {
    Node pin = loop_node(NODE_MAP, &node->sizes, node->sizes.rank, node_element(node));
    pin.pinned = true;
    pin.strides = *strides;
    return graph_add(graph, &pin);
}

Node *graph_pin_contiguous(Graph *graph, Node *node) {
    Dims strides = dims_contiguous_strides(&node->sizes);
    return graph_pin(graph, node, &strides);
}

Node *graph_reduce(Graph *graph, Op combine, const Dims *domain, int parallel, Expr *body) {
    Node reduce = loop_node(NODE_REDUCE, domain, parallel, body);
    reduce.loop.combine = combine;
    Expr *identity = expr_constant(graph->pool, body->dtype, scalar_identity(combine, body->dtype));
    if (dims_have_zero(domain))
        return graph_map(graph, &reduce.sizes, identity);
    Dims inner = dims_slice(domain, parallel, domain->rank);
    if (expr_is(dims_product(graph->pool, &inner), 1))
        return graph_map(graph, &reduce.sizes, combine == OP_ADD ? expr_add(identity, body) : body);
    return graph_add(graph, &reduce);
}

Node *graph_scan(Graph *graph, Op combine, const Dims *sizes, int axis, Expr *body) {
    if (sizes->rank == 0 || expr_is(sizes->at[axis], 1) || dims_have_zero(sizes))
        return graph_map(graph, sizes, body);
    Loop loop = {.parallel = sizes->rank - 1, .index.rank = sizes->rank, .combine = combine};
    loop.domain.rank = sizes->rank;
    for (int i = 0; i < sizes->rank; i++) {
        int number = i == axis ? loop.parallel : i - (i > axis);
        loop.domain.at[number] = sizes->at[i];
        loop.index.at[i] = expr_axis(number, sizes->at[i]);
    }
    loop.body = expr_substitute(body, &loop.index, NULL);
    return graph_add(graph, &(Node){.kind = NODE_SCAN, .dtype = body->dtype, .sizes = *sizes, .loop = loop});
}

Node *graph_scatter(Graph *graph, Node *base, const Loop *loop) {
    if (dims_have_zero(&loop->domain))
        return base;
    Node scatter = {.kind = NODE_SCATTER, .dtype = base->dtype, .sizes = base->sizes, .loop = *loop};
    scatter.operands = &base;
    scatter.operand_count = 1;
    if (!loop->guard)
        scatter.loop.guard = expr_bool(graph->pool, true);
    ExprList checks = {0};
    scatter.loop.index = dims_without_checks(&loop->index, &checks);
    scatter.loop.body = expr_with_checks(loop->body, &checks);
    return graph_add(graph, &scatter);
}

// A node with the sizes of its first operand, but for the last.
static Node routine_node(NodeKind kind, Node *const *operands, int count, Expr *last_size) {
    Node node = {
        .kind = kind, .dtype = dtype_for_arithmetic(operands[0]->dtype), .sizes = operands[0]->sizes};
    node.sizes.at[node.sizes.rank - 1] = last_size;
    node.operands = operands;
    node.operand_count = count;
    return node;
}

static Expr *last_size(const Node *node) {
    return node->sizes.at[node->sizes.rank - 1];
}

Node *graph_sort(Graph *graph, Node *keys, Expr *keep) {
    Node sort = routine_node(NODE_SORT, &keys, 1, keep);
    return dims_have_zero(&sort.sizes) ? graph_zeros(graph, sort.dtype, &sort.sizes)
                                       : graph_add(graph, &sort);
}

Node *graph_matmul(Graph *graph, Node *left, Node *right) {
    Node *operands[] = {left, right};
    Node matmul = routine_node(NODE_MATMUL, operands, 2, last_size(right));
    if (dims_have_zero(&left->sizes) || dims_have_zero(&right->sizes))
        return graph_zeros(graph, matmul.dtype, &matmul.sizes);
    return graph_add(graph, &matmul);
}

Node *graph_convolution(Graph *graph, Node *input, Node *weights, const Window *window, const Dims *sizes) {
    Node *operands[] = {input, weights};
    Node convolution = routine_node(NODE_CONVOLUTION, operands, 2, NULL);
    convolution.sizes = *sizes;
    convolution.window = *window;
    if (dims_have_zero(sizes) || dims_have_zero(&input->sizes))
        return graph_zeros(graph, convolution.dtype, sizes);
    return graph_add(graph, &convolution);
}

Node *graph_attention(Graph *graph, Node *query, Node *key, Node *value, Node *mask, Expr *scale,
                      bool causal) {
    Node *operands[] = {query, key, value, mask};
    Node attention = routine_node(NODE_ATTENTION, operands, mask ? 4 : 3, last_size(value));
    attention.scale = scale;
    attention.causal = causal;
    return graph_add(graph, &attention);
}

Node *graph_logsumexp(Graph *graph, Node *attention) {
    return graph_add(graph, &(Node){.kind = NODE_RESULT,
                                    .dtype = dtype_for_arithmetic(attention->dtype),
                                    .sizes = dims_slice(&attention->sizes, 0, attention->sizes.rank - 1),
                                    .operands = &attention,
                                    .operand_count = 1});
}

static Node *add_extern(Graph *graph, Action action, int number, const NodeList *operands, int result_count,
                        bool defines_symbols) {
    return graph_add(graph, &(Node){.kind = NODE_EXTERN,
                                    .dtype = DTYPE_OPAQUE,
                                    .operands = operands->items,
                                    .operand_count = operands->count,
                                    .number = number,
                                    .action = action,
                                    .defines_symbols = defines_symbols,
                                    .result_count = result_count});
}

Node *graph_extern(Graph *graph, int call, const NodeList *operands, int result_count, bool defines_symbols) {
    return add_extern(graph, ACTION_HOST, call, operands, result_count, defines_symbols);
}

Node *graph_action(Graph *graph, Action action, int number, const NodeList *operands, int result_count) {
    return add_extern(graph, action, number, operands, result_count, action != ACTION_OPERATOR);
}

Node *graph_extern_result(Graph *graph, Node *call, int number, Dtype dtype, const Dims *sizes,
                          const Dims *strides) {
    return graph_add(graph, &(Node){.kind = NODE_RESULT,
                                    .dtype = dtype,
                                    .sizes = *sizes,
                                    .pinned = true,
                                    .strides = *strides,
                                    .operands = &call,
                                    .operand_count = 1,
                                    .number = number});
}
