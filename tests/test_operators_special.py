"""Special functions: their accuracy against mpmath, and their edge cases against eager."""

import mpmath
import pytest
import torch
from torch import special as S

from operators import SPECIAL, special_pairs
from support import check, compile_whole


def scaled(function, order, sign):
    return lambda x: function(order, x) * mpmath.exp(sign * abs(x))


POSITIVE = [1e-300, 1e-9, 0.03, 0.6, 1.999, 2.0, 2.2, 6.9, 7.1, 11.5, 24.9, 25.1, 90.5, 1e4 + 0.25]
BOTH_SIGNS = POSITIVE + [-x for x in POSITIVE if x != 2]
FRACTIONS = [1e-300, 1e-20, 1e-3, 0.24, 0.26, 0.499, 0.51, 0.9, 1 - 1e-12]
SHAPES = [(a, a * ratio) for a in (0.01, 1.0, 7.5, 300.0, 2e5) for ratio in (0.9, 0.9999, 1.005, 1.1)]
DEGREES = [(x, n) for x in (-1.25, -1.0, 0.3, 0.999, 4.0) for n in (0, 1, 2, 9, 40)]

# Each has its function, the exact one, and the points to try.
ACCURATE = {
    "digamma": (S.digamma, mpmath.digamma, BOTH_SIGNS),
    "polygamma": (
        lambda x: S.polygamma(3, x),
        lambda x: mpmath.zeta(4, x) * 6,
        [*POSITIVE[1:], -0.3, -40.25],
    ),
    "zeta": (S.zeta, mpmath.zeta, [(s, q) for s in (1.001, 2.5, 30.0, 150.0) for q in (0.1, 1.0, 40.0)]),
    "gammainc": (S.gammainc, lambda a, x: 1 - mpmath.gammainc(a, x, regularized=True), SHAPES[:-4]),
    "gammaincc": (
        S.gammaincc,
        lambda a, x: mpmath.gammainc(a, x, regularized=True),
        SHAPES[:-4] + SHAPES[-3:-1],
    ),
    "erfinv": (S.erfinv, mpmath.erfinv, FRACTIONS),
    "ndtri": (lambda p: S.erfc(-S.ndtri(p) / 2**0.5) / 2, lambda p: p, FRACTIONS),
    "erfcx": (S.erfcx, lambda x: mpmath.erfc(x) * mpmath.exp(x * x), [*POSITIVE, -0.5, -20.0]),
    "log_ndtr": (S.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), [-1e4, -30.0, -1.0, 0.0, 6.0]),
    "i0e": (S.i0e, scaled(mpmath.besseli, 0, -1), BOTH_SIGNS),
    "i1e": (S.i1e, scaled(mpmath.besseli, 1, -1), BOTH_SIGNS),
    "k0e": (S.scaled_modified_bessel_k0, scaled(mpmath.besselk, 0, 1), POSITIVE),
    "k1e": (S.scaled_modified_bessel_k1, scaled(mpmath.besselk, 1, 1), POSITIVE),
    "airy_ai": (S.airy_ai, mpmath.airyai, [x for x in BOTH_SIGNS if abs(x) < 100]),
    "chebyshev_t": (S.chebyshev_polynomial_t, lambda x, n: mpmath.chebyt(n, x), DEGREES),
    "chebyshev_u": (S.chebyshev_polynomial_u, lambda x, n: mpmath.chebyu(n, x), DEGREES),
    "hermite": (S.hermite_polynomial_h, lambda x, n: mpmath.hermite(n, x), DEGREES),
    "legendre": (S.legendre_polynomial_p, lambda x, n: mpmath.legendre(n, x), DEGREES),
}


def test_float64_results_have_nine_digits():
    points = {
        name: torch.tensor(x, dtype=torch.float64).view(len(x), -1) for name, (*_, x) in ACCURATE.items()
    }

    def apply_all(points):
        return {name: function(*points[name].unbind(1)) for name, (function, *_) in ACCURATE.items()}

    results = compile_whole(apply_all)(points)
    for name, (_, exact, _) in ACCURATE.items():
        with mpmath.workdps(30):
            expected = [float(exact(*map(mpmath.mpf, point))) for point in points[name].tolist()]
        assert results[name].tolist() == pytest.approx(expected, rel=1e-9, abs=0), name


def test_float32_vector_code_has_six_digits():
    near_one = 1 - torch.logspace(-7.2, 0, 2000)
    y, x = torch.cat([near_one, -near_one, torch.logspace(-30, -1, 100)]), torch.linspace(-20.001, 50, 4001)
    inverse, digamma = compile_whole(lambda y, x: (y.erfinv(), x.digamma()))(y, x)
    torch.testing.assert_close(inverse.double(), y.double().erfinv(), rtol=1e-6, atol=0)
    torch.testing.assert_close(digamma.double(), x.double().digamma(), rtol=1e-6, atol=1e-6)


UNARY = (
    *(S.digamma, S.erfinv, S.erfcx, S.ndtri, S.log_ndtr, S.logit, S.entr, S.sinc, S.i0, S.i1, S.i0e, S.i1e),
    *(S.bessel_y0, S.modified_bessel_k0, S.modified_bessel_k1, S.airy_ai, S.spherical_bessel_j0),
    torch.frexp,
)


def test_zeros_poles_infinities_and_nans(reference):
    def functions(x, column):
        finite = x[:-3]
        return (
            [function(x) for function in UNARY],
            [S.polygamma(n, finite) for n in (0, 2)],
            [function(column, x) for function in (S.gammainc, S.gammaincc, S.xlog1py, torch.heaviside)],
            [S.zeta(column[:-3], finite), S.laguerre_polynomial_l(column[:-3], finite)],
        )

    column, x = special_pairs()
    check(functions, x, column, reference=reference)


def test_bits_of_floats_and_integers(reference):
    def functions(narrow, tiny, integers):
        steps = torch.nextafter(narrow[:, None], narrow).nan_to_num(1).view(torch.int16)
        pairs = [(x[:, None], x) for x in (integers, integers.to(torch.int8), integers.to(torch.uint8))]
        return steps, torch.frexp(tiny), [(torch.gcd(*pair), torch.lcm(*pair)) for pair in pairs]

    tiny = torch.tensor([5e-324, -1e-310, 2.3e-308, 1e308], dtype=torch.float64)
    integers = torch.tensor([0, 1, -1, 12, -18, 127, 100, 3 << 40, 7540113804746346429, 4660046610375530309])
    check(functions, torch.tensor(SPECIAL).bfloat16(), tiny, integers, reference=reference)
