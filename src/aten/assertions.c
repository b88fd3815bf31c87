#include "aten/call.h"
#include "aten/shapes.h"

// Capture has already checked these, or used their answers.
static void ignore(Call *call) {
    (void)call;
}

static void assert_true(Call *call) {
    Node *self = call_node(call, "self");
    call_require(call, expr_is(dims_product(call->pool, &self->sizes), 1), "it does not have one element");
    const Dims scalar = {0};
    Expr *holds = expr_cast(shape_element(shape_reshape(self, &scalar)), DTYPE_BOOL);
    if (proven(holds))
        return;
    const char *message = call_string(call, "assert_msg", "an assertion failed");
    Node *checked = graph_map(call->graph, &scalar,
                              call_check(call, holds, invert(holds), BRAZE_ASSERTION_FAILED, message));
    PUSH(call->graph->arena, call->graph->assertions, graph_pin(call->graph, checked, &scalar));
}

const Lowering assertion_lowerings[] = {
    {"promote_types", .lower = ignore},
    {"result_type.Tensor,Scalar,Scalar_Tensor,Scalar_Scalar", .lower = ignore},
    {"_assert_tensor_metadata", .lower = ignore},
    {"sym_constrain_range", .lower = ignore},
    {"sym_constrain_range_for_size", .lower = ignore},
    {"_assert_scalar", .lower = assert_true},
    {"_assert_async.default,msg", .lower = assert_true},
    {0},
};
