// Relatives of the error function.
#ifndef BRAZE_IR_SPECIAL_ERROR_H
#define BRAZE_IR_SPECIAL_ERROR_H

#include "ir/special/common.h"

// e^(x^2) erfc(x).
SPECIAL double special_erfcx(double x) {
    if (x < -27)
        return INFINITY;
    if (!(x > 25))
        return exp(x * x) * (1 + fma(x, x, -x * x)) * erfc(x);
    double sum = 1;
    for (int i = 8; i > 0; i--)
        sum = 1 - sum * (i - 0.5) / (x * x);
    return sum / (SPECIAL_ROOT_PI * x);
}

// The x >= 0 whose erf is `lower` and whose erfc is `upper`. Only the smaller of the two need be exact.
// Winitzki's estimate has three digits, and each of Halley's steps triples them.
SPECIAL double invert_error_function(double lower, double upper) {
    if (!(upper > 0))
        return upper == 0 ? INFINITY : NAN;
    int is_central = lower < upper;
    double spread = is_central ? -log1p(-lower * lower) : -log(upper * (1 + lower));
    double middle = 2 / (SPECIAL_PI * 0.147) - spread / 2;
    double x = sqrt(sqrt(middle * middle + spread / 0.147) - middle);
    for (int i = 0; i < 3; i++) {
        // Far out erfc is nearly an exponential, so there it is the logarithm that is matched.
        double scaled = is_central ? exp(x * x) : special_erfcx(x);
        double miss = is_central ? erf(x) - lower : log(upper) - log(scaled) + x * x;
        double step = miss * scaled * SPECIAL_ROOT_PI / 2;
        x -= step / (1 + step * (is_central ? x : x - 1 / (SPECIAL_ROOT_PI * scaled)));
    }
    return x;
}

SPECIAL double special_erfinv(double y) {
    return copysign(invert_error_function(fabs(y), 1 - fabs(y)), y);
}

// The quantile of the standard normal distribution.
SPECIAL double special_ndtri(double p) {
    double x = invert_error_function(fabs(2 * p - 1), 2 * (p < 0.5 ? p : 1 - p));
    return copysign(x * 1.4142135623730951, p - 0.5);
}

#endif
