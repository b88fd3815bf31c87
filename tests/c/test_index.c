// The index simplifier against brute force: random formulas are built both as expressions and as plain
// trees, and must agree at every point, for every value of the symbols.
#include "harness.h"
#include "random.h"

#include "ir/expr.h"

enum { SYMBOLS = 2, AXES = 3, LARGEST = 5, FORMULAS = 3000 };

typedef struct Formula {
    Expr *expr;
    // A leaf has no operands, and means what its expression does.
    Op op;
    const struct Formula *left, *right;
} Formula;

typedef struct Fixture {
    Arena arena;
    ExprPool pool;
    uint64_t random;
    int smallest;
    Dims extents;
    int64_t symbols[SYMBOLS], axes[AXES];
} Fixture;

static int draw(Fixture *fixture, int count) {
    return random_draw(&fixture->random, count);
}

static int64_t apply(Op op, int64_t a, int64_t b) {
    return scalar_apply(op, DTYPE_INDEX, (Scalar[]){{.integer = a}, {.integer = b}}).integer;
}

static int64_t evaluate(const Fixture *fixture, const Expr *expr) {
    if (expr->op == OP_CONSTANT)
        return expr->integer;
    if (expr->op == OP_SYMBOL || expr->op == OP_AXIS)
        return (expr->op == OP_SYMBOL ? fixture->symbols : fixture->axes)[expr->integer];
    if (op_is_scalar(expr->op))
        return apply(expr->op, evaluate(fixture, expr->args[0]), evaluate(fixture, expr->args[1]));
    int64_t result = expr->integer;
    for (int i = 0; i < expr->count; i++)
        result = apply(expr->op == OP_SUM ? OP_ADD : OP_MUL, result, evaluate(fixture, expr->args[i]));
    return result;
}

static int64_t meaning(const Fixture *fixture, const Formula *formula) {
    if (!formula->left)
        return evaluate(fixture, formula->expr);
    return apply(formula->op, meaning(fixture, formula->left), meaning(fixture, formula->right));
}

static const Formula *leaf(Fixture *fixture, Expr *expr) {
    return arena_copy(&fixture->arena, &(Formula){.expr = expr}, sizeof(Formula));
}

static const Formula *combine(Fixture *fixture, Op op, const Formula *left, const Formula *right) {
    return arena_copy(&fixture->arena, &(Formula){expr_binary(op, left->expr, right->expr), op, left, right},
                      sizeof(Formula));
}

// Positive, and free of axes.
static Expr *random_size(Fixture *fixture) {
    Expr *constant = expr_index(&fixture->pool, 1 + draw(fixture, 6));
    Expr *symbol = expr_symbol(&fixture->pool, draw(fixture, SYMBOLS));
    Expr *choices[] = {constant, constant, symbol, expr_mul(symbol, expr_index(&fixture->pool, 2)),
                       expr_add(symbol, expr_index(&fixture->pool, 1))};
    return choices[draw(fixture, COUNT_OF(choices))];
}

static const Formula *random_radix(Fixture *fixture) {
    Expr *extent = fixture->extents.at[draw(fixture, AXES)];
    Expr *choices[] = {extent, extent, random_size(fixture),
                       expr_mul(extent, fixture->extents.at[draw(fixture, AXES)])};
    return leaf(fixture, choices[draw(fixture, COUNT_OF(choices))]);
}

static const Formula *random_formula(Fixture *fixture, int depth) {
    int axis = draw(fixture, AXES);
    if (depth == 0)
        return leaf(fixture, draw(fixture, 5) ? expr_axis(axis, fixture->extents.at[axis])
                                              : expr_index(&fixture->pool, draw(fixture, 9) - 4));
    const Formula *x = random_formula(fixture, depth - 1);
    const Formula *y = random_formula(fixture, draw(fixture, depth));
    const Formula *radix = random_radix(fixture);
    const Formula *any = leaf(fixture, expr_index(&fixture->pool, draw(fixture, 13) - 6));
    switch (draw(fixture, 11)) {
    case 0:
    case 1:
        return combine(fixture, OP_ADD, combine(fixture, OP_MUL, x, radix), y);
    case 2:
        return combine(fixture, OP_FLOORDIV, x, radix);
    case 3:
        return combine(fixture, OP_MOD, x, radix);
    case 4: {
        const Formula *high = combine(fixture, OP_FLOORDIV, x, radix);
        high = draw(fixture, 2) ? high : combine(fixture, OP_MOD, high, random_radix(fixture));
        return combine(fixture, OP_ADD, combine(fixture, OP_MUL, high, radix),
                       combine(fixture, OP_MOD, x, radix));
    }
    case 5:
        return combine(fixture, OP_SUB, draw(fixture, 2) ? x : radix, y);
    case 6:
        return combine(fixture, OP_MUL, x, draw(fixture, 3) ? any : y);
    case 7:
        return combine(fixture, OP_ADD, x, draw(fixture, 2) ? any : radix);
    case 8: {
        const Formula *minus = leaf(fixture, expr_index(&fixture->pool, -1));
        return combine(fixture, draw(fixture, 2) ? OP_FLOORDIV : OP_MOD, x,
                       combine(fixture, OP_MUL, radix, minus));
    }
    default:
        return combine(fixture, draw(fixture, 2) ? OP_MIN : OP_MAX, x, draw(fixture, 2) ? y : radix);
    }
}

