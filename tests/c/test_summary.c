// The work that a profile puts down to the routines of training.
#include "graph_harness.h"

#include "ir/gradients.h"
#include "passes/passes.h"
#include "schedule/summary.h"

static Summary summary_of(const Graph *graph, const char *kind) {
    const Schedule *schedule = schedule_create(inline_maps(graph));
    FOR_EACH (kernel, schedule->kernels)
        if (strcmp(kernel_kind(*kernel), kind) == 0)
            return kernel_summary(schedule, *kernel);
    fail_msg("no kernel is of the kind %s", kind);
    return (Summary){0};
}

static void a_weight_gradient_multiplies_each_weight_at_each_pixel(void **state) {
    Graph *graph = *state;
    Node *input = add_input(graph, DTYPE_F32, SIZES(graph, 2, 8, 1, 12, 12));
    Node *gradient = add_input(graph, DTYPE_F32, SIZES(graph, 2, 16, 1, 10, 10));
    Dims weights = SIZES(graph, 16, 8, 1, 3, 3);
    const Window window = {.stride = {1, 1, 1}, .dilation = {1, 1, 1}};
    add_output(pin(graph_weight_gradient(graph, input, gradient, &window, &weights)));
    assert_int_equal(expr_example(summary_of(graph, "weight_gradient").flops), 2 * (16 * 8 * 9) * (2 * 100));
}

static void an_attention_gradient_has_five_products_and_writes_all_its_results(void **state) {
    enum { QUERIES = 5, KEYS = 7, DEPTH = 8, VALUE_DEPTH = 4 };
    Graph *graph = *state;
    Attention attention = {.scale = expr_real(graph->pool, DTYPE_F64, 1)};
    attention.operands[ROLE_QUERY] = add_input(graph, DTYPE_F32, SIZES(graph, QUERIES, DEPTH));
    attention.operands[ROLE_KEY] = add_input(graph, DTYPE_F32, SIZES(graph, KEYS, DEPTH));
    attention.operands[ROLE_VALUE] = add_input(graph, DTYPE_F32, SIZES(graph, KEYS, VALUE_DEPTH));
    attention.operands[ROLE_OUTPUT] = add_input(graph, DTYPE_F32, SIZES(graph, QUERIES, VALUE_DEPTH));
    attention.operands[ROLE_LOGSUMEXP] = add_input(graph, DTYPE_F32, SIZES(graph, 1, QUERIES));
    attention.operands[ROLE_OUTPUT_GRADIENT] =
        add_input(graph, DTYPE_F32, SIZES(graph, QUERIES, VALUE_DEPTH));
    Node *routine = graph_attention_gradient(graph, &attention);
    add_output(pin(routine));
    add_output(pin(graph_attention_result(graph, routine, ROLE_KEY_GRADIENT)));
    add_output(pin(graph_attention_result(graph, routine, ROLE_VALUE_GRADIENT)));

    Summary summary = summary_of(graph, "attention_gradient");
    assert_int_equal(expr_example(summary.flops), 2 * QUERIES * KEYS * (3 * DEPTH + 2 * VALUE_DEPTH));
    // Each of the query, key, value and output comes with its gradient.
    assert_int_equal(expr_example(summary.traffic),
                     4 * (2 * (QUERIES + KEYS) * (DEPTH + VALUE_DEPTH) + QUERIES));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(a_weight_gradient_multiplies_each_weight_at_each_pixel),
        GRAPH_TEST(an_attention_gradient_has_five_products_and_writes_all_its_results),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
