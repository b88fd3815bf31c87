// Bessel functions, and Airy's, which is one of order 1/3.
#ifndef BRAZE_IR_SPECIAL_BESSEL_H
#define BRAZE_IR_SPECIAL_BESSEL_H

#include "ir/special/common.h"

// Eager has no value at infinity.
// clang-format off
SPECIAL double special_j0(double x) { return fabs(x) < INFINITY ? j0(x) : NAN; }
SPECIAL double special_j1(double x) { return fabs(x) < INFINITY ? j1(x) : NAN; }
SPECIAL double special_y0(double x) { return fabs(x) < INFINITY ? y0(x) : NAN; }
SPECIAL double special_y1(double x) { return fabs(x) < INFINITY ? y1(x) : NAN; }
// clang-format on

// What term k - 1 of Hankel's expansion is multiplied by to give term k.
SPECIAL double hankel_ratio(double order, int k, double x) {
    return (4 * order * order - (2 * k - 1) * (2 * k - 1)) / (8 * k * x);
}

// e^-x I(x), for x >= 0 and an order of 0 or 1.
SPECIAL double scaled_bessel_i(int order, double x) {
    double sum = 1, term = 1;
    for (int k = 1; fabs(term) > sum * SPECIAL_TINY; k++) {
        term *= x < 25 ? x * x / (4 * k * (k + order)) : -hankel_ratio(order, k, x);
        sum += term;
    }
    return x < 25 ? exp(-x) * (order ? x / 2 : 1) * sum : sum / sqrt(2 * SPECIAL_PI * x);
}

SPECIAL double special_i0e(double x) {
    return scaled_bessel_i(0, fabs(x));
}

SPECIAL double special_i1e(double x) {
    return copysign(scaled_bessel_i(1, fabs(x)), x);
}

// e^x K(x) for x >= 2. With u^2 = x (cosh t - 1), the integral of e^(x - x cosh t) cosh(order t) becomes a
// Gaussian one, on which the trapezoidal rule converges geometrically.
SPECIAL double scaled_bessel_k_of_large(double order, double x) {
    const double step = 0.3, decay = exp(-step * step);
    double sum = 0, weight = 1, shrink = decay;
    for (int i = 0; i < 21; i++) {
        double u = i * step, stretch = 1 + u * u / x;
        double factor = order == 0 ? 1 : order == 1 ? stretch : cosh(order * acosh(stretch));
        sum += (i ? 2 : 1) * weight * factor / sqrt(2 * x + u * u);
        weight *= shrink;
        shrink *= decay * decay;
    }
    return sum * step;
}

// e^x K(x), for an order of 0 or 1.
SPECIAL double scaled_bessel_k(int order, double x) {
    if (!(x > 0))
        return x == 0 ? INFINITY : NAN;
    if (x >= 2)
        return scaled_bessel_k_of_large(order, x);
    // The mean of the digamma function at k + 1 and k + order + 1, less log(x / 2).
    double shift = order * 0.5 - 0.5772156649015329 - log(x / 2), term = 1, sum = shift;
    for (int k = 1; k < 14; k++) {
        term *= x * x / (4 * k * (k + order));
        shift += 0.5 / k + 0.5 / (k + order);
        sum += term * shift;
    }
    return exp(x) * (order ? 1 / x - sum * x / 2 : sum);
}

SPECIAL double special_k0e(double x) {
    return scaled_bessel_k(0, x);
}

SPECIAL double special_k1e(double x) {
    return scaled_bessel_k(1, x);
}

// The series and the expansion meet at -7, where each has eleven digits.
SPECIAL double special_airy_ai(double x) {
    double z = 2 * fabs(x) * sqrt(fabs(x)) / 3;
    if (!(fabs(x) < INFINITY))
        return NAN;
    if (x > 2.1)
        return sqrt(x / 3) / SPECIAL_PI * exp(-z) * scaled_bessel_k_of_large(1.0 / 3, z);
    if (x < -7) {
        double even = 1, odd = 0, term = 1;
        for (int k = 1; k < 24; k += 2) {
            term *= hankel_ratio(1.0 / 3, k, z);
            odd += term;
            term *= -hankel_ratio(1.0 / 3, k + 1, z);
            even += term;
        }
        z -= SPECIAL_PI / 4;
        return (even * cos(z) - odd * sin(z)) / (SPECIAL_ROOT_PI * sqrt(sqrt(-x)));
    }
    // Ai(0), and x Ai'(0).
    double first = 0.3550280538878172, second = -0.2588194037928068 * x, sum = first + second;
    for (int k = 3; fabs(first) + fabs(second) > SPECIAL_TINY; k += 3) {
        first *= x * x * x / (k * (k - 1));
        second *= x * x * x / (k * (k + 1));
        sum += first + second;
    }
    return sum;
}

#endif
