// Quantized weights reach a matmul through a chain of casts and scalings. The chain becomes one map of the
// inputs, which inline_maps always folds into its reader, and the int8 input stops counting as frozen, so
// that no pass and no prepare program ever keeps a float copy of it.
#include "ir/analysis.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

enum { MAX_CHAIN = 8, MAX_EXPRESSIONS = 64, MAX_COST = 16 };

static Expr *expand_load(Expr *expr, void *context) {
    (void)context;
    return loads_unpinned_map(expr) ? load_expand(expr) : expr;
}

// The int8 input, if an element of a float matrix is a cheap function of one element of that and of other
// inputs.
static Node *quantized_source(Expr *element, const Dims *sizes, const ExprList *parts) {
    if (!dtype_is_float(element->dtype) || sizes->rank < 2 || element->uses & USES_CHECK ||
        parts->count > MAX_EXPRESSIONS || arithmetic_cost(parts) > MAX_COST)
        return NULL;
    uint32_t matrix = 3U << (sizes->rank - 2) & element->axes;
    Node *source = NULL;
    FOR_EACH (at, *parts) {
        const Expr *load = *at;
        if (load->op != OP_LOAD)
            continue;
        if (load->node->kind != NODE_INPUT)
            return NULL;
        if (!source && load->dtype == DTYPE_I8 && (load->axes & matrix) == matrix)
            source = load->node;
    }
    return source;
}

bool node_dequantizes(const Node *node, const ExprList *expressions) {
    return node->kind == NODE_MAP && quantized_source(node->loop.body, &node->sizes, expressions);
}

// The operand's element in terms of the inputs, or NULL if it is not quantized.
static Expr *dequantized_element(Node *operand) {
    Expr *element = node_element(operand);
    for (int depth = 0; depth < MAX_CHAIN; depth++) {
        Expr *expanded = expr_rewrite(element, &(Map){0}, expand_load, NULL);
        ExprList parts = expr_parts(expanded);
        if (quantized_source(expanded, &operand->sizes, &parts))
            return expanded;
        if (expanded == element || parts.count > MAX_EXPRESSIONS)
            break;
        element = expanded;
    }
    return NULL;
}

// A scale that a whole column shares is cheaper to apply to the product, which also spares a rounding.
// Returns it, and leaves the integer in `element`, if that is how the weights are made.
static Expr *take_scale(Expr **element, int sum_axis) {
    Expr *product = (*element)->op == OP_CAST ? (*element)->args[0] : *element;
    if (product->op != OP_MUL || product->dtype != DTYPE_F32 ||
        dtype_for_arithmetic((*element)->dtype) != DTYPE_F32 || dtype_bytes((*element)->dtype) < 2)
        return NULL;
    for (int i = 0; i < 2; i++) {
        Expr *integer = product->args[i], *scale = product->args[!i];
        if (integer->op == OP_CAST && integer->args[0]->dtype == DTYPE_I8 &&
            !(scale->axes & 1U << sum_axis)) {
            *element = expr_cast(integer->args[0], (*element)->dtype);
            return scale;
        }
    }
    return NULL;
}

static Node *rewrite(Rewriter *rewriter, const Node *node) {
    Expr *element = node->kind == NODE_MATMUL ? dequantized_element(node->operands[1]) : NULL;
    if (!element)
        return NULL;
    ExprList parts = expr_parts(element);
    FOR_EACH (part, parts)
        if ((*part)->op == OP_LOAD && (*part)->dtype == DTYPE_I8)
            rewriter->mapped[(*part)->node->id]->frozen = false;
    Graph *graph = rewriter->to;
    const Dims *sizes = &node->operands[1]->sizes;
    element = rewriter_expression(rewriter, element);
    Expr *scale = take_scale(&element, sizes->rank - 2);
    Node *product =
        graph_matmul(graph, rewriter->mapped[node->operands[0]->id], graph_map(graph, sizes, element));
    return scale ? graph_map(graph, &product->sizes, expr_mul(node_element(product), scale)) : product;
}

Graph *fold_dequantization(const Graph *graph) {
    bool any = false;
    FOR_EACH (input, graph->inputs)
        any |= (*input)->dtype == DTYPE_I8;
    return any ? rewriter_run(&(Rewriter){.from = graph, .rewrite_node = rewrite}) : (Graph *)graph;
}
