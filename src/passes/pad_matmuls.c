// Rows that do not start on 16 bytes send cuBLAS to kernels several times slower. Padding costs a copy of
// an operand or of the result, which pays once each element takes part in enough products.
#include "ir/analysis.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

enum { ROW_ALIGNMENT = 16, CACHE_LINE = 128, LONG_ROW = 2048, WORTH_A_COPY = 128, WORTH_STAGGERING = 2048 };

typedef struct Padder {
    // By matrix.
    Map copies;
    // The matmuls whose results are only returned.
    Map returned;
} Padder;

// Whole cache lines are quicker still, and add little to a long row.
static Expr *padded(Expr *size, Dtype dtype) {
    if (size->op != OP_CONSTANT || size->integer * dtype_bytes(dtype) % ROW_ALIGNMENT == 0)
        return size;
    Expr *unit =
        expr_index(size->pool, (size->integer < LONG_ROW ? ROW_ALIGNMENT : CACHE_LINE) / dtype_bytes(dtype));
    return expr_mul(expr_ceil_div(size, unit), unit);
}

// Whether the matrices are a transposed view, whose columns lie along memory.
static bool lies_down_columns(Node *matrix) {
    const Expr *load = node_element(matrix);
    int rows = matrix->sizes.rank - 2;
    if (load->op != OP_LOAD || load->count < 3)
        return false;
    const Dims *strides = &load->node->strides;
    bool turned = load->node->pinned && expr_is(strides->at[strides->rank - 2], 1);
    return load->args[load->count - 1 - turned]->axes == 1U << rows;
}

static Node *transposed(Graph *graph, Node *matrix) {
    int last = matrix->sizes.rank - 1;
    Dims sizes = matrix->sizes;
    sizes.at[last] = sizes.at[last - 1];
    sizes.at[last - 1] = matrix->sizes.at[last];
    Dims axes = dims_axes(&sizes), index = axes;
    index.at[last] = axes.at[last - 1];
    index.at[last - 1] = axes.at[last];
    return graph_view(graph, matrix, &sizes, &index);
}

// A transposed view is padded as its source lies, so a gradient's two matmuls share one copy.
static Node *pad_matrix(Rewriter *rewriter, Node *matrix, Expr *rows, Expr *columns) {
    Graph *graph = rewriter->to;
    int last = matrix->sizes.rank - 1;
    if (rows == matrix->sizes.at[last - 1] && columns == matrix->sizes.at[last])
        return matrix;
    bool turned = lies_down_columns(matrix);
    Expr *zero = expr_index(graph->pool, 0);
    matrix = turned ? transposed(graph, matrix) : matrix;
    matrix = graph_window(graph, matrix, last - 1, zero, turned ? columns : rows);
    matrix = graph_window(graph, matrix, last, zero, turned ? rows : columns);
    Padder *padder = rewriter->context;
    Node *copy = map_get(&padder->copies, matrix);
    if (!copy) {
        copy = graph_pin_contiguous(graph, matrix);
        map_put(graph->arena, &padder->copies, matrix, copy);
    }
    return turned ? transposed(graph, copy) : copy;
}

// No kernel could drop such a result's padding on its way, and the runtime can write it in place nearly as
// fast: see METHOD_STAGGERED.
static bool is_better_staggered(const Padder *padder, const Node *matmul) {
    const Expr *rows = matmul->sizes.at[matmul->sizes.rank - 2];
    return map_get(&padder->returned, matmul) && matmul->sizes.rank == 2 && matmul->operand_count == 2 &&
           rows->low >= WORTH_STAGGERING && matmul->sizes.at[1]->low >= WORTH_STAGGERING &&
           !lies_down_columns(matmul->operands[0]) && lies_down_columns(matmul->operands[1]);
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    if (node->kind != NODE_MATMUL || node->reads_int8 || node->generated ||
        dtype_bytes(node->operands[0]->dtype) != 2)
        return NULL;
    Graph *graph = rewriter->to;
    int last = node->sizes.rank - 1;
    Dtype dtype = node->operands[0]->dtype;
    Expr *rows = node->sizes.at[last - 1];
    Expr *columns = node->sizes.at[last];
    Expr *depth = node_depth(node);
    bool turned = lies_down_columns(node->operands[0]);
    Expr *more_rows = turned ? padded(rows, dtype) : rows;
    Expr *more_columns = padded(columns, dtype);
    Expr *more_depth = turned && !lies_down_columns(node->operands[1]) ? depth : padded(depth, dtype);
    if (expr_example(rows) < WORTH_A_COPY || expr_example(columns) < WORTH_A_COPY ||
        expr_example(depth) < WORTH_A_COPY ||
        (more_rows == rows && more_depth == depth &&
         (more_columns == columns || is_better_staggered(rewriter->context, node))))
        return NULL;

    Node copy = rewriter_prototype(rewriter, node);
    Node **operands = (Node **)copy.operands;
    Expr *zero = expr_index(graph->pool, 0);
    operands[0] = pad_matrix(rewriter, operands[0], more_rows, more_depth);
    operands[1] = pad_matrix(rewriter, operands[1], more_depth, more_columns);
    if (copy.operand_count > 2)
        operands[2] = graph_window(graph, operands[2], operands[2]->sizes.rank - 1, zero, more_columns);
    copy.sizes.at[last - 1] = more_rows;
    copy.sizes.at[last] = more_columns;
    return graph_window(graph, graph_window(graph, graph_add(graph, &copy), last, zero, columns), last - 1,
                        zero, rows);
}

Graph *pad_matmuls(const Graph *graph) {
    graph = remove_dead_nodes(graph);
    const int *readers = graph_reader_counts(graph);
    Padder padder = {0};
    FOR_EACH (output, graph->outputs) {
        const Node *copy = output->node;
        const Expr *load = copy->kind == NODE_MAP ? copy->loop.body : NULL;
        if (load && load->op == OP_LOAD && readers[load->node->id] == 1 && !readers[copy->id] &&
            dims_product(graph->pool, &copy->sizes) == dims_product(graph->pool, &load->node->sizes))
            map_put(graph->arena, &padder.returned, load->node, load->node);
    }
    return rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite, .context = &padder});
}
