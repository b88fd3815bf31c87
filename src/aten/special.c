// Special functions. Those with a series or an iteration are operations of ir/special/, which work in
// float64.
#include "aten/special.h"

#include "aten/call.h"
#include "aten/shapes.h"

#include <math.h>

static Expr *input(const Call *call) {
    return call_operand(call, "self");
}

static Expr *wide(const Call *call, const char *name) {
    return expr_cast(call_operand(call, name), DTYPE_F64);
}

// PyTorch names a lone argument either way.
static Expr *wide_input(const Call *call) {
    return wide(call, call_has(call, "x") ? "x" : "self");
}

static Expr *apply(Call *call) {
    return expr_unary((Op)call->variant, wide_input(call));
}

static Expr *apply_to_two(Call *call) {
    return expr_binary((Op)call->variant, wide(call, "self"), wide(call, "other"));
}

// The highest power's coefficient comes first.
static Expr *horner(Expr *x, const double *coefficients, int count) {
    Expr *sum = like(x, coefficients[0]);
    for (int i = 1; i < count; i++)
        sum = expr_fma(sum, x, like(x, coefficients[i]));
    return sum;
}

// ---- the gamma family ----

// The gradient of lgamma is common enough for float32 to have vector code: six steps up, then the expansion.
static Expr *digamma(Call *call) {
    enum { STEPS = 6 };
    static const double expansion[] = {1.0 / 252, -1.0 / 120, 1.0 / 12, 0};
    Expr *x = input(call);
    if (x->dtype == DTYPE_F64)
        return expr_unary(OP_DIGAMMA, x);
    Expr *start = expr_select(is_negative(x), subtract(like(x, 1), x), x), *end = plus(start, STEPS);
    Expr *inverse = reciprocal(end);
    Expr *sum = add(times(inverse, 0.5), horner(square(inverse), expansion, COUNT_OF(expansion)));
    for (int i = STEPS - 1; i >= 0; i--)
        sum = add(sum, reciprocal(i ? plus(start, i) : start));
    Expr *value = subtract(expr_unary(OP_LOG, end), sum);
    Expr *angle = times(subtract(x, expr_unary(OP_ROUND, x)), M_PI);
    Expr *cotangent = divide(expr_unary(OP_COS, angle), expr_unary(OP_SIN, angle));
    Expr *reflected = expr_select(is_zero(angle), like(x, NAN), subtract(value, times(cotangent, M_PI)));
    return expr_select(is_negative(x), reflected, value);
}

// The angle is rounded as eager rounds it, which decides the result near a pole.
static Expr *trigamma(const Call *call) {
    Expr *x = wide(call, "self"), *reflects = less(x, like(x, 0.5));
    Expr *sum = expr_binary(OP_ZETA, like(x, 2), expr_select(reflects, subtract(like(x, 1), x), x));
    Expr *sine = expr_cast(expr_unary(OP_SIN, times(input(call), M_PI)), DTYPE_F64);
    return expr_select(reflects, subtract(square(divide(like(x, M_PI), sine)), sum), sum);
}

static Expr *polygamma(Call *call) {
    int64_t n = call_integer(call, "n", 0);
    call_require(call, n >= 0, "its order is negative");
    Expr *x = wide(call, "self");
    if (n < 2)
        return n ? trigamma(call) : digamma(call);
    return times(expr_binary(OP_ZETA, like(x, (double)n + 1), x), (n % 2 ? 1 : -1) * tgamma((double)n + 1));
}

static Expr *multivariate_log_gamma(Call *call) {
    int64_t p = call_integer(call, "p", 1);
    call_require(call, p > 0, "its dimension is not positive");
    Dims domain = call->sizes;
    dims_push(&domain, expr_index(call->pool, p));
    Expr *step = expr_cast(dims_axes(&domain).at[call->sizes.rank], call->math);
    Expr *term = expr_unary(OP_LGAMMA, subtract(input(call), times(step, 0.5)));
    Node *sum = graph_reduce(call->graph, OP_ADD, &domain, call->sizes.rank, term);
    return plus(node_element(sum), (double)p * (double)(p - 1) / 4 * log(M_PI));
}

// ---- probability ----

