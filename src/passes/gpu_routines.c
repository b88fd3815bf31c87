#include "ir/gradients.h"
#include "passes/images.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

enum {
    // Up to this many rows a product is bound by reading its weights, and up to this many multiplications
    // by its launch. A generated kernel does either as well as a library, and fuses with its neighbours.
    VECTOR_ROWS = 2,
    TINY_PRODUCT = 1 << 18,
    // Tensor cores read channels in groups of this many.
    CHANNEL_GROUP = 4,
    // cuDNN takes a mask only if its rows start at multiples of this many elements.
    MASK_ROW_UNIT = 8,
};

typedef struct Chooser {
    const Target *target;
    // Every layer has the same mask, which is padded once.
    Map padded_masks;
} Chooser;

static Expr *product_term(Node *a, const Dims *a_index, Expr *a_guard, Node *b, const Dims *b_index) {
    Dtype real = dtype_for_arithmetic(a->dtype);
    Expr *first = node_load_or_zero(a, a_index, a_guard);
    return expr_mul(expr_cast(first, real), expr_cast(node_load(b, b_index), real));
}

static bool is_small_product(const Node *matmul) {
    int rank = matmul->sizes.rank;
    Expr *products = expr_mul(dims_product(matmul->graph->pool, &matmul->sizes), node_depth(matmul));
    return rank < BRAZE_MAX_RANK &&
           (matmul->sizes.at[rank - 2]->high <= VECTOR_ROWS ||
            matmul->sizes.at[rank - 1]->high <= VECTOR_ROWS || products->high <= TINY_PRODUCT);
}

static Node *matmul_as_reduction(Graph *graph, const Node *matmul, Node *left, Node *right) {
    int rank = matmul->sizes.rank;
    Dims domain = matmul->sizes;
    dims_push(&domain, node_depth(matmul));
    Dims axes = dims_axes(&domain);
    Dims left_index = dims_slice(&axes, 0, rank);
    Dims right_index = left_index;
    left_index.at[rank - 1] = right_index.at[rank - 2] = axes.at[rank];
    return graph_reduce(graph, OP_ADD, &domain, rank,
                        product_term(left, &left_index, expr_bool(graph->pool, true), right, &right_index));
}

static Node *depthwise_as_reduction(Graph *graph, const Node *convolution, Node *input, Node *weights) {
    static const int channels_innermost[] = {2, 3, 4, 5, 0, 1};
    ExprPool *pool = graph->pool;
    Dims domain = convolution->sizes;
    for (int i = 0; i < SPATIAL; i++)
        dims_push(&domain, weights->sizes.at[3 + i]);
    Dims axes = dims_axes(&domain);
    Expr *group = expr_binary(OP_FLOORDIV, axes.at[1], weights->sizes.at[1]);
    Dims pixel = {2, {axes.at[0], group}};
    Dims tap = {3, {group, expr_binary(OP_MOD, axes.at[1], weights->sizes.at[1]), expr_index(pool, 0)}};
    Expr *inside = expr_bool(pool, true);
    for (int i = 0; i < SPATIAL; i++) {
        Expr *position = tap_position(&convolution->window, i, axes.at[2 + i], axes.at[5 + i]);
        inside = expr_and(inside, expr_within(position, input->sizes.at[2 + i]));
        dims_push(&pixel, position);
        dims_push(&tap, axes.at[5 + i]);
    }
    return graph_reduce(
        graph, OP_ADD, &domain, 5,
        product_term(input, &pixel, inside, graph_arrange(graph, weights, channels_innermost), &tap));
}

static void arrange_convolution(Graph *graph, const Window *window, Node **operands) {
    Expr *channels = operands[0]->sizes.at[1];
    if (expr_is(operands[1]->sizes.at[0], 1) && channels->high < CHANNEL_GROUP &&
        dtype_bytes(operands[0]->dtype) < 8)
        for (int i = 0; i < 2; i++)
            operands[i] = graph_window(graph, operands[i], 1 + i, expr_index(graph->pool, 0),
                                       expr_index(graph->pool, CHANNEL_GROUP));
    operands[1] = graph_arrange_filters(graph, operands[1], window->transposed);
}

