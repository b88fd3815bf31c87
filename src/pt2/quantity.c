#include "pt2/quantity.h"

#include "aten/algebra.h"

#include <math.h>
#include <string.h>

enum { MAX_DEPTH = 128, MAX_PRODUCT_TERMS = 256, MAX_EXPONENT = 62 };

static void require(ExprPool *pool, bool holds) {
    if (!holds)
        arena_fail(pool->arena, BRAZE_UNSUPPORTED, "a size cannot be computed exactly");
}

// Such as the end of an open slice. No size comes near it, and arithmetic on it would overflow.
static bool is_endless(const Expr *x) {
    return x->low > INT64_MAX / 2;
}

static Expr *negation(Expr *truth) {
    return subtract(like(truth, 1), truth);
}

Expr *truth_less(Expr *a, Expr *b) {
    if (is_endless(a) != is_endless(b))
        return like(a, is_endless(b));
    Expr *known = less(a, b);
    return known->op == OP_CONSTANT ? expr_index(a->pool, known->integer)
                                    : clamp(subtract(b, a), like(a, 0), like(a, 1));
}

Expr *truth_at_most(Expr *a, Expr *b) {
    return negation(truth_less(b, a));
}

Expr *truth_equal(Expr *a, Expr *b) {
    return minimum(truth_at_most(a, b), truth_at_most(b, a));
}

Quantity quantity_of(Expr *integer) {
    return (Quantity){integer, like(integer, 1), false};
}

// With few enough digits that its product with a size is exact.
Quantity quantity_of_real(ExprPool *pool, double value) {
    enum { DIGITS = 20 };
    int shift = 0;
    while (shift < DIGITS && ldexp(value, shift) != floor(ldexp(value, shift)))
        shift++;
    double whole = ldexp(value, shift);
    require(pool, whole == floor(whole) && fabs(whole) <= ldexp(1, DIGITS));
    return (Quantity){expr_index(pool, (int64_t)whole), expr_index(pool, INT64_C(1) << shift), false};
}

Expr *quantity_integer(Quantity x) {
    require(x.numerator->pool, expr_is(x.denominator, 1));
    return x.numerator;
}

static Expr *product(Expr *a, Expr *b) {
    require(a->pool,
            (a->op == OP_SUM ? a->count : 1) * (b->op == OP_SUM ? b->count : 1) <= MAX_PRODUCT_TERMS);
    return multiply(a, b);
}

static Expr *floor_quotient(Expr *a, Expr *b) {
    require(a->pool, !expr_is(b, 0));
    return floor_divide(a, b);
}

static Expr *choice(Expr *truth, Expr *yes, Expr *no) {
    return add(no, product(truth, subtract(yes, no)));
}

static Expr *power(Expr *base, Expr *exponent) {
    require(base->pool,
            exponent->op == OP_CONSTANT && exponent->integer >= 0 && exponent->integer <= MAX_EXPONENT);
    Expr *result = like(base, 1);
    for (int i = 0; i < exponent->integer; i++)
        result = product(result, base);
    return result;
}

typedef enum Function {
    // Of one operand.
    SAME,
    MAGNITUDE,
    NEGATION,
    FLOOR,
    CEILING,
    TRUNCATION,
    ROUNDING,
    // Of two or more, from left to right.
    SUM,
    DIFFERENCE,
    PRODUCT,
    RATIO,
    FLOOR_RATIO,
    CEILING_RATIO,
    REMAINDER,
    POWER,
    SHIFT_LEFT,
    SHIFT_RIGHT,
    SMALLEST,
    LARGEST,
    EQUAL,
    UNEQUAL,
    LESS,
    AT_MOST,
    GREATER,
    AT_LEAST,
    // Of three.
    CHOICE,
    DIGIT,
    FUNCTION_COUNT,
} Function;

// Each name has a space on either side. Sympy's GreaterThan and LessThan include equality.
static const char *const names[FUNCTION_COUNT] = {
    [SAME] = " Integer Float ToFloat Identity float torch.sym_float cast_symbool_to_symint_guardless ",
    [MAGNITUDE] = " Abs abs ",
    [NEGATION] = " Not not ",
    [FLOOR] = " floor FloorToInt math.floor ",
    [CEILING] = " ceiling CeilToInt math.ceil ",
    [TRUNCATION] = " TruncToInt TruncToFloat math.trunc int ",
    [ROUNDING] = " RoundToInt round ",
    [SUM] = " + Add ",
    [DIFFERENCE] = " - ",
    [PRODUCT] = " * Mul ",
    [RATIO] = " / Rational IntTrueDiv FloatTrueDiv ",
    [FLOOR_RATIO] = " // FloorDiv CleanDiv ",
    [CEILING_RATIO] = " CeilDiv ",
    [REMAINDER] = " % Mod PythonMod ",
    [POWER] = " ** Pow PowByNatural FloatPow ",
    [SHIFT_LEFT] = " << LShift ",
    [SHIFT_RIGHT] = " >> RShift ",
    [SMALLEST] = " Min min torch.sym_min And and ",
    [LARGEST] = " Max max torch.sym_max Or or ",
    [EQUAL] = " == Eq Equality ",
    [UNEQUAL] = " != Ne Unequality ",
    [LESS] = " < StrictLessThan ",
    [AT_MOST] = " <= LessThan ",
    [GREATER] = " > StrictGreaterThan ",
    [AT_LEAST] = " >= GreaterThan ",
    [CHOICE] = " Where ITE ",
    [DIGIT] = " ModularIndexing ",
};

