// Matrix products.
#include "aten/products.h"

#include "aten/shapes.h"

static Node *integer_matmul(const Call *call, Node *left, Node *right) {
    int rank = left->sizes.rank;
    Dims domain = dims_insert(&left->sizes, rank - 1, right->sizes.at[rank - 1]), axes = dims_axes(&domain);
    Dims left_index = shape_remove(&axes, rank - 1),
         right_index = shape_replace(&axes, rank - 2, axes.at[rank]);
    right_index.rank = rank;
    Expr *term = multiply(expr_cast(node_load(left, &left_index), call->math),
                          expr_cast(node_load(right, &right_index), call->math));
    return graph_reduce(call->graph, OP_ADD, &domain, rank, term);
}

Node *product_of(const Call *call, Node *left, Node *right) {
    call_require(call, left->sizes.rank == right->sizes.rank && left->dtype == right->dtype,
                 "its operands differ in rank or dtype");
    return dtype_is_float(left->dtype) ? graph_matmul(call->graph, left, right)
                                       : integer_matmul(call, left, right);
}

static Node *with_dimension(Node *node, int position) {
    Dims sizes = dims_insert(&node->sizes, position, expr_index(node->graph->pool, 1));
    return shape_reshape(node, &sizes);
}

// The element, not yet rounded. A vector is a row on the left and a column on the right.
static Expr *matrix_product(const Call *call, const char *left_name, const char *right_name) {
    Node *left = call_node_of_rank(call, left_name, 1, 3), *right = call_node_of_rank(call, right_name, 1, 3);
    left = left->sizes.rank == 1 ? with_dimension(left, 0) : left;
    right = right->sizes.rank == 1 ? with_dimension(right, 1) : right;
    Node *product = product_of(call, left, right);
    return expr_cast(node_element(shape_reshape(product, &call->sizes)), call->math);
}

static Expr *scaled(const Call *call, Expr *x, const char *name) {
    Expr *factor = call_number(call, name, call->math, 1);
    return is_real_constant(factor, 1) ? x : multiply(x, factor);
}

// beta * self + alpha * product, where a factor of zero also hides NaN.
static Expr *add_to_self(const Call *call, Expr *product) {
    product = scaled(call, product, "alpha");
    // Eager's own kernels, for batches and narrow floats, multiply all the same.
    if (call->sizes.rank < 3 && call->dtype == call->math && !call_has(call, "vec2"))
        product = expr_select(is_zero(call_number(call, "alpha", call->math, 1)), like(product, 0), product);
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
    return add_to_self(call, matrix_product(call, "mat1", "mat2"));
}

static Expr *addmv(Call *call) {
    return add_to_self(call, matrix_product(call, "mat", "vec"));
}

static Expr *baddbmm(Call *call) {
    return add_to_self(call, matrix_product(call, "batch1", "batch2"));
}

// The batch joins the dimension that is summed over.
static Expr *addbmm(Call *call) {
    Node *left = shape_transpose(call_node_of_rank(call, "batch1", 3, 3), 0, 1);
    Node *right = call_node_of_rank(call, "batch2", 3, 3);
    call_require(call, call->sizes.rank == 2, "it should give a matrix");
    Expr *depth = multiply(right->sizes.at[0], right->sizes.at[1]);
    Node *product = product_of(call, shape_reshape(left, &(Dims){2, {call->sizes.at[0], depth}}),
                               shape_reshape(right, &(Dims){2, {depth, call->sizes.at[1]}}));
    return add_to_self(call, expr_cast(node_element(product), call->math));
}

static Expr *addr(Call *call) {
    call_require(call, call->sizes.rank == 2, "it should give a matrix");
    Node *column = shape_spread(call_node(call, "vec1"), &call->sizes, 0);
    return add_to_self(call,
                       multiply(round_to(node_element(column), call->dtype), call_operand(call, "vec2")));
}

// From left to right. The first may be a row and the last a column.
static void multiply_in_turn(Call *call) {
    const char *name = call_has(call, "matrices") ? "matrices" : "tensors";
    Node *product = NULL;
    for (int i = 0; i < call_length(call, name); i++) {
        Node *factor = call_node_in(call, name, i);
        factor = factor->sizes.rank == 1 ? with_dimension(factor, i > 0) : factor;
        call_require(call, factor->sizes.rank == 2, "a factor is not a matrix");
        product = product ? shape_cast(product_of(call, product, factor), call->dtype) : factor;
    }
    call_require(call, product, "it has no factors");
    call_return(call, 0, product);
}

static void matrix_power(Call *call) {
    int rank = call->sizes.rank;
    int64_t n = call_integer(call, "n", 1);
    call_require(call, n >= 0 && rank >= 2, "it needs a matrix's inverse");
    Node *repeated = call_node_of_rank(call, "self", rank, rank), *result = NULL;
    for (; n; n /= 2) {
        if (n % 2)
            result = result ? shape_cast(product_of(call, result, repeated), call->dtype) : repeated;
        repeated = shape_cast(product_of(call, repeated, repeated), call->dtype);
    }
    call_return_element(
        call, 0, result ? node_element(result) : equal(call->index.at[rank - 2], call->index.at[rank - 1]));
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
    {"addbmm", .element = addbmm},
    {"addr", .element = addr},
    {"chain_matmul", .lower = multiply_in_turn},
    {"linalg_multi_dot", .lower = multiply_in_turn},
    {"matrix_power", .lower = matrix_power},
    {"linalg_matrix_power", .lower = matrix_power},
    {0},
};
