// The expected values are eager PyTorch's, on x86.
#include "harness.h"

#include "base/arena.h"
#include "ir/scalar.h"

#include <math.h>

static void narrow_floats_round_to_even(void **state) {
    (void)state;
    static const struct {
        Dtype dtype;
        unsigned bits;
        double value;
    } cases[] = {
        {DTYPE_F16, 0x3c00, 1 + 0x1p-11}, {DTYPE_F16, 0x3c02, 1 + 0x3p-11}, {DTYPE_F16, 0x7bff, 65519},
        {DTYPE_F16, 0x7c00, 65520},       {DTYPE_F16, 0x8000, -0x1p-25},    {DTYPE_F16, 0x0001, 0x1.1p-25},
        {DTYPE_BF16, 0x3f80, 1 + 0x1p-8}, {DTYPE_BF16, 0x3f82, 1 + 0x3p-8}, {DTYPE_BF16, 0x7f80, 0x1.ffp127},
        {DTYPE_BF16, 0x0001, 0x1p-133},   {DTYPE_F8E4M3, 0x7e, 465},        {DTYPE_F8E4M3, 0xfe, -INFINITY},
        {DTYPE_F8E4M3, 0x7f, NAN},        {DTYPE_F8E4M3, 0x02, 0x3p-10},    {DTYPE_F8E5M2, 0x7b, 61439},
        {DTYPE_F8E5M2, 0x7c, 61440},      {DTYPE_F8E5M2, 0x7f, NAN},        {DTYPE_F8E5M2, 0x60, 480},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        unsigned bits = 0;
        scalar_write(&bits, cases[i].dtype,
                     scalar_cast((Scalar){.real = cases[i].value}, DTYPE_F32, cases[i].dtype));
        assert_int_equal(bits, cases[i].bits);
    }
}

static void every_narrow_pattern_survives_a_read_and_write(void **state) {
    (void)state;
    for (Dtype dtype = DTYPE_F8E4M3; dtype <= DTYPE_BF16; dtype++)
        for (unsigned bits = 0; bits < 1U << 8 * dtype_bytes(dtype); bits++) {
            unsigned written = 0;
            scalar_write(&written, dtype, scalar_read(&bits, dtype));
            assert_int_equal(written, bits);
        }
}

static void floats_that_do_not_fit_an_integer(void **state) {
    (void)state;
    static const struct {
        Dtype dtype;
        double value;
        int64_t expected;
    } cases[] = {
        {DTYPE_U8, -1.5, 255},        {DTYPE_I8, 300, 44},         {DTYPE_I16, 3e9, 0},
        {DTYPE_I32, 3e9, INT32_MIN},  {DTYPE_I32, NAN, INT32_MIN}, {DTYPE_U32, 3e9, 3000000000},
        {DTYPE_I64, 1e19, INT64_MIN}, {DTYPE_U64, -200, -200},     {DTYPE_U64, 0x1.8p63, INT64_MIN / 2},
        {DTYPE_U64, INFINITY, 0},     {DTYPE_BOOL, NAN, 1},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(scalar_cast((Scalar){.real = cases[i].value}, DTYPE_F64, cases[i].dtype).integer,
                         cases[i].expected);
}

static void integer_operations_are_defined_everywhere(void **state) {
    (void)state;
    static const struct {
        Op op;
        Dtype dtype;
        int64_t a, b, expected;
    } cases[] = {
        {OP_DIV, DTYPE_I32, -7, 2, -3},   {OP_FLOORDIV, DTYPE_I32, -7, 2, -4},
        {OP_REM, DTYPE_I32, -7, 2, -1},   {OP_MOD, DTYPE_INDEX, 7, -2, -1},
        {OP_DIV, DTYPE_I64, 7, 0, 0},     {OP_DIV, DTYPE_I64, INT64_MIN, -1, INT64_MIN},
        {OP_ADD, DTYPE_I8, 127, 1, -128}, {OP_ABS, DTYPE_I8, -128, 0, -128},
        {OP_SHL, DTYPE_U8, 1, 8, 0},      {OP_SHR, DTYPE_I16, -5, -1, -1},
        {OP_LT, DTYPE_U64, 1, -1, 1},     {OP_ADD, DTYPE_BOOL, 1, 1, 1},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Scalar operands[] = {{.integer = cases[i].a}, {.integer = cases[i].b}};
        assert_int_equal(scalar_apply(cases[i].op, cases[i].dtype, operands).integer, cases[i].expected);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(narrow_floats_round_to_even),
        cmocka_unit_test(every_narrow_pattern_survives_a_read_and_write),
        cmocka_unit_test(floats_that_do_not_fit_an_integer),
        cmocka_unit_test(integer_operations_are_defined_everywhere),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
