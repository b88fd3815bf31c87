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

// `order` lists the weights' dimensions as they lie in memory. Dimension `column` is cut into pieces of
// `width`: its first place in the order is the piece's, and its second is the position within the piece.
typedef struct Packing {
    int order[BRAZE_MAX_RANK + 1], column;
    int64_t width;
    // As kernel.h counts it.
    int64_t panel;
} Packing;

// Returns a view of the packed tensor that equals the weights.
static Node *pack(Graph *graph, Node *weights, const Packing *packing) {
    const int *order = packing->order, column = packing->column;
    int rank = weights->sizes.rank;
    Expr *panel = expr_index(graph->pool, packing->width);
    Expr *columns = weights->sizes.at[column];
    Dims logical = dims_axes(&weights->sizes);
    Dims sizes = {0};
    Dims place = {0};
    bool is_cut = false;
    for (int i = 0; i <= rank; i++) {
        if (order[i] != column) {
            dims_push(&sizes, weights->sizes.at[order[i]]);
            dims_push(&place, logical.at[order[i]]);
            continue;
        }
        dims_push(&sizes, is_cut ? panel : expr_ceil_div(columns, panel));
        dims_push(&place, expr_binary(is_cut ? OP_MOD : OP_FLOORDIV, logical.at[column], panel));
        is_cut = true;
    }

    Dims axes = dims_axes(&sizes);
    Dims index = {.rank = rank};
    for (int i = 0; i <= rank; i++) {
        Expr **at = &index.at[order[i]];
        *at = *at ? expr_add(expr_mul(*at, panel), axes.at[i]) : axes.at[i];
    }
    Expr *inside = expr_binary(OP_LT, index.at[column], columns);
    Dtype real = dtype_for_arithmetic(weights->dtype);
    Expr *value = expr_cast(node_load_if(weights, &index, inside), real);
    Node *padded = graph_map(graph, &sizes, expr_select(inside, value, expr_real(graph->pool, real, 0)));
    Node *packed = graph_pin_contiguous(graph, padded);
    return graph_map(graph, &weights->sizes, expr_cast(node_load(packed, &place), weights->dtype));
}

// A bfloat16 or float16 matrix that is only widened, or else the matrix itself.
static Node *before_widening(Graph *graph, Node *weights) {
    Expr *body = weights->kind == NODE_MAP ? weights->loop.body : node_element(weights);
    if (loads_unpinned_map(body))
        body = load_expand(body);
    bool widens = body->op == OP_CAST && body->dtype == DTYPE_F32 && dtype_is_float(body->args[0]->dtype) &&
                  dtype_bytes(body->args[0]->dtype) == 2;
    return widens ? graph_map(graph, &weights->sizes, body->args[0]) : weights;
}

// Panels hold the arithmetic type. Where that would cost bandwidth, or gain nothing for the memory it takes,
// this gives the weights as a linear layer holds them. Otherwise NULL.
static Node *without_panels(Packer *packer, Graph *graph, const Node *matmul, Node *weights) {
    Node *stored = map_get(&packer->by_columns, weights);
    Node *narrow = before_widening(graph, weights);
    bool thin = matmul->sizes.at[0]->high <= THIN_ROWS && node_depth(matmul)->low >= LONG_SUM;
    if (!thin && !packer->never_panels && dtype_bytes(narrow->dtype) != 2)
        return NULL;
    if (!stored) {
        stored = loads_input_along(node_element(narrow), 0)
                     ? narrow
                     : graph_arrange(graph, narrow, (const int[]){1, 0});
        map_put(graph->arena, &packer->by_columns, weights, stored);
    }
    return graph_cast(graph, stored, weights->dtype);
}

// A filter is [groups][outputs][inputs][three of taps].
static Packing packing_for(const Target *target, const Node *routine) {
    Expr *const *sizes = routine->operands[1]->sizes.at;
    int bytes = dtype_bytes(routine->dtype);
    if (routine->kind == NODE_CONVOLUTION && sizes[1] == sizes[2] && sizes[1]->op == OP_CONSTANT &&
        !expr_is(sizes[0], 1)) {
        int64_t group = sizes[1]->integer, lanes = target_panel_width(target, bytes, 1, true);
        if (group == 1 || target_shares_vectors(target, bytes, group))
            return (Packing){{0, 3, 4, 5, 2, 0, 1}, 0, lanes / group, group == 1 ? lanes : group};
    }
    int64_t panel = target_panel_width(target, bytes, expr_example(sizes[1]), false);
    return routine->kind == NODE_MATMUL ? (Packing){{1, 0, 1}, 1, panel, panel}
                                        : (Packing){{0, 1, 3, 4, 5, 2, 1}, 1, panel, panel};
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

    Node copy = rewriter_prototype(rewriter, node);
    Node *plain = is_matmul ? without_panels(packer, rewriter->to, node, copy.operands[1]) : NULL;
    if (plain)
        return graph_matmul(rewriter->to, copy.operands[0], plain);
    Packing packing = packing_for(packer->target, node);
    copy.panel = packing.panel;
    copy.spans_groups = !is_matmul && packing.column == 0;
    Node *operands[] = {copy.operands[0], map_get(&packer->packed, weights)};
    if (!operands[1]) {
        operands[1] = pack(rewriter->to, copy.operands[1], &packing);
        map_put(rewriter->to->arena, &packer->packed, weights, operands[1]);
    }
    copy.operands = operands;
    return graph_add(rewriter->to, &copy);
}

Graph *pack_weights(const Graph *graph, const Target *target, bool never_panels) {
    Packer packer = {target, never_panels, .constant = graph_constant_nodes(graph)};
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = &packer});
}