// In float32, erfinv(y) / y is a polynomial in w = -log(1 - y^2) up to 4, and in its root from there to 16.
// Both are least-squares fits at Chebyshev's points.
static Expr *inverse_erf(Call *call) {
    static const double center[] = {6.9001744e-08,  2.16154298e-07, -4.88945558e-06,
                                    7.8682766e-06,  0.000215989664, -0.00169245718,
                                    -0.00196819121, 0.249768159,    1.37721522};
    static const double tail[] = {0.000124645923, -0.000321543927, -6.23034761e-05, 0.00149682657,
                                  -0.00359849407, 0.00568390545,   -0.00763636513,  0.00944544453,
                                  1.00167488,     2.8329768};
    Expr *y = input(call), *one = like(y, 1);
    if (y->dtype == DTYPE_F64)
        return expr_unary(OP_ERFINV, y);
    Expr *w = negate(expr_unary(OP_LOG, multiply(subtract(one, y), add(one, y))));
    Expr *ratio = expr_select(less(w, like(w, 4)), horner(plus(w, -2), center, COUNT_OF(center)),
                              horner(plus(expr_unary(OP_SQRT, w), -3), tail, COUNT_OF(tail)));
    return multiply(y, expr_select(equal(magnitude(y), one), like(y, INFINITY), ratio));
}

static Expr *normal_cdf(Call *call) {
    return times(expr_unary(OP_ERFC, times(input(call), -M_SQRT1_2)), 0.5);
}

static Expr *log_normal_cdf(Call *call) {
    Expr *t = times(wide(call, "self"), M_SQRT1_2);
    Expr *tail = subtract(expr_unary(OP_LOG, times(expr_unary(OP_ERFCX, negate(t)), 0.5)), square(t));
    return expr_select(is_negative(t), tail, expr_unary(OP_LOG1P, times(expr_unary(OP_ERFC, t), -0.5)));
}

static Expr *logit(Call *call) {
    Expr *x = input(call), *one = like(x, 1);
    if (call_has(call, "eps")) {
        Expr *low = widen(call_number(call, "eps", call->dtype, 0));
        Expr *high = round_to(subtract(one, low), call->dtype);
        Expr *clamped = expr_select(less(x, low), low, expr_select(less(high, x), high, x));
        x = expr_select(is_negative(low), x, clamped);
    }
    return expr_unary(OP_LOG, divide(x, subtract(one, x)));
}

static Expr *entropy(Call *call) {
    Expr *x = input(call), *term = negate(multiply(x, expr_unary(OP_LOG, x)));
    return expr_select(is_negative(x), like(x, -INFINITY), expr_select(is_zero(x), like(x, 0), term));
}

// ---- Bessel functions ----

Expr *special_bessel_i(Op scaled, Expr *x) {
    return multiply(expr_unary(scaled, x), expr_unary(OP_EXP, magnitude(x)));
}

static Expr *bessel_i(Call *call) {
    return special_bessel_i((Op)call->variant, wide_input(call));
}

static Expr *bessel_k(Call *call) {
    return multiply(apply(call), expr_unary(OP_EXP, negate(wide_input(call))));
}

static Expr *sinc(Call *call) {
    return sine_over(times(input(call), M_PI));
}

static Expr *spherical_bessel(Call *call) {
    Expr *x = call_operand(call, "x");
    return expr_select(equal(magnitude(x), like(x, INFINITY)), like(x, 0), sine_over(x));
}

// ---- polynomials ----

static Expr *degree(const Call *call) {
    return expr_unary(OP_TRUNC, wide(call, "n"));
}

static Expr *polynomial(Call *call) {
    return expr_binary((Op)call->variant, wide_input(call), degree(call));
}

enum { FIRST_KIND, SECOND_KIND, THIRD_KIND, FOURTH_KIND };

static Expr *chebyshev_at(const Call *call, Expr *x) {
    Expr *n = degree(call);
    Expr *value = expr_binary(call->variant == FIRST_KIND ? OP_CHEBYSHEV_T : OP_CHEBYSHEV_U, x, n);
    if (call->variant < THIRD_KIND)
        return value;
    return expr_binary(call->variant == THIRD_KIND ? OP_SUB : OP_ADD, value,
                       expr_binary(OP_CHEBYSHEV_U, x, plus(n, -1)));
}

static Expr *chebyshev(Call *call) {
    return chebyshev_at(call, wide_input(call));
}

static Expr *shifted_chebyshev(Call *call) {
    return chebyshev_at(call, plus(times(wide_input(call), 2), -1));
}

