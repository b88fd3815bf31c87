#include "aten/taps.h"

#include "aten/algebra.h"

static Expr *blend(Node *image, const Taps *taps, int dimension, Dims index, Expr *inside) {
    if (dimension == image->sizes.rank) {
        Expr *pixel = widen(node_load_if(image, &index, inside));
        return expr_select(inside, pixel, like(pixel, 0));
    }
    Expr *sum = NULL;
    for (int i = 0; i < taps->count; i++) {
        index.at[dimension] = taps->position[i];
        Expr *part = blend(image, taps + 1, dimension + 1, index,
                           taps->inside[i] ? both(inside, taps->inside[i]) : inside);
        sum = sum               ? expr_fma(part, taps->weight[i], sum)
              : taps->weight[i] ? multiply(part, taps->weight[i])
                                : part;
    }
    return sum;
}

Expr *taps_blend(Node *image, const Taps *taps, const Dims *index) {
    return blend(image, taps, 2, *index, expr_bool(image->graph->pool, true));
}

Expr *cubic_near(Expr *x, double a) {
    return plus(multiply(multiply(plus(times(x, a + 2), -(a + 3)), x), x), 1);
}

Expr *cubic_far(Expr *x, double a) {
    return plus(multiply(plus(multiply(plus(times(x, a), -5 * a), x), 8 * a), x), -4 * a);
}

static const double CUBIC_SLOPE = -0.75;

Taps taps_around(int count, Expr *fraction) {
    const double a = CUBIC_SLOPE;
    Expr *rest = subtract(like(fraction, 1), fraction);
    if (count == 2)
        return (Taps){2, .weight = {rest, fraction}};
    return (Taps){4, .weight = {cubic_far(plus(fraction, 1), a), cubic_near(fraction, a), cubic_near(rest, a),
                                cubic_far(plus(rest, 1), a)}};
}

static Expr *cubic_near_slope(Expr *x, double a) {
    return multiply(plus(times(x, 3 * (a + 2)), -2 * (a + 3)), x);
}

static Expr *cubic_far_slope(Expr *x, double a) {
    return plus(multiply(plus(times(x, 3 * a), -10 * a), x), 8 * a);
}

Taps taps_slopes(int count, Expr *fraction) {
    const double a = CUBIC_SLOPE;
    Expr *rest = subtract(like(fraction, 1), fraction);
    if (count == 2)
        return (Taps){2, .weight = {like(fraction, -1), like(fraction, 1)}};
    return (Taps){4,
                  .weight = {cubic_far_slope(plus(fraction, 1), a), cubic_near_slope(fraction, a),
                             negate(cubic_near_slope(rest, a)), negate(cubic_far_slope(plus(rest, 1), a))}};
}

Expr *taps_choose(Expr *const *values, int count, Expr *tap) {
    Expr *chosen = values[0];
    for (int i = 1; i < count; i++)
        chosen = expr_select(equal(tap, like(tap, i)), values[i], chosen);
    return chosen;
}
