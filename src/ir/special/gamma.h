// Relatives of the gamma function.
#ifndef BRAZE_IR_SPECIAL_GAMMA_H
#define BRAZE_IR_SPECIAL_GAMMA_H

#include "ir/special/common.h"

// The Euler-Maclaurin correction to a sum of k^-s from `from` on, over s from^(-s-1). It needs `from` to be
// at least 12, and large beside s wherever it matters.
SPECIAL double bernoulli_tail(double s, double from) {
    const double bernoulli[] = {1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                                5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
    double sum = 0, factor = 0.5;
    for (int i = 0; i < 8; i++) {
        sum += bernoulli[i] * factor;
        factor *= (s + 2 * i + 1) * (s + 2 * i + 2) / ((2 * i + 3) * (2 * i + 4) * from * from);
    }
    return sum;
}

SPECIAL double special_digamma(double x) {
    if (x == 0)
        return copysign(INFINITY, -x);
    double sum = 0;
    if (x < 0) {
        if (x == floor(x))
            return NAN;
        sum = -SPECIAL_PI / tan(SPECIAL_PI * (x - rint(x)));
        x = 1 - x;
    }
    while (x < 12) {
        sum -= 1 / x;
        x++;
    }
    return sum + log(x) - (0.5 + bernoulli_tail(1, x) / x) / x;
}

// For s > 1 and q > 0. By the time that q has passed s, a large s has made the terms vanish.
SPECIAL double zeta_of_positive(double s, double q) {
    double sum = 0, term = pow(q, -s);
    for (int i = 0; i < 128 && q < 12 + s; i++) {
        sum += term;
        term = pow(++q, -s);
        if (!(term > sum * SPECIAL_TINY))
            return sum;
    }
    return term == 0 ? sum : sum + term * (q / (s - 1) + 0.5 + s / q * bernoulli_tail(s, q));
}

// Hurwitz's: the sum of (q + k)^-s.
SPECIAL double special_zeta(double s, double q) {
    if (s <= 1)
        return s == 1 ? INFINITY : NAN;
    if (!(q <= 0))
        return zeta_of_positive(s, q);
    if (q == floor(q))
        return INFINITY;
    if (s != floor(s))
        return NAN;
    // The terms with a negative base are the difference of two more such sums.
    double negative = zeta_of_positive(s, ceil(q) - q) - zeta_of_positive(s, 1 - q);
    return zeta_of_positive(s, q - floor(q)) + (fmod(s, 2) == 0 ? negative : -negative);
}

// The first term of Temme's expansion, which is uniform in x.
SPECIAL double incomplete_gamma_of_large(double a, double x, int upper) {
    double m = (x - a) / a, eta = copysign(sqrt(2 * (m - log1p(m))), m);
    double c = fabs(m) < 1e-3 ? eta / 12 - 1.0 / 3 : 1 / m - 1 / eta;
    double rest = c * exp(-a * eta * eta / 2) / sqrt(2 * SPECIAL_PI * a), t = eta * sqrt(a / 2);
    return upper ? erfc(t) / 2 + rest : erfc(-t) / 2 - rest;
}

// Legendre's continued fraction for the upper function, by Lentz's method. For x >= a + 1.
SPECIAL double incomplete_gamma_fraction(double a, double x) {
    double b = x + 1 - a, numerators = INFINITY, denominators = 1 / b, result = denominators;
    for (int i = 1; i < 4096; i++) {
        b += 2;
        numerators = b + i * (a - i) / numerators;
        denominators = 1 / (b + i * (a - i) * denominators);
        result *= numerators * denominators;
        if (fabs(numerators * denominators - 1) < 3e-16)
            break;
    }
    return result;
}

// The regularized incomplete gamma function, from 0 to x or from x on.
SPECIAL double incomplete_gamma(double a, double x, int upper) {
    if (a < 0 || x < 0 || (a == 0 && !(x > 0)) || (a == INFINITY && x == INFINITY))
        return NAN;
    if (a == 0 || x == INFINITY)
        return !upper;
    if (x == 0 || a == INFINITY)
        return upper;
    if (a != a || x != x)
        return NAN;
    if (a > 1e5)
        return incomplete_gamma_of_large(a, x, upper);
    double scale = exp(a * log(x) - x - special_lgamma(a + 1));
    if (x >= a + 1) {
        double beyond = scale * a * incomplete_gamma_fraction(a, x);
        return upper ? beyond : 1 - beyond;
    }
    double sum = 1, term = 1;
    for (int i = 1; term > sum * SPECIAL_TINY; i++) {
        term *= x / (a + i);
        sum += term;
    }
    return upper ? 1 - scale * sum : scale * sum;
}

SPECIAL double special_igamma(double a, double x) {
    return incomplete_gamma(a, x, 0);
}

SPECIAL double special_igammac(double a, double x) {
    return incomplete_gamma(a, x, 1);
}

#endif
