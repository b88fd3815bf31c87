// What each pass decides, as IR before and after.
#include "text_harness.h"

#include "passes/passes.h"

#define MATRIX "%0: f32[4, 8] strides [8, 1] = input 0\n"

static void assert_stays(const char *text, Pass *pass) {
    assert_becomes(text, pass, text);
}

static void dead_nodes_go_but_calls_and_assertions_stay(void **state) {
    (void)state;
    assert_becomes(MATRIX "%1: f32[4, 8] = map of exp(%0[i0, i1])\n"
                          "%2 = extern 0(%0)\n"
                          "%3: bool[] strides [] = map of check(true, lt(%0[0, 0], 0:f32))\n"
                          "assert %3\n",
                   remove_dead_nodes,
                   MATRIX "%1 = extern 0(%0)\n"
                          "%2: bool[] strides [] = map of check(true, lt(%0[0, 0], 0:f32))\n"
                          "assert %2\n");
}

static void a_map_with_one_reader_is_inlined(void **state) {
    (void)state;
    assert_becomes(MATRIX "%1: f32[4, 8] = map of exp(%0[i0, i1])\n"
                          "%2: f32[8, 4] strides [4, 1] = map of neg(%1[i1, i0])\n"
                          "output %2\n",
                   inline_maps,
                   MATRIX "%1: f32[8, 4] strides [4, 1] = map of neg(exp(%0[i1, i0]))\n"
                          "output %1\n");
}

static void a_costly_map_that_is_broadcast_is_not(void **state) {
    (void)state;
    assert_stays(MATRIX "%1: f32[4, 8] = map of lgamma(%0[i0, i1])\n"
                        "%2: f32[1000, 4, 8] strides [32, 8, 1] = map of mul(%1[i1, i2], f32(i0))\n"
                        "output %2\n",
                 inline_maps);
}

#define MASKED(visible)                                                    \
    MATRIX "%1: f32[4, 4] = map of select(" visible ", 0:f32, -inf:f32)\n" \
           "%2: f32[4, 8] = attention(%0, %0, %0, %1) scale 1:f64\n"       \
           "%3: f32[4, 8] strides [8, 1] = map of %2[i0, i1]\n"            \
           "output %3\n"
#define UNMASKED(flag)                                                   \
    MATRIX "%1: f32[4, 8] = attention(%0, %0, %0) scale 1:f64" flag "\n" \
           "%2: f32[4, 8] strides [8, 1] = map of %1[i0, i1]\n"          \
           "output %2\n"

static Graph *simplify_masks(const Graph *graph) {
    return remove_dead_nodes(simplify_attention_masks(graph));
}

static void only_a_mask_of_nothing_or_of_the_future_is_dropped(void **state) {
    (void)state;
    assert_becomes(MASKED("lt(i1, 4)"), simplify_masks, UNMASKED(""));
    assert_becomes(MASKED("le(i1, i0)"), simplify_masks, UNMASKED(" causal"));
    assert_stays(MASKED("lt(i1, i0)"), simplify_masks);
}

#define IMAGE_AND_FILTER                                          \
    "%0: f32[1, 3, 1, 1, 8] strides [24, 8, 8, 8, 1] = input 0\n" \
    "%1: f32[1, 5, 3, 1, 1, 2] strides [30, 6, 2, 2, 2, 1] = input 1\n"
#define CONVOLUTION(width, stride)                                               \
    IMAGE_AND_FILTER                                                             \
    "%2: f32[1, 5, 1, 1, " width "] = convolution(%0, %1) stride [1, 1, " stride \
    "] padding [0, 0, 0] dilation [1, 1, 1]\n"                                   \
    "%3: f32[5, " width "] strides [1, 5] = map of %2[0, i0, 0, 0, i1]\n"        \
    "output %3\n"

static Graph *make_matmuls(const Graph *graph) {
    return remove_dead_nodes(convolutions_to_matmuls(graph));
}

static void only_a_convolution_of_patches_becomes_a_matmul(void **state) {
    (void)state;
    assert_becomes(CONVOLUTION("4", "2"), make_matmuls,
                   IMAGE_AND_FILTER "%2: f32[4, 6] = map of %0[0, floordiv(i1, 2), 0, 0, 2*i0 + mod(i1, 2)]\n"
                                    "%3: f32[6, 5] = map of %1[0, i1, floordiv(i0, 2), 0, 0, mod(i0, 2)]\n"
                                    "%4: f32[4, 5] = matmul(%2, %3)\n"
                                    "%5: f32[5, 4] strides [1, 5] = map of %4[i1, i0]\n"
                                    "output %5\n");
    assert_stays(CONVOLUTION("7", "1"), make_matmuls);
}

static Graph *delay(const Graph *graph) {
    return delay_waits(remove_dead_nodes(graph));
}

static void a_wait_moves_past_other_work_and_keeps_the_operand_alive(void **state) {
    (void)state;
    assert_becomes(MATRIX "%1 = extern 0(%0) results 1  # _c10d_functional.all_reduce.default\n"
                          "%2: f32[4, 8] strides [8, 1] = result 0(%1)\n"
                          "%3 = extern 1(%2)  # _c10d_functional.wait_tensor.default\n"
                          "%4: f32[8] strides [1] = map of exp(%0[0, i0])\n"
                          "output %4\n",
                   delay,
                   MATRIX "%1 = extern 0(%0) results 1  # _c10d_functional.all_reduce.default\n"
                          "%2: f32[4, 8] strides [8, 1] = result 0(%1)\n"
                          "%3: f32[8] strides [1] = map of exp(%0[0, i0])\n"
                          "%4 = extern 1(%2, %0)  # _c10d_functional.wait_tensor.default\n"
                          "output %3\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dead_nodes_go_but_calls_and_assertions_stay),
        cmocka_unit_test(a_map_with_one_reader_is_inlined),
        cmocka_unit_test(a_costly_map_that_is_broadcast_is_not),
        cmocka_unit_test(only_a_mask_of_nothing_or_of_the_future_is_dropped),
        cmocka_unit_test(only_a_convolution_of_patches_becomes_a_matmul),
        cmocka_unit_test(a_wait_moves_past_other_work_and_keeps_the_operand_alive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
