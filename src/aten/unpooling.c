// Sending values back to the places that a max pooling noted. The variant is the number of spatial
// dimensions.
#include "aten/indexing.h"
#include "aten/shapes.h"

// With its spatial dimensions as one.
static Dims flat_planes(const Call *call, const Dims *sizes) {
    int first = sizes->rank - call->variant;
    call_require(call, first > 0 && sizes->rank == call->sizes.rank, "a tensor has an unexpected rank");
    Dims planes = dims_slice(sizes, 0, first), plane = dims_slice(sizes, first, sizes->rank);
    dims_push(&planes, dims_product(call->pool, &plane));
    return planes;
}

static void send_back(Call *call, Node *values, bool adds) {
    Dims domain = flat_planes(call, &values->sizes), sizes = flat_planes(call, &call->sizes);
    int last = domain.rank - 1;
    Lookup lookup = {.index = dims_axes(&domain)};
    lookup_set(&lookup, last, node_element(shape_reshape(call_node(call, "indices"), &domain)),
               sizes.at[last], false);
    Expr *value = expr_cast(node_element(shape_reshape(values, &domain)), adds ? call->math : call->dtype);
    Loop loop = {domain, last, value, lookup.index, lookup_guard(call, &lookup), OP_ADD, .overwrite = !adds};
    call_return(call, 0, graph_scatter(call->graph, graph_zeros(call->graph, value->dtype, &sizes), &loop));
}

static void unpool(Call *call) {
    send_back(call, call_node(call, "self"), false);
}

static void fractional_max_pool_backward(Call *call) {
    send_back(call, call_node(call, "grad_output"), true);
}

const Lowering unpooling_lowerings[] = {
    {"max_unpool2d", .lower = unpool, .variant = 2},
    {"max_unpool3d", .lower = unpool, .variant = 3},
    {"fractional_max_pool2d_backward", .lower = fractional_max_pool_backward, .variant = 2},
    {"fractional_max_pool3d_backward", .lower = fractional_max_pool_backward, .variant = 3},
    {0},
};
