// Tensors made from numbers alone.
#include "aten/call.h"

static Expr *constant(Call *call) {
    return expr_integer(call->pool, call->dtype, call->variant);
}

static Expr *full(Call *call) {
    return call_element(call, "fill_value");
}

static Expr *fill(Call *call) {
    return call_element(call, "value");
}

static Expr *scalar(Call *call) {
    return call_element(call, "s");
}

static Expr *identity_matrix(Call *call) {
    call_require(call, call->sizes.rank == 2, "it should give a matrix");
    return equal(call->index.at[0], call->index.at[1]);
}

static Expr *position(const Call *call) {
    call_require(call, call->sizes.rank == 1, "it should give a vector");
    return call->index.at[0];
}

static Expr *arange(Call *call) {
    // As an index, the range stays open to the simplifier when it is used to pick elements.
    if (call_is_integer(call, "start") && call_is_integer(call, "step"))
        return add(call_size(call, "start", 0), multiply(position(call), call_size(call, "step", 1)));
    Dtype exact = !dtype_is_float(call->dtype) ? DTYPE_I64
                  : call->dtype == call->math  ? DTYPE_F64
                                               : DTYPE_F32;
    return add(call_number(call, "start", exact, 0),
               multiply(expr_cast(position(call), exact), call_number(call, "step", exact, 1)));
}

static Expr *from_start_to_end(const Call *call, Dtype dtype) {
    Dtype math = dtype_for_arithmetic(dtype);
    return evenly_spaced(expr_cast(call_operand(call, "start"), math),
                         expr_cast(call_operand(call, "end"), math), position(call), call->sizes.at[0],
                         dtype);
}

static Expr *linspace(Call *call) {
    return from_start_to_end(call, dtype_is_float(call->dtype) ? call->dtype : DTYPE_F64);
}

// Eager does not round the exponent of a lone step to the dtype.
static Expr *logspace(Call *call) {
    Expr *exponent = from_start_to_end(call, DTYPE_F64);
    exponent =
        expr_select(is_zero(plus(call->sizes.at[0], -1)), call_number(call, "start", DTYPE_F64, 0), exponent);
    return expr_binary(OP_POW, call_number(call, "base", DTYPE_F64, 10), exponent);
}

// Uninitialized memory is given zeros, which cost nothing where they are overwritten.
const Lowering creation_lowerings[] = {
    {"empty.memory_format", .element = constant},
    {"empty_like", .element = constant},
    {"empty_strided", .element = constant},
    {"empty_permuted", .element = constant},
    {"new_empty", .element = constant},
    {"new_empty_strided", .element = constant},
    {"zero", .element = constant},
    {"zeros", .element = constant},
    {"zeros_like", .element = constant},
    {"new_zeros", .element = constant},
    {"_efficientzerotensor", .element = constant},
    {"ones", .element = constant, .variant = 1},
    {"ones_like", .element = constant, .variant = 1},
    {"new_ones", .element = constant, .variant = 1},
    {"full", .element = full},
    {"full_like", .element = full},
    {"new_full", .element = full},
    {"fill.Scalar,Tensor", .element = fill},
    {"scalar_tensor", .element = scalar},
    {"eye.default,m", .element = identity_matrix},
    {"arange.default,start,start_step", .element = arange},
    {"linspace.default,Tensor_Tensor,Tensor_Scalar,Scalar_Tensor", .element = linspace},
    {"logspace.default,Tensor_Tensor,Tensor_Scalar,Scalar_Tensor", .element = logspace},
    {"range.default,step", .element = arange},
    {"isreal", .element = constant, .variant = 1},
    {0},
};
