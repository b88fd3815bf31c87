#include "graph_harness.h"

#include "ir/print.h"

static const char *printed(Expr *expr) {
    Text text = text_create(expr->pool->arena);
    expr_print(&text, expr);
    return text.data;
}

static void shared_subexpressions_are_named(void **state) {
    Graph *graph = *state;
    Expr *grown = expr_unary(OP_EXP, element_of(add_input(graph, DTYPE_F32, SIZES(graph, 2, 3))));
    assert_string_equal(printed(expr_cast(expr_mul(grown, grown), DTYPE_F16)),
                        "t0 = exp(%0[i0, i1]); f16(mul(t0, t0))");
}

static void a_read_shows_its_offset_and_guard(void **state) {
    Graph *graph = *state;
    Node *input = add_input(graph, DTYPE_F32, SIZES(graph, 8));
    Expr *axis = expr_axis(0, input->sizes.at[0]);
    Expr *offset = expr_sub(expr_mul(axis, expr_index(graph->pool, 2)), expr_index(graph->pool, 1));
    Expr *guard = element_of(add_input(graph, DTYPE_BOOL, input->sizes));
    assert_string_equal(printed(node_read(input, offset, guard)), "%0[@2*i0 - 1 if %1[i0]]");
}

static void length_is_linear_in_the_subexpressions(void **state) {
    enum { LEVELS = 200 };
    Graph *graph = *state;
    Expr *value = element_of(add_input(graph, DTYPE_F32, SIZES(graph, 4)));
    for (int i = 0; i < LEVELS; i++)
        value = expr_add(expr_unary(OP_SIN, value), expr_unary(OP_COS, value));
    assert_in_range(strlen(printed(value)), LEVELS, 40 * LEVELS);
}

static void a_graph_has_a_line_for_each_node(void **state) {
    Graph *graph = *state;
    Node *input = add_input(graph, DTYPE_F32, SIZES(graph, 2, 3));
    add_output(pin(graph_reduce(graph, OP_MAX, &input->sizes, 1, element_of(input))));
    Text text = text_create(graph->arena);
    graph_print(&text, graph);
    assert_string_equal(text.data,
                        "%0: f32[2, 3] strides [3, 1] = input 0  # aten.test.default\n"
                        "%1: f32[2] = reduce max over [2, 3] parallel 1 of %0[i0, i1]  # aten.test.default\n"
                        "%2: f32[2] strides [1] = map of %1[i0]  # aten.test.default\n"
                        "output %2\n");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(shared_subexpressions_are_named),
        GRAPH_TEST(a_read_shows_its_offset_and_guard),
        GRAPH_TEST(length_is_linear_in_the_subexpressions),
        GRAPH_TEST(a_graph_has_a_line_for_each_node),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
