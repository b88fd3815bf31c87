#ifndef BRAZE_RUNTIME_CPU_VARIANT_EXPONENTIAL_H
#define BRAZE_RUNTIME_CPU_VARIANT_EXPONENTIAL_H

#include "runtime/cpu/variant/simd.h"

// e^x for x <= 0 or NaN, within 2 ulp. Results near or below the smallest normal number are zero.
INLINE Vector exponential(Vector x) {
    static const real inverse_factorials[] = {1.0,
                                              1.0,
                                              1.0 / 2,
                                              1.0 / 6,
                                              1.0 / 24,
                                              1.0 / 120,
                                              1.0 / 720,
                                              1.0 / 5040,
                                              1.0 / 40320,
                                              1.0 / 362880,
                                              1.0 / 3628800,
                                              1.0 / 39916800,
                                              1.0 / 479001600,
                                              1.0 / 6227020800};
    enum { DEGREE = BY_TYPE(7, 13), MANTISSA_BITS = BY_TYPE(23, 52) };
    // Adding this rounds to an integer n, and leaves the biased exponent of 2^n in the low bits.
    const Vector rounder = splat(BY_TYPE(0x1.8p23F + 127, 0x1.8p52 + 1023));
    // The high part of ln 2 is short enough for its product with n to be exact.
    const real ln2_high = BY_TYPE(0x1.62e4p-1F, 0x1.62e42feep-1);
    const real ln2_low = BY_TYPE(0x1.7f7d1cp-20F, 0x1.a39ef35793c76p-33);

    Vector shifted = multiply_add(x, splat((real)1.4426950408889634), rounder);
    Vector n = shifted - rounder;
    Vector rest = multiply_add(n, splat(-ln2_low), multiply_add(n, splat(-ln2_high), x));
    Vector series = splat(inverse_factorials[DEGREE]);
    FOR_UNROLLED (int power = DEGREE - 1; power >= 0; power--)
        series = multiply_add(series, rest, splat(inverse_factorials[power]));
    Vector result = series * (Vector)((Bits)shifted << MANTISSA_BITS);
    return (Vector)((Bits)result & ~(Bits)(x < splat(BY_TYPE(-87, -708))));
}

#endif