static Quantity apply_to_one(Function function, Quantity x) {
    Expr *top = x.numerator, *bottom = x.denominator;
    switch (function) {
    case SAME:
        return x;
    case MAGNITUDE:
        return (Quantity){magnitude(top), bottom, x.is_rounded};
    case NEGATION:
        return quantity_of(truth_equal(top, like(top, 0)));
    case FLOOR:
        return quantity_of(floor_divide(top, bottom));
    case CEILING:
        return quantity_of(expr_ceil_div(top, bottom));
    case TRUNCATION:
        return quantity_of(
            choice(truth_less(top, like(top, 0)), expr_ceil_div(top, bottom), floor_divide(top, bottom)));
    default: {
        // A half goes to the even neighbour.
        Expr *raised = add(times(top, 2), bottom), *up = floor_divide(raised, times(bottom, 2));
        Expr *is_half = truth_equal(modulo(raised, times(bottom, 2)), like(top, 0));
        return quantity_of(subtract(up, product(is_half, modulo(up, like(up, 2)))));
    }
    }
}

static Quantity ratio(Expr *top, Expr *bottom) {
    if (bottom->high < 0)
        return ratio(negate(top), negate(bottom));
    require(top->pool, bottom->low >= 0 && bottom->high > 0);
    bool is_power_of_two = bottom->op == OP_CONSTANT && (bottom->integer & (bottom->integer - 1)) == 0;
    return (Quantity){top, bottom, !is_power_of_two};
}

static Quantity apply_to_two(Function function, Quantity x, Quantity y) {
    ExprPool *pool = x.numerator->pool;
    require(pool, function >= SMALLEST || !(x.is_rounded || y.is_rounded));
    // Both over one denominator.
    Expr *a = product(x.numerator, y.denominator), *b = product(y.numerator, x.denominator);
    Expr *common = product(x.denominator, y.denominator);
    bool is_rounded = x.is_rounded || y.is_rounded;
    switch (function) {
    case SUM:
        return (Quantity){add(a, b), common, false};
    case DIFFERENCE:
        return (Quantity){subtract(a, b), common, false};
    case PRODUCT:
        return (Quantity){product(x.numerator, y.numerator), common, false};
    case RATIO:
        return ratio(a, b);
    case FLOOR_RATIO:
        return quantity_of(floor_quotient(a, b));
    case CEILING_RATIO:
        return quantity_of(negate(floor_quotient(negate(a), b)));
    case REMAINDER:
        require(pool, !expr_is(b, 0));
        return (Quantity){modulo(a, b), common, false};
    case POWER:
        return quantity_of(power(quantity_integer(x), quantity_integer(y)));
    case SHIFT_LEFT:
        return quantity_of(product(quantity_integer(x), power(like(a, 2), quantity_integer(y))));
    case SHIFT_RIGHT:
        return quantity_of(floor_divide(quantity_integer(x), power(like(a, 2), quantity_integer(y))));
    case SMALLEST:
        return (Quantity){is_endless(a) ? b : is_endless(b) ? a : minimum(a, b), common, is_rounded};
    case LARGEST:
        return (Quantity){maximum(a, b), common, is_rounded};
    case EQUAL:
        return quantity_of(truth_equal(a, b));
    case UNEQUAL:
        return quantity_of(negation(truth_equal(a, b)));
    case LESS:
        return quantity_of(truth_less(a, b));
    case AT_MOST:
        return quantity_of(truth_at_most(a, b));
    case GREATER:
        return quantity_of(truth_less(b, a));
    default:
        return quantity_of(truth_at_most(b, a));
    }
}

static Quantity limited(Quantity x) {
    require(x.numerator->pool, x.numerator->depth < MAX_DEPTH && x.denominator->depth < MAX_DEPTH &&
                                   x.denominator->low >= 0 && x.denominator->high > 0);
    return x;
}

Quantity quantity_apply(ExprPool *pool, const char *name, const Quantity *operands, int count) {
    const char *spaced = arena_format(pool->arena, " %s ", name);
    Function function = 0;
    while (function < FUNCTION_COUNT && !strstr(names[function], spaced))
        function++;
    require(pool, function < SUM      ? count == 1
                  : function < CHOICE ? count >= 2
                                      : function < FUNCTION_COUNT && count == 3);
    if (function < SUM)
        return limited(apply_to_one(function, operands[0]));
    if (function == CHOICE)
        return limited(quantity_of(choice(quantity_integer(operands[0]), quantity_integer(operands[1]),
                                          quantity_integer(operands[2]))));
    Quantity result = operands[0];
    for (int i = 1; i < count; i++) {
        Function step = function != DIGIT ? function : i == 1 ? FLOOR_RATIO : REMAINDER;
        result = limited(apply_to_two(step, result, operands[i]));
    }
    return result;
}
