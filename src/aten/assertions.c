#include "aten/late.h"
#include "aten/shapes.h"

// Capture has already checked these, or used their answers.
static void ignore(Call *call) {
    (void)call;
}

static void assert_true(Call *call) {
    Node *self = call_node(call, "self");
    call_require(call, expr_is(dims_product(call->pool, &self->sizes), 1), "it does not have one element");
    const Dims scalar = {0};
    Expr *holds = call_is_number(call, "self")
                      ? call_number(call, "self", DTYPE_BOOL, 0)
                      : expr_cast(node_element(shape_reshape(self, &scalar)), DTYPE_BOOL);
    late_assert(call, holds, BRAZE_ASSERTION_FAILED, call_string(call, "assert_msg", "an assertion failed"));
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
