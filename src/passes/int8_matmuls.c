// A library needs int8 weights converted in memory first, which takes longer than multiplying a few rows by
// them. Such a matmul is generated instead. If its result has too few tiles to fill the card, its depth is
// cut into a batch of pieces, which whatever reads the result adds up.
#include "passes/passes.h"
#include "passes/rewrite.h"

enum {
    // With more rows, a library's faster kernels make up for the conversion.
    MOST_ROWS = 256,
    LARGEST_SIDE = 1 << 30,
    // What a large card runs at once.
    MAX_BLOCKS = 264,
    MAX_PIECES = 8,
    // A multiple of every usual group.
    PIECE_UNIT = 128,
};

static bool has_int8_columns(Node *weights) {
    Expr *element = node_element(weights);
    if (loads_unpinned_map(element))
        element = load_expand(element);
    ExprList parts = expr_parts(element);
    FOR_EACH (part, parts)
        if ((*part)->dtype == DTYPE_I8 && loads_input_along(*part, 0))
            return true;
    return false;
}

static bool suits_kernel(const Node *node) {
    if (node->kind != NODE_MATMUL || node->generated || node->sizes.rank != 2 ||
        dtype_bytes(node->operands[0]->dtype) != 2)
        return false;
    const Expr *depth = node_depth(node), *columns = node->sizes.at[1];
    return expr_example(node->sizes.at[0]) <= MOST_ROWS && depth->op == OP_CONSTANT && depth->integer > 0 &&
           depth->integer % INT8_DEPTH_UNIT == 0 && depth->integer < LARGEST_SIDE &&
           columns->op == OP_CONSTANT && columns->integer < LARGEST_SIDE &&
           has_int8_columns(node->operands[1]);
}

static int count_pieces(const Node *matmul) {
    int64_t depth = node_depth(matmul)->integer;
    // A symbolic count of rows, such as a prompt's length, is often above its example.
    const Expr *rows = matmul->sizes.at[0];
    int64_t row_tiles =
        (expr_example(rows) + INT8_TILE_ROWS - 1) / INT8_TILE_ROWS + (rows->op != OP_CONSTANT);
    int64_t blocks = row_tiles * ((matmul->sizes.at[1]->integer + INT8_TILE_COLUMNS - 1) / INT8_TILE_COLUMNS);
    int pieces = 1;
    while (pieces < MAX_PIECES && 2 * blocks * pieces <= MAX_BLOCKS &&
           depth % (2L * pieces * PIECE_UNIT) == 0)
        pieces *= 2;
    return pieces;
}

static Node *in_pieces(Graph *graph, Node *matrix, int depth_axis, int pieces) {
    Dims sizes = dims_insert(&matrix->sizes, 0, expr_index(graph->pool, pieces));
    Expr *length = sizes.at[1 + depth_axis] =
        expr_index(graph->pool, matrix->sizes.at[depth_axis]->integer / pieces);
    Dims axes = dims_axes(&sizes), index = dims_slice(&axes, 1, 3);
    index.at[depth_axis] = expr_add(expr_mul(axes.at[0], length), index.at[depth_axis]);
    return graph_view(graph, matrix, &sizes, &index);
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    if (!suits_kernel(node))
        return NULL;
    Graph *graph = rewriter->to;
    int pieces = count_pieces(node);
    Node matmul = rewriter_prototype(rewriter, node);
    matmul.reads_int8 = true;
    if (pieces == 1)
        return graph_add(graph, &matmul);
    for (int i = 0; i < 2; i++)
        ((Node **)matmul.operands)[i] = in_pieces(graph, matmul.operands[i], 1 - i, pieces);
    matmul.sizes = dims_insert(&node->sizes, 0, expr_index(graph->pool, pieces));
    Node *partial = graph_add(graph, &matmul);
    Dims axes = dims_axes(&node->sizes);
    Expr *sum = NULL;
    for (int piece = 0; piece < pieces; piece++) {
        Dims index = dims_insert(&axes, 0, expr_index(graph->pool, piece));
        sum = sum ? expr_add(sum, node_load(partial, &index)) : node_load(partial, &index);
    }
    return graph_map(graph, &node->sizes, sum);
}

Graph *choose_int8_matmuls(const Graph *graph, const Target *target) {
    if (target->capability < TENSOR_CORE_CAPABILITY || !graph_has(graph, suits_kernel))
        return (Graph *)graph;
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite});
}