// Code generation turns a stride into a vector load, and an exact quotient into a loop without a tail.
typedef struct Claims {
    Expr *strides[AXES], *divisor, *quotient;
} Claims;

static Claims claims_about(Fixture *fixture, Expr *expr) {
    Claims claims = {.divisor = random_size(fixture)};
    for (int axis = 0; expr->dtype == DTYPE_INDEX && axis < AXES; axis++)
        claims.strides[axis] = expr_stride(expr, axis);
    claims.quotient = expr->dtype == DTYPE_INDEX ? expr_exact_quotient(expr, claims.divisor) : NULL;
    return claims;
}

static void check_claims(Fixture *fixture, const Formula *formula, const Claims *claims, int64_t value) {
    if (claims->quotient)
        assert_int_equal(evaluate(fixture, claims->quotient) * evaluate(fixture, claims->divisor), value);
    for (int axis = 0; axis < AXES; axis++) {
        if (!claims->strides[axis] || fixture->axes[axis] == 0)
            continue;
        fixture->axes[axis]--;
        assert_int_equal(meaning(fixture, formula) + evaluate(fixture, claims->strides[axis]), value);
        fixture->axes[axis]++;
    }
}

static void check_points(Fixture *fixture, const Formula *formula, const Claims *claims, int axis) {
    if (axis < AXES) {
        for (fixture->axes[axis] = evaluate(fixture, fixture->extents.at[axis]) - 1; fixture->axes[axis] >= 0;
             fixture->axes[axis]--)
            check_points(fixture, formula, claims, axis + 1);
        return;
    }
    int64_t value = meaning(fixture, formula);
    assert_int_equal(evaluate(fixture, formula->expr), value);
    assert_true(formula->expr->dtype != DTYPE_INDEX ||
                (formula->expr->low <= value && value <= formula->expr->high));
    check_claims(fixture, formula, claims, value);
}

static void check_random_formulas(void *context) {
    Fixture *fixture = context;
    for (int i = 0; i < FORMULAS; i++) {
        fixture->extents = (Dims){0};
        for (int axis = 0; axis < AXES; axis++)
            dims_push(&fixture->extents, random_size(fixture));
        const Formula *formula = random_formula(fixture, 1 + draw(fixture, 3));
        if (i % 3 == 0)
            formula = combine(fixture, (Op)(OP_EQ + draw(fixture, 4)), formula,
                              i % 2 ? random_radix(fixture) : random_formula(fixture, 1));
        Claims claims = claims_about(fixture, formula->expr);
        for (int trial = 0; trial < 3; trial++) {
            for (int symbol = 0; symbol < SYMBOLS; symbol++)
                fixture->symbols[symbol] = fixture->smallest + draw(fixture, LARGEST - fixture->smallest + 1);
            check_points(fixture, formula, &claims, 0);
        }
    }
}

// A reshape and its inverse must cancel, or fusion would not see that two loops touch the same element.
static void check_reshapes_cancel(void *context) {
    Fixture *fixture = context;
    for (int i = 0; i < FORMULAS / 10; i++) {
        Dims sizes = {0};
        for (int rank = 2 + draw(fixture, 3); rank > 0; rank--)
            dims_push(&sizes, random_size(fixture));
        Dims axes = dims_axes(&sizes);
        Dims again = dims_unflatten(dims_flatten(&fixture->pool, &axes, &sizes), &sizes);
        assert_true(dims_equal(&again, &axes));
        Expr *position = expr_axis(0, dims_product(&fixture->pool, &sizes));
        Dims digits = dims_unflatten(position, &sizes);
        assert_ptr_equal(dims_flatten(&fixture->pool, &digits, &sizes), position);
    }
}

static void run(void (*check)(void *context), int smallest, int64_t maximum) {
    Fixture fixture = {.random = 1 + (uint64_t)smallest, .smallest = smallest};
    fixture.pool.arena = &fixture.arena;
    for (int i = 0; i < SYMBOLS; i++)
        PUSH(&fixture.arena, fixture.pool.symbols,
             (braze_symbol){.minimum = smallest, .maximum = maximum, .example = 3 + i});
    braze_status status;
    assert_int_equal(arena_try(&fixture.arena, &status, check, &fixture), BRAZE_OK);
    arena_free(&fixture.arena);
}

static void simplifying_keeps_the_value(void **state) {
    (void)state;
    run(check_random_formulas, 2, INT64_MAX);
    run(check_random_formulas, 1, LARGEST);
}

static void reshapes_cancel(void **state) {
    (void)state;
    run(check_reshapes_cancel, 2, INT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(simplifying_keeps_the_value),
                                       cmocka_unit_test(reshapes_cancel)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
