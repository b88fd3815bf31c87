#include "text_harness.h"

#define VECTOR "%0: f32[4] strides [1] = input 0\n"

static void assert_round_trip(const char *text) {
    assert_becomes(text, NULL, text);
}

static void assert_refused(const char *text, const char *words) {
    Trip trip = {.given = text};
    assert_int_not_equal(arena_try(&trip.arena, &trip.status, read_and_print, &trip), BRAZE_OK);
    arena_free(&trip.arena);
    assert_contains(trip.status.message, words);
}

static void loops_and_expressions_read_back(void **state) {
    (void)state;
    assert_round_trip(
        "symbol s0 from 2 to 9223372036854775807 example 8\n"
        "symbol s1 real\n"
        "%0: f32[s0, 6] strides [6, 1] = input 0  # aten.test.default\n"
        "%1: i64[3] strides [1] = input 1 frozen\n"
        "%2: f32[s0] = reduce max over [s0, 3] parallel 1 of t0 = exp(%0[i0, 2*i1 - 1 if le(1, i1)]); "
        "fma(t0, t0, f32(s1))\n"
        "%3: f32[s0, 6] = scan add over [6, s0] parallel 1 at [i1, i0] of max(%0[i1, i0], -inf:f32)\n"
        "%4: f32[s0, 6] = scatter(%3) overwrite over [3] parallel 0 at [0, position(%1[i0], 6)] if "
        "lt(%1[i0], 6:i64) of 1.00000001e-07:f32\n"
        "%5: i8[3] strides [1] = map of t0 = %1[i0]; check(i8(xor(bits_as_u64(t0), "
        "18446744073709551615:u64)), lt(t0, 0:i64))\n"
        "%6: i64[2] = sort(%1)\n"
        "%7: f32[s0, 6] strides [6, 1] = map of select(lt(%2[i0], nan:f32), %4[i0, mod(i1 + 1, 6)], -0:f32)\n"
        "%8: bf16[] = empty\n"
        "update %0 with %7\n"
        "assert %5\n"
        "output %7 as i32[3] strides [2] offset s0 - 2\n");
}

static void routines_and_calls_read_back(void **state) {
    (void)state;
    assert_round_trip(
        "symbol s0 from 0 to 8 example 2 late\n"
        "%0: f32[4, 4] strides [4, 1] = input 0\n"
        "%1: f32[1, 2, 1, 1, 4] strides [8, 4, 4, 4, 1] = input 1\n"
        "%2: f32[1, 2, 2, 1, 1, 1] = map of 0.5:f32 distinct prologue\n"
        "%3: f32[4, 4] = matmul(%0, %0) panel 8 library gelu\n"
        "%4: f32[4, 4] = attention(%0, %3, %3) scale 0.10000000000000001:f64 causal in pieces\n"
        "%5: f32[4] = result 0(%4)\n"
        "%6: f32[1, 2, 1, 1, 7] = convolution(%1, %2) stride [1, 1, 2] padding [0, 0, 0] dilation [1, 1, 1] "
        "transposed\n"
        "%7: i64[1, 1] = empty\n"
        "%8: f32[4, 4] = dropout_attention 23(%0, %0, %0, %7) scale 1:f64 dropout 0.25:f64 library\n"
        "%9 = extern 5(%0, %1) results 2 defines symbols  # aten.nonzero.default\n"
        "%10: i64[s0] strides [1] = result 1(%9)\n"
        "output %10\n");
}

static void names_and_spacing_are_free_and_arithmetic_is_simplified(void **state) {
    (void)state;
    assert_becomes("# A reshape and back.\r\n\n%7 : f32[2,3] strides [3,1] = input 0\r\n"
                   "%3: f32[6] = map of %7[floordiv(i0, 3), mod(i0, 3)]\n"
                   "%9: f32[2, 3] strides [3, 1] = map of %3[3*(i0 + 1) + i1 - 3]\noutput %9",
                   NULL,
                   "%0: f32[2, 3] strides [3, 1] = input 0\n"
                   "%1: f32[6] = map of %0[floordiv(i0, 3), mod(i0, 3)]\n"
                   "%2: f32[2, 3] strides [3, 1] = map of %0[i0, i1]\noutput %2\n");
}

static void a_mistake_has_a_line_and_a_column(void **state) {
    (void)state;
    assert_refused(VECTOR "%1: f32[4] = map of %2[i0]",
                   "line 2, column 23: expected a node of an earlier line");
    assert_refused(VECTOR "%1: f32[4] = map of %0[i1]", "expected an axis, symbol or name that is defined");
    assert_refused(VECTOR "%1: f32[4] = map of %0[i0, 0]", "expected \"]\"");
    assert_refused(VECTOR "%1: f32[4] = map of add(%0[i0], 1)",
                   "line 2, column 35: add does not take f32 and index");
    assert_refused(VECTOR "%1: i32[4] = map of %0[i0]", "expected a value of type i32");
    assert_refused(VECTOR "%1: f32[99999999999999999999] = empty", "expected an integer of 64 bits");
    assert_refused(VECTOR VECTOR, "expected a new node");
    assert_refused(VECTOR "output %0 twice", "expected the end of the line");
}

static void nesting_has_limits(void **state) {
    (void)state;
    Arena arena = {0};
    Text nested = text_create(&arena), chained = text_create(&arena);
    text_print(&nested, "%s", VECTOR "%1: f32[4] = map of ");
    text_print(&chained, "%st0 = %%0[i0]; ", nested.data);
    for (int i = 0; i < IR_MOST_DEPTH; i++) {
        text_print(&nested, "sin(");
        text_print(&chained, "t%d = sin(t%d); ", i + 1, i);
    }
    assert_refused(nested.data, "brackets at most 64 deep");
    assert_refused(chained.data, "an expression at most 1024 deep");
    arena_free(&arena);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loops_and_expressions_read_back),
        cmocka_unit_test(routines_and_calls_read_back),
        cmocka_unit_test(names_and_spacing_are_free_and_arithmetic_is_simplified),
        cmocka_unit_test(a_mistake_has_a_line_and_a_column),
        cmocka_unit_test(nesting_has_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
