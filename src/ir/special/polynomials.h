// Orthogonal polynomials at x. The degree n is a whole number, and gives 0 if it is negative or no int64.
#ifndef BRAZE_IR_SPECIAL_POLYNOMIALS_H
#define BRAZE_IR_SPECIAL_POLYNOMIALS_H

#include "ir/special/common.h"

SPECIAL int is_degree(double n) {
    return n >= 0 && n < 9223372036854775808.0;
}

// With w^2 = x^2 - 1, (x + w)^n is T(n) + w U(n - 1), and that power is taken by squaring.
SPECIAL double chebyshev(double x, double n, int second_kind) {
    if (!is_degree(n))
        return 0;
    if (n < 2)
        return n == 0 ? 1 : second_kind ? 2 * x : x;
    double t = 1, u = 0, base_t = x, base_u = 1, w_squared = (x - 1) * (x + 1);
    for (uint64_t rest = (uint64_t)n + second_kind; rest; rest /= 2) {
        if (rest % 2) {
            double product = t * base_t + u * base_u * w_squared;
            u = t * base_u + u * base_t;
            t = product;
        }
        double squared = base_t * base_t + base_u * base_u * w_squared;
        base_u *= 2 * base_t;
        base_t = squared;
    }
    return second_kind ? u : t;
}

SPECIAL double special_chebyshev_t(double x, double n) {
    return chebyshev(x, n, 0);
}

SPECIAL double special_chebyshev_u(double x, double n) {
    return chebyshev(x, n, 1);
}

// A three-term recurrence: `next` gives the polynomial of degree k + 1 from `last` and `before`.
#define RECURRENCE(name, next)                                     \
    SPECIAL double special_##name(double x, double n) {            \
        double before = 0, last = is_degree(n);                    \
        for (int64_t i = 0; is_degree(n) && i < (int64_t)n; i++) { \
            double k = (double)i, following = next;                \
            before = last;                                         \
            last = following;                                      \
            if (last != last)                                      \
                break;                                             \
        }                                                          \
        return last;                                               \
    }
// clang-format off
RECURRENCE(hermite_h, 2 * (x * last - k * before))
RECURRENCE(hermite_he, x * last - k * before)
RECURRENCE(laguerre, ((2 * k + 1 - x) * last - k * before) / (k + 1))
RECURRENCE(legendre, ((2 * k + 1) * x * last - k * before) / (k + 1))
// clang-format on

#endif
