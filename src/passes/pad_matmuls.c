// Rows that do not start on 16 bytes send cuBLAS to kernels several times slower. Padding costs a copy of
// an operand or of the result, which pays once each element takes part in enough products.
#include "passes/passes.h"
#include "passes/rewrite.h"

enum { ROW_ALIGNMENT = 16, WORTH_A_COPY = 128 };

static Expr *padded(Expr *size, Dtype dtype) {
    if (size->op != OP_CONSTANT)
        return size;
    Expr *unit = expr_index(size->pool, ROW_ALIGNMENT / dtype_bytes(dtype));
    return expr_mul(expr_ceil_div(size, unit), unit);
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    if (node->kind != NODE_MATMUL || dtype_bytes(node->operands[0]->dtype) != 2)
        return NULL;
    Graph *graph = rewriter->to;
    int last = node->sizes.rank - 1;
    Dtype dtype = node->operands[0]->dtype;
    Expr *rows = node->sizes.at[last - 1];
    Expr *columns = node->sizes.at[last];
    Expr *depth = node->operands[0]->sizes.at[last];
    Expr *more_columns = padded(columns, dtype);
    Expr *more_depth = padded(depth, dtype);
    if (expr_example(rows) < WORTH_A_COPY || expr_example(columns) < WORTH_A_COPY ||
        expr_example(depth) < WORTH_A_COPY || (more_columns == columns && more_depth == depth))
        return NULL;

    Node copy = rewriter_prototype(rewriter, node);
    Node **operands = (Node **)copy.operands;
    Expr *zero = expr_index(graph->pool, 0);
    operands[0] = graph_window(graph, operands[0], last, zero, more_depth);
    operands[1] = graph_window(graph, operands[1], last - 1, zero, more_depth);
    for (int i = 1; i < copy.operand_count; i++)
        operands[i] = graph_window(graph, operands[i], operands[i]->sizes.rank - 1, zero, more_columns);
    copy.sizes.at[last] = more_columns;
    return graph_window(graph, graph_add(graph, &copy), last, zero, columns);
}

Graph *pad_matmuls(const Graph *graph) {
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite});
}
