#include "aten/numbers.h"

#include "aten/algebra.h"

#include <string.h>

// What a function converts its operands to, and what else it does besides its operation.
typedef enum Manner { AS_THEY_ARE, SWAPPED, AS_VALUES, AS_REALS, TO_INTEGER, WHOLE_POWER, CHOICE } Manner;

static const struct {
    // Each has a space on either side. SymPy's GreaterThan and LessThan include equality.
    const char *names;
    int arity;
    Op op;
    Manner manner;
} functions[] = {
    {" Add ", 2, OP_ADD, AS_THEY_ARE},
    {" Mul ", 2, OP_MUL, AS_THEY_ARE},
    {" Min And ", 2, OP_MIN, AS_THEY_ARE},
    {" Max Or ", 2, OP_MAX, AS_THEY_ARE},
    {" Abs ", 1, OP_ABS, AS_THEY_ARE},
    {" Not ", 1, OP_NOT, AS_THEY_ARE},
    {" Equality ", 2, OP_EQ, AS_THEY_ARE},
    {" Unequality ", 2, OP_NE, AS_THEY_ARE},
    {" StrictLessThan ", 2, OP_LT, AS_THEY_ARE},
    {" LessThan ", 2, OP_LE, AS_THEY_ARE},
    {" StrictGreaterThan ", 2, OP_LT, SWAPPED},
    {" GreaterThan ", 2, OP_LE, SWAPPED},
    {" BitwiseFn_bitwise_and ", 2, OP_AND, AS_VALUES},
    {" BitwiseFn_bitwise_or ", 2, OP_OR, AS_VALUES},
    {" BitwiseFn_bitwise_xor ", 2, OP_XOR, AS_VALUES},
    {" ToFloat ", 1, OP_CAST, AS_REALS},
    {" IntTrueDiv FloatTrueDiv ", 2, OP_DIV, AS_REALS},
    {" Pow FloatPow ", 2, OP_POW, AS_REALS},
    {" TruncToFloat ", 1, OP_TRUNC, AS_REALS},
    {" OpaqueUnaryFn_sqrt ", 1, OP_SQRT, AS_REALS},
    {" OpaqueUnaryFn_exp ", 1, OP_EXP, AS_REALS},
    {" OpaqueUnaryFn_log ", 1, OP_LOG, AS_REALS},
    {" OpaqueUnaryFn_log2 ", 1, OP_LOG2, AS_REALS},
    {" OpaqueUnaryFn_sin ", 1, OP_SIN, AS_REALS},
    {" OpaqueUnaryFn_cos ", 1, OP_COS, AS_REALS},
    {" OpaqueUnaryFn_tan ", 1, OP_TAN, AS_REALS},
    {" OpaqueUnaryFn_tanh ", 1, OP_TANH, AS_REALS},
    {" TruncToInt ", 1, OP_TRUNC, TO_INTEGER},
    {" FloorToInt floor ", 1, OP_FLOOR, TO_INTEGER},
    {" CeilToInt ceiling ", 1, OP_CEIL, TO_INTEGER},
    {" RoundToInt ", 1, OP_ROUND, TO_INTEGER},
    {" PowByNatural ", 2, OP_POW, WHOLE_POWER},
    {" Where ITE ", 3, OP_SELECT, CHOICE},
};

int number_function_find(const char *name, int count) {
    size_t length = strlen(name);
    for (int i = 0; length && i < COUNT_OF(functions); i++)
        for (const char *at = functions[i].names; (at = strstr(at + 1, name));)
            if (at[-1] == ' ' && at[length] == ' ' && functions[i].arity == count)
                return i;
    return -1;
}

static Expr *converted(Expr *number, Dtype dtype) {
    return !number || number->dtype == dtype ? number : expr_cast(number, dtype);
}

// Indices stay indices, so that their bounds can decide a comparison.
static Dtype common_dtype(const Expr *a, const Expr *b) {
    if (!b || a->dtype == b->dtype)
        return a->dtype;
    return a->dtype == DTYPE_F64 || b->dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_I64;
}

// By squaring. Any larger exponent overflows, unless the base is 0, 1 or -1.
static Expr *whole_power(Expr *base, Expr *exponent) {
    enum { EXPONENT_BITS = 6 };
    Expr *limit = add(like(exponent, (1 << EXPONENT_BITS) - 2), both(exponent, like(exponent, 1)));
    Expr *result = like(base, 1);
    exponent = minimum(exponent, limit);
    for (int bit = 0; bit < EXPONENT_BITS; bit++, base = square(base))
        result =
            expr_select(is_zero(both(exponent, like(exponent, 1 << bit))), result, multiply(result, base));
    return result;
}

Expr *number_function_apply(int function, Expr *const *operands) {
    Op op = functions[function].op;
    Manner manner = functions[function].manner;
    Expr *a = operands[manner == CHOICE || manner == SWAPPED];
    Expr *b = operands[manner == CHOICE ? 2 : manner != SWAPPED];
    Dtype dtype = manner == AS_REALS || manner == TO_INTEGER     ? DTYPE_F64
                  : manner == AS_VALUES || manner == WHOLE_POWER ? DTYPE_I64
                  : op == OP_NOT                                 ? DTYPE_BOOL
                                                                 : common_dtype(a, b);
    a = converted(a, dtype);
    b = converted(b, dtype);
    if (manner == CHOICE)
        return expr_select(converted(operands[0], DTYPE_BOOL), a, b);
    if (manner == WHOLE_POWER)
        return whole_power(a, b);
    Expr *result = op == OP_CAST ? a : b ? expr_binary(op, a, b) : expr_unary(op, a);
    return manner == TO_INTEGER ? expr_cast(result, DTYPE_I64) : result;
}
