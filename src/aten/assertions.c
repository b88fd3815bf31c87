#include "aten/call.h"
#include "aten/shapes.h"

// Capture has already checked these.
static void ignore(Call *call) {
    (void)call;
}

static void assert_true(Call *call) {
    call_require(call, proven(expr_cast(shape_element(call_node(call, "self")), DTYPE_BOOL)),
                 "its condition is not known until the program runs");
}

const Lowering assertion_lowerings[] = {
    {"_assert_tensor_metadata", .lower = ignore},        {"sym_constrain_range", .lower = ignore},
    {"sym_constrain_range_for_size", .lower = ignore},   {"_assert_scalar", .lower = assert_true},
    {"_assert_async.default,msg", .lower = assert_true}, {0},
};
