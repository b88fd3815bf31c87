// Simplifies arithmetic on indices. The aim is that a chain of reshapes and transposes leaves a plain
// strided offset wherever one exists. A divisor that is never negative is taken to be positive: where it
// is zero, the loop that uses it is empty.
#include "ir/expr_internal.h"

static Expr *floor_divide(Expr *dividend, Expr *divisor) {
    return expr_binary(OP_FLOORDIV, dividend, divisor);
}

static Expr *modulo(Expr *dividend, Expr *divisor) {
    return expr_binary(OP_MOD, dividend, divisor);
}

static bool is_below(Expr *index, Expr *limit) {
    return expr_known_at_most(expr_index(index->pool, 0), index) && expr_known_less(index, limit);
}

// ---- joining digits: y % d + d * (y / d) is y, and y % d + d * (y / d % e) is y % (d * e) ----

static bool try_join(Polynomial *sum, Term scale, Expr *low_digit, Expr *high_digit) {
    Expr *number = low_digit->args[0];
    Expr *radix = low_digit->args[1];
    Term minus = {-scale.coefficient, scale.monomial};
    Polynomial rest = polynomial_copy(sum);
    polynomial_add_product(&rest, minus, low_digit);
    polynomial_add_product(&rest, minus, expr_mul(radix, high_digit));
    if (rest.terms.count > sum->terms.count - 2)
        return false;
    Expr *quotient = floor_divide(number, radix);
    if (high_digit != quotient) {
        if (high_digit->op != OP_MOD || high_digit->args[1]->low < 0 ||
            high_digit != modulo(quotient, high_digit->args[1]))
            return false;
        number = modulo(number, expr_mul(radix, high_digit->args[1]));
        if (number->op != OP_MOD && number->depth > high_digit->depth)
            return false;
    }
    polynomial_add_product(&rest, scale, number);
    *sum = rest;
    return true;
}

static bool join_one_pair(Polynomial *sum) {
    ExprList digits = {0};
    FOR_EACH (term, sum->terms) {
        ExprList factors = term->monomial->depth > 1 ? monomial_factors(term->monomial) : (ExprList){0};
        FOR_EACH (factor, factors)
            if (((*factor)->op == OP_MOD || (*factor)->op == OP_FLOORDIV) && (*factor)->args[1]->low >= 0)
                PUSH(sum->pool->arena, digits, *factor);
    }
    FOR_EACH (low, digits) {
        if ((*low)->op != OP_MOD)
            continue;
        FOR_EACH (term, sum->terms) {
            Term scale = {term->coefficient, monomial_divide(term->monomial, *low)};
            if (!scale.monomial || scale.coefficient == INT64_MIN)
                continue;
            FOR_EACH (high, digits)
                if (*high != *low && try_join(sum, scale, *low, *high))
                    return true;
        }
    }
    return false;
}

static Expr *finish(Polynomial *sum) {
    // Rebuilding a joined digit could split it again, so the number of joins is bounded.
    for (int joins = sum->terms.count; joins > 1 && join_one_pair(sum);)
        joins--;
    return polynomial_intern(sum);
}

static Expr *add(Expr *a, int64_t sign, Expr *b) {
    Polynomial sum = polynomial_of(a);
    polynomial_add_product(&sum, (Term){sign, expr_index(a->pool, 1)}, b);
    return finish(&sum);
}

static Expr *multiply(Expr *a, Expr *b) {
    Polynomial terms = polynomial_of(a);
    Polynomial product = {.pool = a->pool};
    FOR_EACH (term, terms.terms)
        polynomial_add_product(&product, *term, b);
    Expr *result = polynomial_intern(&product);
    // Multiplied out, (a - 2) * (b - 2) no longer shows that it is never negative, as a divisor must.
    if (result->low < 0 && !result->axes && a->low >= 0 && b->low >= 0)
        result->low = 0;
    return result;
}

// ---- division ----

// dividend = divisor * quotient + remainder
typedef struct Division {
    Expr *quotient, *remainder;
    // Whether the remainder is known to be in [0, divisor).
    bool complete;
} Division;

static int64_t floor_quotient(int64_t a, int64_t positive) {
    return a / positive - (a % positive < 0);
}

static Division divide(Expr *dividend, Expr *divisor) {
    ExprPool *pool = dividend->pool;
    Polynomial rest = polynomial_of(dividend);
    Polynomial quotient = polynomial_divide(&rest, divisor);
    Expr *remainder = polynomial_intern(&rest);
    int64_t shift = 0;
    if (divisor->op == OP_CONSTANT) {
        bool bounded = remainder->low > INT64_MIN && remainder->high < INT64_MAX;
        shift = floor_quotient(remainder->low, divisor->integer);
        if (!bounded || shift != floor_quotient(remainder->high, divisor->integer))
            shift = remainder->op == OP_SUM ? floor_quotient(remainder->integer, divisor->integer) : 0;
    } else if (remainder->high < 0 && is_below(expr_add(remainder, divisor), divisor)) {
        shift = -1;
    }
    if (shift) {
        polynomial_add_product(&quotient, (Term){shift, expr_index(pool, 1)}, expr_index(pool, 1));
        remainder = expr_sub(remainder, expr_mul(expr_index(pool, shift), divisor));
    }
    return (Division){polynomial_intern(&quotient), remainder, is_below(remainder, divisor)};
}

static int64_t greatest_common_divisor(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a < 0 ? -a : a;
}

