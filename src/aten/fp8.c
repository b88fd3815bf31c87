// Tensors that are saved for the backward pass as 8-bit floats. A row's scale is a power of two, so scaling
// rounds nothing and the scale takes one byte: the float32 exponent of the row's largest finite magnitude.
#include "aten/call.h"
#include "aten/shapes.h"

#include <math.h>

enum { MANTISSA_BITS = 23, BIAS = 127, HIGHEST_FINITE = 254, HIGHEST_IN_FLOAT16 = BIAS + 15 };

// A row's largest magnitude is scaled to this exponent, one below the format's highest, so that it can be
// rounded up.
static int top_exponent(Dtype format) {
    return format == DTYPE_F8E5M2 ? 14 : 7;
}

static Expr *power_of_two(Expr *biased) {
    return expr_bitcast(expr_binary(OP_SHL, biased, like(biased, MANTISSA_BITS)), DTYPE_F32);
}

static Rows last_rows(const Call *call) {
    call_require(call, call->sizes.rank > 0, "it has no rows");
    return rows_along(call->graph, &call->sizes, 1U << (call->sizes.rank - 1));
}

// The lower bound keeps the scale finite, and the upper one what is restored.
static Node *row_exponents(const Rows *rows, Expr *x, Dtype dtype, Dtype format) {
    Expr *size = magnitude(x);
    Expr *largest = rows_reduce(rows, OP_MAX, expr_select(less(size, like(x, INFINITY)), size, like(x, 0)));
    Expr *bits = expr_bitcast(largest, DTYPE_I32);
    Expr *exponent =
        clamp(expr_binary(OP_SHR, bits, like(bits, MANTISSA_BITS)), like(bits, top_exponent(format) + 1),
              like(bits, (dtype == DTYPE_F16 ? HIGHEST_IN_FLOAT16 : HIGHEST_FINITE) - 1));
    return rows_node(rows, expr_cast(exponent, DTYPE_U8));
}

// Finite values saturate. Infinity does too in e4m3, which has none.
static void to_fp8(Call *call) {
    Rows rows = last_rows(call);
    Node *self = call_node(call, "self");
    Expr *x = expr_cast(rows_element(&rows, self), DTYPE_F32);
    if (call->result_count > 1) {
        Node *exponents = row_exponents(&rows, x, self->dtype, call->dtype);
        Expr *exponent = expr_cast(node_element(exponents), DTYPE_I32);
        x = multiply(x,
                     power_of_two(subtract(like(exponent, 2 * BIAS + top_exponent(call->dtype)), exponent)));
        call_return(call, 1, exponents);
    }
    Expr *limit = like(x, call->dtype == DTYPE_F8E5M2 ? 57344 : 448), *held = clamp(x, negate(limit), limit);
    if (call->dtype == DTYPE_F8E5M2)
        held = expr_select(equal(magnitude(x), like(x, INFINITY)), x, held);
    call_return(call, 0, rows_map(&rows, expr_cast(held, call->dtype)));
}

static Expr *from_fp8(Call *call) {
    Expr *x = call_element(call, "self");
    if (!call_has(call, "exponents"))
        return widen(x);
    Expr *exponent = expr_cast(call_element(call, "exponents"), DTYPE_I32);
    return multiply(widen(x), power_of_two(plus(exponent, -top_exponent(x->dtype))));
}

const Lowering fp8_lowerings[] = {
    {"to_fp8", .lower = to_fp8},
    {"from_fp8", .element = from_fp8},
    {0},
};
