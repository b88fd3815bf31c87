#ifndef BRAZE_IR_SPECIAL_COMMON_H
#define BRAZE_IR_SPECIAL_COMMON_H

#include "ir/special/host.h"

#define SPECIAL_PI 3.141592653589793
#define SPECIAL_ROOT_PI 1.772453850905516
// A series ends at a term that is this small beside its sum.
#define SPECIAL_TINY 1e-17

// Euclid's. The result is not negative, unless it is 2^63.
SPECIAL int64_t special_gcd(int64_t x, int64_t y) {
    uint64_t a = x < 0 ? -(uint64_t)x : (uint64_t)x, b = y < 0 ? -(uint64_t)y : (uint64_t)y;
    while (b) {
        uint64_t remainder = a % b;
        a = b;
        b = remainder;
    }
    return (int64_t)a;
}

SPECIAL double special_logaddexp(double a, double b) {
    return a == b ? a + 0.6931471805599453 : (a > b ? a : b) + log1p(exp(-fabs(a - b)));
}

#endif
