// What the files that implement ir/expr.h and ir/graph.h share.
#ifndef BRAZE_IR_EXPR_INTERNAL_H
#define BRAZE_IR_EXPR_INTERNAL_H

#include "ir/expr.h"

// Interns without simplifying. Of `prototype`, only the op, dtype, payload and arguments are read.
Expr *expr_intern(ExprPool *pool, const Expr *prototype);
Expr *expr_make(Op op, Dtype dtype, Expr *a, Expr *b);
// OP_LOAD or OP_READ; `args` starts with the guard.
Expr *expr_access(Op op, Dtype dtype, Node *node, Expr *const *args, int count);

// The checks in an index move to the value that it addresses, since the index itself may be simplified away.
Dims dims_without_checks(const Dims *index, ExprList *checks);
Expr *expr_with_checks(Expr *value, const ExprList *checks);

// Sets low, high and example from the arguments'.
void bounds_compute(Expr *index);

// Any binary operation that indices accept.
Expr *index_binary(Op op, Expr *a, Expr *b);

// An index as a sum of terms, each a coefficient times a monomial: a product of factors that are neither
// sums nor products. The constant term's monomial is the constant 1.
typedef struct Term {
    int64_t coefficient;
    Expr *monomial;
} Term;

// Sorted by monomial, with no zero coefficient.
typedef struct Polynomial {
    ExprPool *pool;
    LIST(Term) terms;
} Polynomial;

Polynomial polynomial_of(Expr *index);
Polynomial polynomial_copy(const Polynomial *polynomial);
// sum += term * index
void polynomial_add_product(Polynomial *sum, Term term, Expr *index);
Expr *polynomial_intern(const Polynomial *polynomial);
// Moves every multiple of `divisor` that it can find out of `remainder`, and returns their quotient.
Polynomial polynomial_divide(Polynomial *remainder, Expr *divisor);

ExprList monomial_factors(Expr *monomial);
// NULL unless every factor of `divisor` is one of `monomial`'s.
Expr *monomial_divide(Expr *monomial, Expr *divisor);

#endif
