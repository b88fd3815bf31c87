// What is known about an index: numeric bounds, and proofs that also use the extents of its axes.
#include "ir/expr_internal.h"

typedef __int128 Wide;

// A missing bound acts as a number so large that no sum of real ones brings it back into range.
static const Wide UNBOUNDED = (Wide)1 << 100;

typedef struct Interval {
    Wide low, high;
} Interval;

static Wide smaller(Wide a, Wide b) {
    return a < b ? a : b;
}

static Wide larger(Wide a, Wide b) {
    return a > b ? a : b;
}

static Interval interval_of(const Expr *index) {
    return (Interval){index->low == INT64_MIN ? -UNBOUNDED : index->low,
                      index->high == INT64_MAX ? UNBOUNDED : index->high};
}

static Wide multiply(Wide a, Wide b) {
    Wide product;
    if (__builtin_mul_overflow(a, b, &product) || product >= INT64_MAX || product <= INT64_MIN)
        return (a < 0) == (b < 0) ? UNBOUNDED : -UNBOUNDED;
    return product;
}

static Wide floor_divide(Wide a, Wide b) {
    if (a == UNBOUNDED || a == -UNBOUNDED)
        return a;
    return a / b - (a % b < 0);
}

static Interval over_corners(Wide (*apply)(Wide, Wide), Interval a, Interval b) {
    Wide corners[] = {apply(a.low, b.low), apply(a.low, b.high), apply(a.high, b.low), apply(a.high, b.high)};
    return (Interval){smaller(smaller(corners[0], corners[1]), smaller(corners[2], corners[3])),
                      larger(larger(corners[0], corners[1]), larger(corners[2], corners[3]))};
}

static Interval interval_of_sum(const Expr *sum) {
    Interval total = {sum->integer, sum->integer};
    bool no_low = false;
    bool no_high = false;
    for (int i = 0; i < sum->count; i++) {
        const Expr *term = sum->args[i];
        no_low |= term->low == INT64_MIN;
        no_high |= term->high == INT64_MAX;
        total.low += term->low;
        total.high += term->high;
    }
    return (Interval){no_low ? -UNBOUNDED : total.low, no_high ? UNBOUNDED : total.high};
}

static Interval derive_interval(const Expr *index) {
    const Interval anything = {-UNBOUNDED, UNBOUNDED};
    Interval a = index->count > 0 ? interval_of(index->args[0]) : anything;
    Interval b = index->count > 1 ? interval_of(index->args[1]) : anything;
    switch (index->op) {
    case OP_CONSTANT:
        return (Interval){index->integer, index->integer};
    case OP_SYMBOL: {
        const braze_symbol *symbol = &index->pool->symbols.items[index->integer];
        return (Interval){symbol->minimum, symbol->maximum};
    }
    case OP_AXIS:
        return (Interval){0, larger(a.high - 1, 0)};
    case OP_POSITION:
        return (Interval){0, larger(b.high - 1, 0)};
    case OP_SUM:
        return interval_of_sum(index);
    case OP_PRODUCT: {
        Interval product = {index->integer, index->integer};
        for (int i = 0; i < index->count; i++)
            product = over_corners(multiply, product, interval_of(index->args[i]));
        return product;
    }
    case OP_FLOORDIV:
        return b.low < 0 ? anything
                         : over_corners(floor_divide, a, (Interval){larger(b.low, 1), larger(b.high, 1)});
    case OP_MOD:
        if (b.low < 0)
            return anything;
        return (Interval){0, smaller(larger(b.high - 1, 0), a.low >= 0 ? a.high : UNBOUNDED)};
    case OP_MIN:
        return (Interval){smaller(a.low, b.low), smaller(a.high, b.high)};
    case OP_MAX:
        return (Interval){larger(a.low, b.low), larger(a.high, b.high)};
    case OP_SELECT: {
        Interval no = interval_of(index->args[2]);
        return (Interval){smaller(b.low, no.low), larger(b.high, no.high)};
    }
    case OP_CHECK:
        return a;
    default:
        return anything;
    }
}

static int64_t derive_example(const Expr *index) {
    if (index->op == OP_SYMBOL)
        return index->pool->symbols.items[index->integer].example;
    if (index->op == OP_SELECT)
        return index->args[1]->example;
    bool chain = index->op == OP_SUM || index->op == OP_PRODUCT;
    if (!chain && !op_is_scalar(index->op))
        return index->op == OP_CONSTANT ? index->integer : 0;
    Op op = chain ? (index->op == OP_SUM ? OP_ADD : OP_MUL) : index->op;
    Scalar result = {.integer = chain ? index->integer : index->args[0]->example};
    for (int i = chain ? 0 : 1; i < index->count; i++)
        result = scalar_apply(op, DTYPE_INDEX, (Scalar[]){result, {.integer = index->args[i]->example}});
    return result.integer;
}