static Node *with_aligned_rows(Graph *graph, Chooser *chooser, Node *mask) {
    int last = mask->sizes.rank - 1;
    Expr *unit = expr_index(graph->pool, MASK_ROW_UNIT);
    if (dtype_bytes(mask->dtype) != 2 || expr_exact_quotient(mask->sizes.at[last], unit))
        return mask;
    Dims sizes = node_distinct_rows(mask);
    Dims index = dims_axes(&sizes);
    Node *compact = graph_view(graph, mask, &sizes, &index);
    Node *padded = map_get(&chooser->padded_masks, compact);
    if (!padded) {
        padded = graph_window(graph, compact, last, expr_index(graph->pool, 0),
                              expr_mul(expr_ceil_div(sizes.at[last], unit), unit));
        padded = graph_pin_contiguous(graph, padded);
        map_put(graph->arena, &chooser->padded_masks, compact, padded);
    }
    return graph_view(graph, padded, &mask->sizes, &index);
}

// The kernel sorts whole rows.
static Node *sort_then_slice(Graph *graph, const Node *sort, Node *keys) {
    int last = keys->sizes.rank - 1;
    Dims axes = dims_axes(&sort->sizes);
    return graph_view(graph, graph_sort(graph, keys, keys->sizes.at[last]), &sort->sizes, &axes);
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    Chooser *chooser = rewriter->context;
    Graph *graph = rewriter->to;
    if (node->kind == NODE_RESULT && node->operands[0]->kind == NODE_ATTENTION)
        return graph_logsumexp(graph, rewriter_routine(rewriter, node->operands[0]));
    if ((!node_is_routine(node) && node->kind != NODE_SORT) || node->library || node->generated)
        return NULL;
    Node copy = rewriter_prototype(rewriter, node);
    Node **operands = (Node **)copy.operands;
    if (node->kind == NODE_SORT)
        return sort_then_slice(graph, node, operands[0]);
    if (node->kind == NODE_MATMUL && is_small_product(node))
        return matmul_as_reduction(graph, node, operands[0], operands[1]);
    if (node->kind == NODE_CONVOLUTION && !node->window.transposed && expr_is(operands[1]->sizes.at[2], 1) &&
        operands[1]->sizes.at[0]->low > 1)
        return depthwise_as_reduction(graph, node, operands[0], operands[1]);

    bool unsupported =
        dtype_bytes(operands[0]->dtype) == 1 ||
        (operands[0]->dtype == DTYPE_BF16 && chooser->target->capability < TENSOR_CORE_CAPABILITY);
    for (int i = 0; i < 2 && unsupported && node->kind != NODE_ATTENTION; i++)
        operands[i] = graph_cast(graph, operands[i], node->dtype);
    if (node->kind == NODE_CONVOLUTION)
        arrange_convolution(graph, &node->window, operands);
    if (node->kind == NODE_ATTENTION && node->operand_count > ROLE_MASK)
        operands[ROLE_MASK] = with_aligned_rows(graph, chooser, operands[ROLE_MASK]);
    // Eager rounds a convolution or an attention before anything else; a matmul may get a bias first.
    copy.library = true;
    copy.dtype = node->kind == NODE_MATMUL || node->in_pieces ? node->dtype : operands[0]->dtype;
    return graph_cast(graph, graph_add(graph, &copy), node->dtype);
}

static Expr *see_through_widening(Rewriter *rewriter, Expr *load) {
    const Node *mapped = rewriter->mapped[load->node->id];
    if (!node_is_routine(load->node) || mapped->kind != NODE_MAP || mapped->loop.body->op != OP_CAST)
        return NULL;
    Dims indices = load_indices(load);
    return expr_substitute(mapped->loop.body, &indices, load->args[0]);
}

Graph *choose_gpu_routines(const Graph *graph, const Target *target) {
    return rewriter_run(&(Rewriter){.from = graph,
                                    .rewrite_node = rewrite,
                                    .rewrite_load = see_through_widening,
                                    .context = &(Chooser){.target = target}});
}