#define POLYNOMIAL(name) "special_" name ".default,n_scalar,x_scalar"

const Lowering special_lowerings[] = {
    {"digamma", .element = digamma},
    {"special_digamma", .element = digamma},
    {"special_psi", .element = digamma},
    {"polygamma", .element = polygamma},
    {"special_polygamma", .element = polygamma},
    {"mvlgamma", .element = multivariate_log_gamma},
    {"special_multigammaln", .element = multivariate_log_gamma},
    {"special_zeta.default,self_scalar,other_scalar", .element = apply_to_two, .variant = OP_ZETA},
    {"igamma", .element = apply_to_two, .variant = OP_IGAMMA},
    {"special_gammainc", .element = apply_to_two, .variant = OP_IGAMMA},
    {"igammac", .element = apply_to_two, .variant = OP_IGAMMAC},
    {"special_gammaincc", .element = apply_to_two, .variant = OP_IGAMMAC},
    {"erfinv", .element = inverse_erf},
    {"special_erfinv", .element = inverse_erf},
    {"special_erfcx", .element = apply, .variant = OP_ERFCX},
    {"special_ndtri", .element = apply, .variant = OP_NDTRI},
    {"special_ndtr", .element = normal_cdf},
    {"special_log_ndtr", .element = log_normal_cdf},
    {"logit", .element = logit},
    {"special_logit", .element = logit},
    {"special_entr", .element = entropy},
    {"special_bessel_j0", .element = apply, .variant = OP_J0},
    {"special_bessel_j1", .element = apply, .variant = OP_J1},
    {"special_bessel_y0", .element = apply, .variant = OP_Y0},
    {"special_bessel_y1", .element = apply, .variant = OP_Y1},
    {"i0", .element = bessel_i, .variant = OP_I0E},
    {"special_i0", .element = bessel_i, .variant = OP_I0E},
    {"special_i1", .element = bessel_i, .variant = OP_I1E},
    {"special_modified_bessel_i0", .element = bessel_i, .variant = OP_I0E},
    {"special_modified_bessel_i1", .element = bessel_i, .variant = OP_I1E},
    {"special_i0e", .element = apply, .variant = OP_I0E},
    {"special_i1e", .element = apply, .variant = OP_I1E},
    {"special_modified_bessel_k0", .element = bessel_k, .variant = OP_K0E},
    {"special_modified_bessel_k1", .element = bessel_k, .variant = OP_K1E},
    {"special_scaled_modified_bessel_k0", .element = apply, .variant = OP_K0E},
    {"special_scaled_modified_bessel_k1", .element = apply, .variant = OP_K1E},
    {"special_airy_ai", .element = apply, .variant = OP_AIRY_AI},
    {"special_spherical_bessel_j0", .element = spherical_bessel},
    {"sinc", .element = sinc},
    {"special_sinc", .element = sinc},
    {POLYNOMIAL("chebyshev_polynomial_t"), .element = chebyshev, .variant = FIRST_KIND},
    {POLYNOMIAL("chebyshev_polynomial_u"), .element = chebyshev, .variant = SECOND_KIND},
    {POLYNOMIAL("chebyshev_polynomial_v"), .element = chebyshev, .variant = THIRD_KIND},
    {POLYNOMIAL("chebyshev_polynomial_w"), .element = chebyshev, .variant = FOURTH_KIND},
    {POLYNOMIAL("shifted_chebyshev_polynomial_t"), .element = shifted_chebyshev, .variant = FIRST_KIND},
    {POLYNOMIAL("shifted_chebyshev_polynomial_u"), .element = shifted_chebyshev, .variant = SECOND_KIND},
    {POLYNOMIAL("shifted_chebyshev_polynomial_v"), .element = shifted_chebyshev, .variant = THIRD_KIND},
    {POLYNOMIAL("shifted_chebyshev_polynomial_w"), .element = shifted_chebyshev, .variant = FOURTH_KIND},
    {POLYNOMIAL("hermite_polynomial_h"), .element = polynomial, .variant = OP_HERMITE_H},
    {POLYNOMIAL("hermite_polynomial_he"), .element = polynomial, .variant = OP_HERMITE_HE},
    {POLYNOMIAL("laguerre_polynomial_l"), .element = polynomial, .variant = OP_LAGUERRE},
    {POLYNOMIAL("legendre_polynomial_p"), .element = polynomial, .variant = OP_LEGENDRE},
    {0},
};
