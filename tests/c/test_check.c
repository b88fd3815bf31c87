#include "graph_harness.h"

#include "ir/check.h"

static void check(void *graph) {
    graph_check(graph);
}

static void expect_problem(Graph *graph, const char *problem) {
    braze_status status;
    assert_int_equal(arena_try(graph->arena, &status, check, graph), BRAZE_INTERNAL_ERROR);
    assert_contains(status.message, problem);
    assert_contains(status.message, "aten.test.default at model.py:12");
    assert_int_equal(status.call, test_origin.call);
}

static void a_sound_graph_passes(void **state) {
    Graph *graph = *state;
    Node *square = add_input(graph, DTYPE_F32, SIZES(graph, 3, 3));
    Node *attention =
        graph_attention(graph, square, square, square, square, expr_real(graph->pool, DTYPE_F64, 1), true);
    Node *sums =
        graph_scan(graph, OP_ADD, &square->sizes, 0, element_of(graph_matmul(graph, square, attention)));
    add_output(pin(graph_logsumexp(graph, attention)));
    PUSH(graph->arena, graph->mutations, (Mutation){square, pin(sums)});
    braze_status status;
    assert_int_equal(arena_try(graph->arena, &status, check, graph), BRAZE_OK);
}

static void an_axis_outside_the_domain(void **state) {
    Graph *graph = *state;
    Node *input = add_input(graph, DTYPE_F32, SIZES(graph, 2, 3));
    Dims rows = SIZES(graph, 2);
    graph_map(graph, &rows, element_of(input));
    expect_problem(graph, "map %1");
    expect_problem(graph, "an axis that its domain lacks");
}

static void an_axis_of_another_extent(void **state) {
    Graph *graph = *state;
    Dims longer = SIZES(graph, 5);
    graph_map(graph, &longer, element_of(add_input(graph, DTYPE_F32, SIZES(graph, 4))));
    expect_problem(graph, "extent");
}

static void a_load_from_another_graph(void **state) {
    Graph *graph = *state;
    Node *stranger = add_input(graph_create(graph->pool), DTYPE_F32, SIZES(graph, 4));
    graph_map(graph, &stranger->sizes, expr_unary(OP_EXP, element_of(stranger)));
    expect_problem(graph, "another graph");
}

static void a_sum_in_a_narrow_float(void **state) {
    Graph *graph = *state;
    Node *input = add_input(graph, DTYPE_BF16, SIZES(graph, 4));
    graph_reduce(graph, OP_ADD, &input->sizes, 0, element_of(input));
    expect_problem(graph, "cannot combine");
}

static void matrices_that_do_not_fit(void **state) {
    Graph *graph = *state;
    Node *input = add_input(graph, DTYPE_F32, SIZES(graph, 2, 3));
    graph_matmul(graph, input, input);
    expect_problem(graph, "do not fit");
}

static void an_output_that_is_not_pinned(void **state) {
    Graph *graph = *state;
    Node *input = add_input(graph, DTYPE_F32, SIZES(graph, 4));
    add_output(graph_map(graph, &input->sizes, expr_unary(OP_EXP, element_of(input))));
    expect_problem(graph, "without being pinned");
}

static void a_mutation_of_another_type(void **state) {
    Graph *graph = *state;
    Node *input = add_input(graph, DTYPE_F32, SIZES(graph, 4));
    PUSH(graph->arena, graph->mutations, (Mutation){input, pin(add_input(graph, DTYPE_I32, input->sizes))});
    expect_problem(graph, "another type or layout");
}

static void a_late_symbol_that_nothing_defines(void **state) {
    Graph *graph = *state;
    PUSH(graph->arena, graph->pool->symbols, (braze_symbol){.maximum = 9, .late = true});
    graph_empty(graph, DTYPE_F32, &(Dims){1, {expr_symbol(graph->pool, 0)}});
    expect_problem(graph, "late symbol");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(a_sound_graph_passes),
        GRAPH_TEST(an_axis_outside_the_domain),
        GRAPH_TEST(an_axis_of_another_extent),
        GRAPH_TEST(a_load_from_another_graph),
        GRAPH_TEST(a_sum_in_a_narrow_float),
        GRAPH_TEST(matrices_that_do_not_fit),
        GRAPH_TEST(an_output_that_is_not_pinned),
        GRAPH_TEST(a_mutation_of_another_type),
        GRAPH_TEST(a_late_symbol_that_nothing_defines),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
