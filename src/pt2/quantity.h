// Arithmetic on sizes as Python does it, with integers, truths and floats all held in indices. What cannot
// be held exactly fails with BRAZE_UNSUPPORTED.
#ifndef BRAZE_PT2_QUANTITY_H
#define BRAZE_PT2_QUANTITY_H

#include "ir/expr.h"

// A fraction. An integer, or a truth of 0 or 1, has a denominator of 1.
typedef struct Quantity {
    Expr *numerator, *denominator;
    // Python has rounded it to a float, which changes neither its floor nor its order among integers.
    bool is_rounded;
} Quantity;

Quantity quantity_of(Expr *integer);
Quantity quantity_of_real(ExprPool *pool, double value);
Expr *quantity_integer(Quantity x);
// Applies a Python operator such as "//", a function such as "math.floor", or sympy's class for either.
Quantity quantity_apply(ExprPool *pool, const char *name, const Quantity *operands, int count);

// Truths about indices.
Expr *truth_less(Expr *a, Expr *b);
Expr *truth_at_most(Expr *a, Expr *b);
Expr *truth_equal(Expr *a, Expr *b);

#endif