// dividend = unit * units + rest with 0 <= rest < unit, and divisor = unit * divisor_units.
typedef struct Factoring {
    Expr *unit, *units, *rest, *divisor_units;
} Factoring;

static bool try_unit(Expr *dividend, Expr *divisor, Expr *unit, Factoring *factoring) {
    if (!unit || unit == divisor || unit->axes || unit->low < 0 || unit->high <= 1)
        return false;
    Expr *divisor_units = expr_exact_quotient(divisor, unit);
    if (!divisor_units || divisor_units->low < 0)
        return false;
    Division division = divide(dividend, unit);
    *factoring = (Factoring){unit, division.quotient, division.remainder, divisor_units};
    return division.complete;
}

// Looks for a unit among the strides of the dividend's variables.
static bool find_common_unit(Expr *dividend, Expr *divisor, Factoring *factoring) {
    Polynomial sum = polynomial_of(dividend);
    FOR_EACH (term, sum.terms) {
        if (term->monomial->op == OP_CONSTANT || term->coefficient == INT64_MIN)
            continue;
        if (divisor->op == OP_CONSTANT) {
            int64_t unit = greatest_common_divisor(term->coefficient, divisor->integer);
            if (try_unit(dividend, divisor, expr_index(dividend->pool, unit), factoring))
                return true;
            continue;
        }
        ExprList factors = monomial_factors(term->monomial);
        FOR_EACH (variable, factors) {
            if (!(*variable)->axes)
                continue;
            Polynomial others = polynomial_copy(&sum);
            Polynomial stride = polynomial_divide(&others, *variable);
            if (try_unit(dividend, divisor, polynomial_intern(&stride), factoring))
                return true;
        }
    }
    return false;
}

static Expr *simplify_quotient(Expr *dividend, Expr *divisor) {
    Factoring factoring;
    if (find_common_unit(dividend, divisor, &factoring))
        return floor_divide(factoring.units, factoring.divisor_units);
    if ((dividend->op == OP_FLOORDIV || dividend->op == OP_MOD) && dividend->args[1]->low >= 0) {
        if (dividend->op == OP_FLOORDIV)
            return floor_divide(dividend->args[0], expr_mul(dividend->args[1], divisor));
        Expr *period = expr_exact_quotient(dividend->args[1], divisor);
        if (period && period->low >= 0)
            return modulo(floor_divide(dividend->args[0], divisor), period);
    }
    return expr_make(OP_FLOORDIV, DTYPE_INDEX, dividend, divisor);
}

static Expr *simplify_remainder(Expr *dividend, Expr *divisor) {
    Factoring factoring;
    if (find_common_unit(dividend, divisor, &factoring)) {
        Polynomial sum = polynomial_of(factoring.rest);
        Expr *units = modulo(factoring.units, factoring.divisor_units);
        polynomial_add_product(&sum, (Term){1, expr_index(sum.pool, 1)}, expr_mul(factoring.unit, units));
        return polynomial_intern(&sum);
    }
    if (dividend->op == OP_MOD && expr_exact_quotient(dividend->args[1], divisor) &&
        dividend->args[1]->low >= 0)
        return modulo(dividend->args[0], divisor);
    return expr_make(OP_MOD, DTYPE_INDEX, dividend, divisor);
}

static Expr *divide_or_modulo(Op op, Expr *dividend, Expr *divisor) {
    if (divisor->low < 0 || divisor->high == 0)
        return expr_make(op, DTYPE_INDEX, dividend, divisor);
    Division division = divide(dividend, divisor);
    if (division.complete)
        return op == OP_MOD ? division.remainder : division.quotient;
    if (op == OP_MOD)
        return simplify_remainder(division.remainder, divisor);
    return expr_add(division.quotient, simplify_quotient(division.remainder, divisor));
}

// ---- order ----

static Expr *compare(Op op, Expr *a, Expr *b) {
    bool always = a == b;
    bool never = false;
    if (op == OP_LT || op == OP_LE) {
        always = op == OP_LT ? expr_known_less(a, b) : expr_known_at_most(a, b);
        never = op == OP_LT ? expr_known_at_most(b, a) : expr_known_less(b, a);
    } else {
        never = expr_known_less(a, b) || expr_known_less(b, a);
    }
    if (always || never)
        return expr_bool(a->pool, always != (op == OP_NE));
    return expr_make(op, DTYPE_BOOL, a, b);
}

static Expr *extreme(Op op, Expr *a, Expr *b) {
    if (expr_known_at_most(a, b))
        return op == OP_MIN ? a : b;
    if (expr_known_at_most(b, a))
        return op == OP_MIN ? b : a;
    return a->id < b->id ? expr_make(op, DTYPE_INDEX, a, b) : expr_make(op, DTYPE_INDEX, b, a);
}

Expr *index_binary(Op op, Expr *a, Expr *b) {
    switch (op) {
    case OP_ADD:
        if (expr_is(a, 0) || expr_is(b, 0))
            return expr_is(a, 0) ? b : a;
        return add(a, 1, b);
    case OP_SUB:
        return add(a, -1, b);
    case OP_MUL:
        if (expr_is(a, 1) || expr_is(b, 1))
            return expr_is(a, 1) ? b : a;
        return multiply(a, b);
    case OP_FLOORDIV:
    case OP_MOD:
        return divide_or_modulo(op, a, b);
    case OP_MIN:
    case OP_MAX:
        return extreme(op, a, b);
    default:
        return compare(op, a, b);
    }
}
