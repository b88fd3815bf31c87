// The window functions of signal processing.
#include "aten/call.h"
#include "aten/special.h"

#include <math.h>

// From -1 at the first sample to 1 at the last, or one past it if the window is periodic. A lone sample is at
// 0.
static Expr *place(const Call *call) {
    call_require(call, call->sizes.rank == 1, "it should give a vector");
    Expr *length = call->sizes.at[0];
    Expr *span = expr_cast(call_flag(call, "periodic", true) ? length : plus(length, -1), DTYPE_F64);
    Expr *x = plus(divide(expr_cast(times(call->index.at[0], 2), DTYPE_F64), span), -1);
    return expr_select(equal(length, like(length, 1)), like(x, 0), x);
}

static Expr *cosine(const Call *call, int harmonic) {
    return expr_unary(OP_COS, times(place(call), harmonic * M_PI));
}

static Expr *hann(Call *call) {
    return plus(times(cosine(call, 1), 0.5), 0.5);
}

static Expr *hamming(Call *call) {
    Expr *value = add(call_number(call, "alpha", DTYPE_F64, 0.54),
                      multiply(call_number(call, "beta", DTYPE_F64, 0.46), cosine(call, 1)));
    return expr_select(equal(call->sizes.at[0], expr_index(call->pool, 1)), like(value, 1), value);
}

static Expr *blackman(Call *call) {
    return plus(add(times(cosine(call, 1), 0.5), times(cosine(call, 2), 0.08)), 0.42);
}

static Expr *bartlett(Call *call) {
    return plus(negate(magnitude(place(call))), 1);
}

static Expr *kaiser(Call *call) {
    Expr *beta = call_number(call, "beta", DTYPE_F64, 12);
    Expr *height = expr_unary(OP_SQRT, magnitude(plus(square(place(call)), -1)));
    return divide(special_bessel_i(OP_I0E, multiply(beta, height)), special_bessel_i(OP_I0E, beta));
}

const Lowering window_lowerings[] = {
    {"hann_window.default,periodic", .element = hann},
    {"hamming_window.default,periodic,periodic_alpha,periodic_alpha_beta", .element = hamming},
    {"blackman_window.default,periodic", .element = blackman},
    {"bartlett_window.default,periodic", .element = bartlett},
    {"kaiser_window.default,periodic,beta", .element = kaiser},
    {0},
};
