// The accuracy rule at its edges. tests/test_verify.py holds it against PyTorch's on random cases.
#include "harness.h"

#include "braze/compare.h"
#include "braze/model.h"

#include <math.h>
#include <string.h>

enum { MOST = 1000 };

static braze_status status;

// The exact result is all ones, and the other two are off by these amounts everywhere.
static bool passes(int32_t rank, const int64_t *sizes, float actual_error, float expected_error) {
    static float actual[MOST], expected[MOST];
    static double exact[MOST];
    for (int i = 0; i < MOST; i++) {
        exact[i] = 1;
        actual[i] = 1 + actual_error;
        expected[i] = 1 - expected_error;
    }
    braze_tensor tensors[] = {braze_tensor_contiguous(actual, BRAZE_FLOAT32, rank, sizes),
                              braze_tensor_contiguous(expected, BRAZE_FLOAT32, rank, sizes),
                              braze_tensor_contiguous(exact, BRAZE_FLOAT64, rank, sizes)};
    return braze_compare(tensors, tensors + 1, tensors + 2, 0, &status) == BRAZE_OK;
}

static void smaller_tensors_may_have_more_error(void **state) {
    (void)state;
    const struct {
        int32_t rank;
        int64_t sizes[4];
        float times;
    } cases[] = {{0, {0}, 10},  {1, {10}, 10},  {1, {11}, 8},
                 {1, {999}, 8}, {1, {1000}, 2}, {4, {10, 100, 1, 1}, 3}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_true(passes(cases[i].rank, cases[i].sizes, 0.0099F * cases[i].times, 0.01F));
        assert_false(passes(cases[i].rank, cases[i].sizes, 0.0101F * cases[i].times, 0.01F));
    }
    assert_contains(status.message, "is 0.0303, more than 3 times the expected result's 0.01");
    assert_true(passes(2, (int64_t[]){3, 0}, 5, 0));
}

static void tolerance_follows_the_dtype_without_an_exact_result(void **state) {
    (void)state;
    // 1, and the bfloat16 after it.
    uint16_t one = 0x3F80, next = 0x3F81;
    braze_tensor actual = {&next, BRAZE_BFLOAT16, .rank = 0}, expected = {&one, BRAZE_BFLOAT16, .rank = 0};
    assert_int_equal(braze_compare(&actual, &expected, NULL, 0, &status), BRAZE_OK);
    assert_int_equal(braze_compare(&actual, &expected, NULL, 1e-3, &status), BRAZE_ASSERTION_FAILED);
    assert_string_equal(status.message, "1 of 1 elements differ, most at []: 1.007812 instead of 1");
}

static void bad_arguments_are_not_differences(void **state) {
    (void)state;
    float value = 0;
    const braze_tensor good = {&value, BRAZE_FLOAT32, .rank = 0};
    const braze_tensor bad[] = {{NULL, BRAZE_FLOAT32, .rank = 0},
                                {&value, BRAZE_OPAQUE, .rank = 0},
                                {&value, BRAZE_FLOAT32, .rank = BRAZE_MAX_RANK + 1},
                                {&value, BRAZE_FLOAT32, 1, .sizes = {-1}},
                                {&value, BRAZE_FLOAT32, 2, .sizes = {INT64_MAX, 2}}};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_int_equal(braze_compare(&bad[i], &good, NULL, 0, &status), BRAZE_INVALID_ARGUMENT);
    assert_int_equal(braze_compare(&good, &good, NULL, NAN, &status), BRAZE_INVALID_ARGUMENT);
    assert_int_equal(braze_compare(&good, &good, &good, 0, &status), BRAZE_INVALID_ARGUMENT);
    assert_string_equal(status.message, "the exact result is float32 [], but must be float64 []");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(smaller_tensors_may_have_more_error),
        cmocka_unit_test(tolerance_follows_the_dtype_without_an_exact_result),
        cmocka_unit_test(bad_arguments_are_not_differences),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
