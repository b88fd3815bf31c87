// Matrix products, convolution and attention.
#include "aten/call.h"
#include "aten/shapes.h"

#include <math.h>

// ---- matrix products ----

static Node *integer_matmul(const Call *call, Node *left, Node *right) {
    int rank = left->sizes.rank;
    Dims domain = shape_insert(&left->sizes, rank - 1, right->sizes.at[rank - 1]), axes = dims_axes(&domain);
    Dims left_index = shape_remove(&axes, rank - 1),
         right_index = shape_replace(&axes, rank - 2, axes.at[rank]);
    right_index.rank = rank;
    Expr *term = multiply(expr_cast(node_load(left, &left_index), call->math),
                          expr_cast(node_load(right, &right_index), call->math));
    return graph_reduce(call->graph, OP_ADD, &domain, rank, term);
}

static Node *with_dimension(Node *node, int position) {
    Dims sizes = shape_insert(&node->sizes, position, expr_index(node->graph->pool, 1));
    return shape_reshape(node, &sizes);
}

// The element, not yet rounded. A vector is a row on the left and a column on the right.
static Expr *matrix_product(const Call *call, const char *left_name, const char *right_name) {
    Node *left = call_node_of_rank(call, left_name, 1, 3), *right = call_node_of_rank(call, right_name, 1, 3);
    left = left->sizes.rank == 1 ? with_dimension(left, 0) : left;
    right = right->sizes.rank == 1 ? with_dimension(right, 1) : right;
    call_require(call, left->sizes.rank == right->sizes.rank && left->dtype == right->dtype,
                 "its operands differ in rank or dtype");
    Node *product = dtype_is_float(left->dtype) ? graph_matmul(call->graph, left, right)
                                                : integer_matmul(call, left, right);
    return expr_cast(shape_element(shape_reshape(product, &call->sizes)), call->math);
}

static Expr *scaled(const Call *call, Expr *x, const char *name) {
    Expr *factor = call_number(call, name, call->math, 1);
    return is_real_constant(factor, 1) ? x : multiply(x, factor);
}

// beta * self + alpha * product, where a factor of zero also hides NaN.
static Expr *add_product(const Call *call, const char *left, const char *right) {
    Expr *product = scaled(call, matrix_product(call, left, right), "alpha");
    Expr *self = scaled(call, call_operand(call, "self"), "beta");
    return expr_select(is_zero(call_number(call, "beta", call->math, 1)), product, add(product, self));
}

static Expr *mm(Call *call) {
    return matrix_product(call, "self", "mat2");
}

static Expr *mv(Call *call) {
    return matrix_product(call, "self", "vec");
}

static Expr *dot(Call *call) {
    return matrix_product(call, "self", call_has(call, "other") ? "other" : "tensor");
}

static Expr *addmm(Call *call) {
    return add_product(call, "mat1", "mat2");
}

static Expr *addmv(Call *call) {
    return add_product(call, "mat", "vec");
}

static Expr *baddbmm(Call *call) {
    return add_product(call, "batch1", "batch2");
}

// ---- convolution ----

// Unused leading spatial dimensions get size 1.
static Dims with_three_spatial(ExprPool *pool, const Dims *sizes) {
    Dims result = *sizes;
    while (result.rank < 5)
        result = shape_insert(&result, 2, expr_index(pool, 1));
    return result;
}

// Eager's are [outputs, group inputs, taps...], or [inputs, group outputs, taps...] when transposed.
static Node *grouped_weights(const Call *call, Node *weight, bool transposed) {
    Expr *groups = call_size(call, "groups", 1);
    Dims sizes = with_three_spatial(call->pool, &weight->sizes);
    sizes = shape_insert(&sizes, 0, groups);
    sizes.at[1] = floor_divide(sizes.at[1], groups);
    weight = shape_reshape(weight, &sizes);
    return transposed ? shape_transpose(weight, 1, 2) : weight;
}

// Zeros that an earlier call put around the image can be the convolution's own padding.
static bool has_absorbable_padding(const Tensor *input) {
    if (!input->unpadded || shape_is_empty(&input->unpadded->sizes))
        return false;
    for (int i = 0; i < input->sizes.rank; i++)
        if (i < 2 ? input->sizes.at[i] != input->unpadded->sizes.at[i]
                  : input->padding->at[i]->op != OP_CONSTANT)
            return false;
    return true;
}

