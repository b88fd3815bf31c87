// The errors of the prelude's own float32 functions, against libm's float64 ones.
#include "vector_harness.h"

// Compile with -DSTEP=1 to try every float32.
#ifndef STEP
#define STEP 4099
#endif

static const struct {
    Op op;
    double ulps;
} bounds[] = {
    {OP_EXP, 1.2}, {OP_EXPM1, 1.7}, {OP_TANH, 2.1}, {OP_ERF, 1.8},
    {OP_LOG, 1.0}, {OP_LOG1P, 1.6}, {OP_SIN, 1.6},  {OP_COS, 1.6},
};

// Where a function overflows, underflows, cancels or changes its method.
static const float landmarks[] = {0,         0x1p-126F,  0x1p-25F,   0.34657359F, 0.70710678F, 0.875F,
                                  1,         1.5707964F, 3.1415927F, 4,           10,          17.32868F,
                                  20,        87.336545F, 88.72284F,  89,          103.97208F,  104,
                                  252.8982F, 52516.434F, 0x1p20F,    INFINITY};

static double error_in_ulps(float actual, double exact) {
    if (isnan(exact) || isnan(actual))
        return isnan(exact) && isnan(actual) ? 0 : INFINITY;
    if (!signbit(exact) != !signbit(actual))
        return INFINITY;
    if (exact == 0 || isinf((float)exact) || isinf(actual))
        return actual == (float)exact ? 0 : INFINITY;
    return fabs(actual - exact) / ldexp(1, (ilogb(exact) < -126 ? -126 : ilogb(exact)) - 23);
}

// `count` bit patterns, `step` apart.
static void check_range(Harness *harness, int function, uint32_t bits, uint32_t step, int64_t count) {
    Op op = bounds[function].op;
    Probe *probe = find_probe(harness, op_info(op)->name);
    for (; count > 0; count -= harness->lanes) {
        Operands operands;
        float x[MAX_LANES] = {0}, y[MAX_LANES];
        for (int lane = 0; lane < harness->lanes; lane++, bits += step)
            memcpy(&x[lane], &bits, sizeof bits);
        memcpy(operands.in[0].bytes, x, sizeof x);
        probe(&operands, NULL, 0, 0);
        memcpy(y, operands.out.bytes, sizeof y);
        for (int lane = 0; lane < harness->lanes; lane++) {
            double error =
                error_in_ulps(y[lane], scalar_apply(op, DTYPE_F64, &(Scalar){.real = x[lane]}).real);
            if (error > bounds[function].ulps)
                fail_msg("%s(%a) is %a, off by %g ulps", op_info(op)->name, x[lane], y[lane], error);
        }
    }
}

static void test_target(Harness *harness) {
    enum { NEIGHBOURS = 512 };
    for (int i = 0; i < COUNT_OF(bounds); i++) {
        const char *name = op_info(bounds[i].op)->name;
        add_probe(harness, name, arena_format(&harness->arena, "OUT(f32) = %s_f32(A(f32))", name));
    }
    compile_probes(harness);
    for (int i = 0; i < COUNT_OF(bounds); i++) {
        check_range(harness, i, 0, STEP, (INT64_C(1) << 32) / STEP);
        for (int j = 0; j < COUNT_OF(landmarks); j++) {
            uint32_t bits;
            memcpy(&bits, &landmarks[j], sizeof bits);
            check_range(harness, i, bits - NEIGHBOURS / 2, 1, NEIGHBOURS);
            check_range(harness, i, (bits ^ 1U << 31) - NEIGHBOURS / 2, 1, NEIGHBOURS);
        }
    }
}

int main(void) {
    return run_on_each_target();
}
