// The normal form of index arithmetic.
#include "ir/expr_internal.h"

#include <string.h>

// Coefficients come from users' arguments, such as a slice's INT64_MAX, so C's overflow must be avoided.
static int64_t wrapping_add(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

static int64_t wrapping_multiply(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

ExprList monomial_factors(Expr *monomial) {
    ExprList factors = {0};
    if (monomial->op == OP_PRODUCT)
        for (int i = 0; i < monomial->count; i++)
            PUSH(monomial->pool->arena, factors, monomial->args[i]);
    else if (monomial->op != OP_CONSTANT)
        PUSH(monomial->pool->arena, factors, monomial);
    return factors;
}

static Expr *product_intern(ExprPool *pool, int64_t coefficient, Expr *const *factors, int count) {
    if (count == 0)
        return expr_index(pool, coefficient);
    if (count == 1 && coefficient == 1)
        return factors[0];
    Expr product = {
        .op = OP_PRODUCT, .dtype = DTYPE_INDEX, .integer = coefficient, .count = count, .args = factors};
    return expr_intern(pool, &product);
}

// The product of the factors, which it sorts.
static Expr *monomial_intern(ExprPool *pool, ExprList factors) {
    for (int i = 1; i < factors.count; i++)
        for (int j = i; j > 0 && factors.items[j - 1]->id > factors.items[j]->id; j--) {
            Expr *earlier = factors.items[j - 1];
            factors.items[j - 1] = factors.items[j];
            factors.items[j] = earlier;
        }
    return product_intern(pool, 1, factors.items, factors.count);
}

static Expr *monomial_multiply(Expr *a, Expr *b) {
    if (a->op == OP_CONSTANT || b->op == OP_CONSTANT)
        return a->op == OP_CONSTANT ? b : a;
    ExprList factors = monomial_factors(a);
    ExprList more = monomial_factors(b);
    FOR_EACH (factor, more)
        PUSH(a->pool->arena, factors, *factor);
    return monomial_intern(a->pool, factors);
}

Expr *monomial_divide(Expr *monomial, Expr *divisor) {
    if (divisor->op == OP_CONSTANT)
        return monomial;
    ExprList factors = monomial_factors(monomial);
    ExprList wanted = monomial_factors(divisor);
    int found = 0;
    int kept = 0;
    FOR_EACH (factor, factors) {
        if (found < wanted.count && *factor == wanted.items[found])
            found++;
        else
            factors.items[kept++] = *factor;
    }
    return found == wanted.count ? product_intern(monomial->pool, 1, factors.items, kept) : NULL;
}

static Expr *term_intern(Term term) {
    Expr *monomial = term.monomial;
    if (monomial->op == OP_PRODUCT || monomial->op == OP_CONSTANT)
        return product_intern(monomial->pool, term.coefficient, monomial->args, monomial->count);
    return product_intern(monomial->pool, term.coefficient, &monomial, 1);
}

static Term term_of(Expr *expr) {
    if (expr->op == OP_PRODUCT || expr->op == OP_CONSTANT)
        return (Term){expr->integer, product_intern(expr->pool, 1, expr->args, expr->count)};
    return (Term){1, expr};
}

static void add_term(Polynomial *sum, Term term) {
    if (term.coefficient == 0)
        return;
    int at = 0;
    while (at < sum->terms.count && sum->terms.items[at].monomial->id < term.monomial->id)
        at++;
    size_t bytes_after = (size_t)(sum->terms.count - at) * sizeof term;
    if (bytes_after == 0 || sum->terms.items[at].monomial != term.monomial) {
        PUSH(sum->pool->arena, sum->terms, term);
        memmove(&sum->terms.items[at + 1], &sum->terms.items[at], bytes_after);
        sum->terms.items[at] = term;
        return;
    }
    Term *like = &sum->terms.items[at];
    like->coefficient = wrapping_add(like->coefficient, term.coefficient);
    if (like->coefficient == 0) {
        memmove(like, like + 1, bytes_after - sizeof term);
        sum->terms.count--;
    }
}

void polynomial_add_product(Polynomial *sum, Term term, Expr *index) {
    if (index->op == OP_SUM) {
        add_term(sum, (Term){wrapping_multiply(term.coefficient, index->integer), term.monomial});
        for (int i = 0; i < index->count; i++)
            polynomial_add_product(sum, term, index->args[i]);
        return;
    }
    Term other = term_of(index);
    add_term(sum, (Term){wrapping_multiply(term.coefficient, other.coefficient),
                         monomial_multiply(term.monomial, other.monomial)});
}

Polynomial polynomial_of(Expr *index) {
    Polynomial polynomial = {.pool = index->pool};
    polynomial_add_product(&polynomial, (Term){1, expr_index(index->pool, 1)}, index);
    return polynomial;
}

Polynomial polynomial_copy(const Polynomial *polynomial) {
    Polynomial copy = {.pool = polynomial->pool};
    FOR_EACH (term, polynomial->terms)
        PUSH(copy.pool->arena, copy.terms, *term);
    return copy;
}

Expr *polynomial_intern(const Polynomial *polynomial) {
    Expr *terms[polynomial->terms.count + 1];
    Expr sum = {.op = OP_SUM, .dtype = DTYPE_INDEX, .args = terms};
    FOR_EACH (term, polynomial->terms) {
        if (term->monomial->op == OP_CONSTANT)
            sum.integer = term->coefficient;
        else
            terms[sum.count++] = term_intern(*term);
    }
    if (sum.count == 0)
        return expr_index(polynomial->pool, sum.integer);
    return sum.count == 1 && sum.integer == 0 ? terms[0] : expr_intern(polynomial->pool, &sum);
}

static int degree(const Expr *monomial) {
    return monomial->op == OP_PRODUCT ? monomial->count : monomial->op != OP_CONSTANT;
}

static Term leading_term(Expr *index) {
    if (index->op != OP_SUM)
        return term_of(index);
    Expr *leader = index->args[0];
    for (int i = 1; i < index->count; i++)
        if (degree(index->args[i]) > degree(leader))
            leader = index->args[i];
    return term_of(leader);
}

// One step of long division, on the term of the highest degree that allows one. Any step keeps the identity
// true, but one that leaves more terms behind does not help.
static bool divide_one_term(Polynomial *remainder, Polynomial *quotient, Expr *divisor, Term leader) {
    Polynomial best = {0};
    Term best_step = {0};
    FOR_EACH (term, remainder->terms) {
        if (term->coefficient == INT64_MIN || term->coefficient % leader.coefficient)
            continue;
        Term step = {term->coefficient / leader.coefficient,
                     monomial_divide(term->monomial, leader.monomial)};
        if (!step.monomial || (best.pool && degree(step.monomial) <= degree(best_step.monomial)))
            continue;
        Polynomial rest = polynomial_copy(remainder);
        polynomial_add_product(&rest, (Term){-step.coefficient, step.monomial}, divisor);
        if (rest.terms.count < remainder->terms.count) {
            best = rest;
            best_step = step;
        }
    }
    if (best.pool) {
        *remainder = best;
        add_term(quotient, best_step);
    }
    return best.pool;
}

Polynomial polynomial_divide(Polynomial *remainder, Expr *divisor) {
    Polynomial quotient = {.pool = remainder->pool};
    Term leader = leading_term(divisor);
    while (leader.coefficient != 0 && divide_one_term(remainder, &quotient, divisor, leader)) {
    }
    return quotient;
}

Expr *expr_exact_quotient(Expr *a, Expr *b) {
    Polynomial remainder = polynomial_of(a);
    Polynomial quotient = polynomial_divide(&remainder, b);
    return remainder.terms.count ? NULL : polynomial_intern(&quotient);
}

Expr *expr_stride(Expr *index, int number) {
    uint32_t bit = 1U << number;
    Polynomial stride = {.pool = index->pool};
    Polynomial sum = index->axes & bit ? polynomial_of(index) : stride;
    FOR_EACH (term, sum.terms) {
        if (!(term->monomial->axes & bit))
            continue;
        Expr *rest = NULL;
        ExprList factors = monomial_factors(term->monomial);
        FOR_EACH (factor, factors)
            if ((*factor)->op == OP_AXIS && (*factor)->integer == number)
                rest = monomial_divide(term->monomial, *factor);
        if (!rest || rest->axes & bit)
            return NULL;
        add_term(&stride, (Term){term->coefficient, rest});
    }
    return polynomial_intern(&stride);
}