static Expr *convolution(Call *call) {
    int rank = call->sizes.rank, spatial = rank - 2;
    const Tensor *input = call_tensor(call, "input");
    Node *weight = call_node_of_rank(call, "weight", rank, rank);
    call_require(call, spatial >= 1 && spatial <= 3 && input->sizes.rank == rank,
                 "it is not 1-d, 2-d or 3-d");
    call_require(call, dtype_is_float(call->dtype) && input->dtype == weight->dtype,
                 "its operands are not floats of one dtype");
    Window window = {
        .stride = {1, 1, 1}, .dilation = {1, 1, 1}, .transposed = call_flag(call, "transposed", false)};
    bool absorbs = !window.transposed && has_absorbable_padding(input);
    for (int i = 0; i < spatial; i++) {
        int place = 3 - spatial + i;
        window.stride[place] = call_integer_at(call, "stride", i, 1);
        window.dilation[place] = call_integer_at(call, "dilation", i, 1);
        window.padding[place] =
            call_integer_at(call, "padding", i, 0) + (absorbs ? input->padding->at[2 + i]->integer : 0);
    }
    Node *image = absorbs ? input->unpadded : input->node;
    Dims image_sizes = with_three_spatial(call->pool, &image->sizes),
         sizes = with_three_spatial(call->pool, &call->sizes);
    Node *sums = graph_convolution(call->graph, shape_reshape(image, &image_sizes),
                                   grouped_weights(call, weight, window.transposed), &window, &sizes);
    Expr *result = shape_element(shape_reshape(sums, &call->sizes));
    if (!call_has(call, "bias"))
        return result;
    return add(result,
               expr_cast(node_load(call_node_of_rank(call, "bias", 1, 1), &(Dims){1, {call->index.at[1]}}),
                         call->math));
}

// ---- attention ----

// Keys or values with a head for each of the query's. Neighbouring query heads share one.
static Node *with_query_heads(const Call *call, const char *name, const Node *query) {
    Node *node = call_node_of_rank(call, name, 4, 4);
    call_require(call, node->dtype == query->dtype, "its operands differ in dtype");
    Dims sizes = shape_replace(&node->sizes, 1, query->sizes.at[1]), index = dims_axes(&sizes);
    if (sizes.at[1] == node->sizes.at[1])
        return node;
    index.at[1] = floor_divide(index.at[1], floor_divide(sizes.at[1], node->sizes.at[1]));
    return graph_map(call->graph, &sizes, node_load(node, &index));
}

static Node *additive_mask(const Call *call, const Node *query, const Node *key) {
    if (!call_has(call, "attn_mask"))
        return NULL;
    Node *mask = call_node(call, "attn_mask");
    if (mask->dtype == DTYPE_BOOL) {
        Expr *zero = expr_real(call->pool, call->math, 0);
        mask = graph_map(call->graph, &mask->sizes,
                         expr_select(shape_element(mask), zero, like(zero, -INFINITY)));
    }
    Dims sizes = shape_replace(&query->sizes, 3, key->sizes.at[2]);
    return shape_broadcast(mask, &sizes);
}

static void attention(Call *call) {
    call_require(call, is_real_constant(call_number(call, "dropout_p", DTYPE_F64, 0), 0),
                 "it draws random numbers");
    Node *query = call_node_of_rank(call, "query", 4, 4);
    Node *key = with_query_heads(call, "key", query), *value = with_query_heads(call, "value", query);
    Expr *scale = call_has(call, "scale") ? call_number(call, "scale", DTYPE_F64, 1)
                                          : reciprocal_root(expr_cast(query->sizes.at[3], DTYPE_F64));
    Node *result = graph_attention(call->graph, query, key, value, additive_mask(call, query, key), scale,
                                   call_flag(call, "is_causal", false));
    call_return(call, 0, result);
    call_return(call, 1, graph_logsumexp(call->graph, result));
}

const Lowering product_lowerings[] = {
    {"mm.default,dtype", .element = mm},
    {"bmm.default,dtype", .element = mm},
    {"_int_mm", .element = mm},
    {"mv", .element = mv},
    {"dot", .element = dot},
    {"vdot", .element = dot},
    {"addmm.default,dtype", .element = addmm},
    {"addmv", .element = addmv},
    {"baddbmm.default,dtype", .element = baddbmm},
    {"convolution", .element = convolution},
    {"_convolution", .element = convolution},
    {"_scaled_dot_product_flash_attention_for_cpu", .lower = attention},
    {0},
};