void bounds_compute(Expr *index) {
    Interval interval = derive_interval(index);
    index->low = (int64_t)smaller(larger(interval.low, INT64_MIN), INT64_MAX);
    index->high = (int64_t)smaller(larger(interval.high, INT64_MIN), INT64_MAX);
    index->example = derive_example(index);
}

// ---- proofs ----

static Expr *upper_bound(Expr *index);

static Expr *upper_bound_of_factor(Expr *factor) {
    ExprPool *pool = factor->pool;
    Expr *last = factor->args[factor->count - 1];
    bool below_last = factor->op == OP_AXIS || (factor->op == OP_MOD && last->low >= 0) ||
                      (factor->op == OP_POSITION && last->low >= 1);
    if (below_last && !last->axes)
        return expr_sub(last, expr_index(pool, 1));
    if (factor->op == OP_FLOORDIV && !last->axes && last->low >= 0) {
        Expr *dividend = upper_bound(factor->args[0]);
        return dividend ? expr_binary(OP_FLOORDIV, dividend, last) : NULL;
    }
    if (factor->op == OP_MIN && (!last->axes || !factor->args[0]->axes))
        return last->axes ? factor->args[0] : last;
    return factor->high < INT64_MAX ? expr_index(pool, factor->high) : NULL;
}

// A bound that uses no axis, or NULL.
static Expr *upper_bound(Expr *index) {
    if (!index->axes)
        return index;
    ExprPool *pool = index->pool;
    Polynomial sum = polynomial_of(index);
    Expr *total = expr_index(pool, 0);
    FOR_EACH (term, sum.terms) {
        Expr *bound = expr_index(pool, term->coefficient);
        ExprList factors = monomial_factors(term->monomial);
        FOR_EACH (at, factors) {
            Expr *factor = *at;
            if (term->monomial->axes && (factor->low == INT64_MIN || (factors.count > 1 && factor->low < 0)))
                return NULL;
            if (factor->axes)
                factor =
                    term->coefficient > 0 ? upper_bound_of_factor(factor) : expr_index(pool, factor->low);
            if (!factor)
                return NULL;
            bound = expr_mul(bound, factor);
        }
        total = expr_add(total, bound);
    }
    return total;
}

// Counts each factor from its lower bound. If no coefficient is then positive, neither is the sum. Unlike
// intervals, this sees that s - s * t <= 0.
static bool is_never_positive(Expr *index) {
    if (index->high <= 0)
        return true;
    if (index->example > 0 || index->op != OP_SUM)
        return false;
    ExprPool *pool = index->pool;
    Polynomial sum = polynomial_of(index);
    Polynomial shifted = {.pool = pool};
    FOR_EACH (term, sum.terms) {
        Polynomial product = polynomial_of(expr_index(pool, term->coefficient));
        ExprList factors = monomial_factors(term->monomial);
        FOR_EACH (factor, factors) {
            if ((*factor)->low < INT16_MIN || (*factor)->low > INT16_MAX)
                return false;
            Expr *so_far = polynomial_intern(&product);
            product = (Polynomial){.pool = pool};
            polynomial_add_product(&product, (Term){1, *factor}, so_far);
            polynomial_add_product(&product, (Term){(*factor)->low, expr_index(pool, 1)}, so_far);
        }
        polynomial_add_product(&shifted, (Term){1, expr_index(pool, 1)}, polynomial_intern(&product));
    }
    FOR_EACH (term, shifted.terms)
        if (term->coefficient > 0)
            return false;
    return true;
}

static bool is_huge(const Expr *index) {
    return index->low > INT64_MAX / 4 || index->high < INT64_MIN / 4;
}

static bool known_apart(Expr *a, Expr *b, int gap) {
    if ((Wide)a->high + gap <= b->low)
        return true;
    if ((Wide)a->low + gap > b->high || is_huge(a) || is_huge(b))
        return false;
    Expr *excess = expr_add(expr_sub(a, b), expr_index(a->pool, gap));
    if (excess->high <= 0)
        return true;
    Expr *bound = excess->uses & USES_SYMBOL ? upper_bound(excess) : NULL;
    return bound && is_never_positive(bound);
}

bool expr_known_at_most(Expr *a, Expr *b) {
    return known_apart(a, b, 0);
}

bool expr_known_less(Expr *a, Expr *b) {
    return known_apart(a, b, 1);
}
