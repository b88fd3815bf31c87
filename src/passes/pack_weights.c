// Packing is an ordinary map, so it lands in the prepare program whenever the weights are constant.
#include "ir/analysis.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

// A product of so few rows, and so long, is bound by reading its weights.
enum { THIN_ROWS = 4, LONG_SUM = 256 };

typedef struct Packer {
    const Target *target;
    bool never_panels;
    const bool *constant;
    // Weights that are used twice are packed once.
    Map packed, by_columns;
} Packer;

// `order` lists the weights' dimensions as they lie in memory. Dimension `column` is cut into panels: its
// place in the order is the panel's, and the position within a panel comes last. Returns a view of the
// packed tensor that equals the weights.
static Node *pack(Graph *graph, Node *weights, const int *order, int column, int64_t width) {
    int rank = weights->sizes.rank;
    Expr *panel = expr_index(graph->pool, width);
    Expr *columns = weights->sizes.at[column];
    Dims logical = dims_axes(&weights->sizes);
    Dims sizes = {0};
    Dims place = {0};
    for (int i = 0; i < rank; i++) {
        bool cut = order[i] == column;
        dims_push(&sizes, cut ? expr_ceil_div(columns, panel) : weights->sizes.at[order[i]]);
        dims_push(&place, cut ? expr_binary(OP_FLOORDIV, logical.at[column], panel) : logical.at[order[i]]);
    }
    dims_push(&sizes, panel);
    dims_push(&place, expr_binary(OP_MOD, logical.at[column], panel));

    Dims axes = dims_axes(&sizes);
    Dims index = {.rank = rank};
    for (int i = 0; i < rank; i++)
        index.at[order[i]] = axes.at[i];
    index.at[column] = expr_add(expr_mul(index.at[column], panel), axes.at[rank]);
    Expr *inside = expr_binary(OP_LT, index.at[column], columns);
    Dtype real = dtype_for_arithmetic(weights->dtype);
    Expr *value = expr_cast(node_load_if(weights, &index, inside), real);
    Node *padded = graph_map(graph, &sizes, expr_select(inside, value, expr_real(graph->pool, real, 0)));
    Dims strides = dims_contiguous_strides(&sizes);
    Node *packed = graph_pin(graph, padded, &strides);
    return graph_map(graph, &weights->sizes, expr_cast(node_load(packed, &place), weights->dtype));
}

// A bfloat16 or float16 matrix that is only widened, or else the matrix itself.
static Node *before_widening(Graph *graph, Node *weights) {
    Expr *body = weights->kind == NODE_MAP ? weights->loop.body : node_element(weights);
    if (body->op == OP_LOAD && body->node->kind == NODE_MAP && !body->node->pinned) {
        Dims indices = load_indices(body);
        body = expr_substitute(body->node->loop.body, &indices, body->args[0]);
    }
    bool widens = body->op == OP_CAST && body->dtype == DTYPE_F32 && dtype_is_float(body->args[0]->dtype) &&
                  dtype_bytes(body->args[0]->dtype) == 2;
    return widens ? graph_map(graph, &weights->sizes, body->args[0]) : weights;
}

static bool has_contiguous_columns(Node *weights) {
    const Expr *load = node_element(weights);
    if (load->op != OP_LOAD || load->node->kind != NODE_INPUT)
        return false;
    Dims indices = load_indices(load);
    const Expr *stride = expr_stride(dims_dot(load->pool, &indices, &load->node->strides), 0);
    return stride && expr_is(stride, 1);
}

// Panels hold the arithmetic type. Where that would cost bandwidth, or gain nothing for the memory it takes,
// this gives the weights as a linear layer holds them. Otherwise NULL.
static Node *without_panels(Packer *packer, Graph *graph, const Node *matmul, Node *weights) {
    Node *stored = map_get(&packer->by_columns, weights);
    Node *narrow = before_widening(graph, weights);
    bool thin = matmul->sizes.at[0]->high <= THIN_ROWS && weights->sizes.at[0]->low >= LONG_SUM;
    if (!thin && !packer->never_panels && dtype_bytes(narrow->dtype) != 2)
        return NULL;
    if (!stored) {
        stored = has_contiguous_columns(narrow) ? narrow : graph_arrange(graph, narrow, (const int[]){1, 0});
        map_put(graph->arena, &packer->by_columns, weights, stored);
    }
    return graph_cast(graph, stored, weights->dtype);
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    Packer *packer = rewriter->context;
    bool is_matmul = node->kind == NODE_MATMUL;
    if (!is_matmul && node->kind != NODE_CONVOLUTION)
        return NULL;
    const Node *weights = node->operands[1];
    if (is_matmul &&
        (weights->sizes.rank != 2 || !packer->constant[weights->id] || packer->constant[node->id]))
        return NULL;

    static const int matrix_order[] = {1, 0};
    static const int filter_order[] = {0, 1, 3, 4, 5, 2};
    Expr *const *sizes = weights->sizes.at;
    bool depthwise = !is_matmul && !expr_is(sizes[0], 1) && expr_is(sizes[1], 1) && expr_is(sizes[2], 1);
    int column = depthwise ? 0 : 1;
    Node copy = rewriter_prototype(rewriter, node);
    Node *plain = is_matmul ? without_panels(packer, rewriter->to, node, copy.operands[1]) : NULL;
    if (plain)
        return graph_matmul(rewriter->to, copy.operands[0], plain);
    copy.panel =
        target_panel_width(packer->target, dtype_bytes(node->dtype), expr_example(sizes[column]), depthwise);
    Node *operands[] = {copy.operands[0], map_get(&packer->packed, weights)};
    if (!operands[1]) {
        operands[1] =
            pack(rewriter->to, copy.operands[1], is_matmul ? matrix_order : filter_order, column, copy.panel);
        map_put(rewriter->to->arena, &packer->packed, weights, operands[1]);
    }
    copy.operands = operands;
    return graph_add(rewriter->to, &copy);
}

Graph *pack_weights(const Graph *graph, const Target *target, bool never_panels) {
    Packer packer = {target, never_panels, .constant = graph_constant_nodes(graph)};
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = &packer});
}
