// What the interpreter promises besides its numbers, which the operators' tests compare with eager's.
#include "graph_harness.h"

#include "compiler/fallback.h"
#include "ir/interpret.h"

enum { LENGTH = 4, SLOTS = 4 };

// A host whose tensors are all short float vectors, and whose one operator doubles its operand.
typedef struct Session {
    Graph *graph;
    float slots[SLOTS][LENGTH];
    const float *output;
    int released, unread_results;
    braze_status status;
} Session;

static bool provide(void *context, int32_t slot, braze_tensor *tensor) {
    tensor->data = ((Session *)context)->slots[slot];
    return true;
}

static bool call(void *context, int32_t number, const int32_t *operands, int32_t operand_count,
                 const int32_t *results, int32_t result_count, int64_t *symbols) {
    (void)symbols;
    Session *session = context;
    for (int i = 0; i < result_count; i++) {
        session->unread_results += results[i] < 0;
        for (int j = 0; results[i] >= 0 && j < LENGTH; j++)
            session->slots[results[i]][j] = 2 * session->slots[operands[0]][j];
    }
    return number == test_origin.call && operand_count == 1;
}

static void release(void *context, int32_t slot) {
    ((Session *)context)->released |= 1 << slot;
}

static bool output(void *context, int32_t index, int32_t slot, const braze_tensor *view, int64_t offset) {
    Session *session = context;
    session->output = session->slots[slot];
    return index == 0 && !view && !offset;
}

static void interpret(void *context) {
    Session *session = context;
    braze_host host = {session, provide, call, release, output};
    graph_interpret(session->graph,
                    &(braze_run){.inputs = (void *[]){session->slots[0], session->slots[1]}, .host = &host});
}

static braze_code run(Session *session) {
    return arena_try(session->graph->arena, &session->status, interpret, session);
}

static Node *add_vector(Graph *graph) {
    return add_input(graph, DTYPE_F32, SIZES(graph, LENGTH));
}

// Each element's successor, with zero at the end if `guarded`.
static Node *shifted(Node *input, bool guarded) {
    ExprPool *pool = input->graph->pool;
    Dims next = {1, {expr_add(expr_axis(0, input->sizes.at[0]), expr_index(pool, 1))}};
    Expr *inside = guarded ? expr_within(next.at[0], input->sizes.at[0]) : expr_bool(pool, true);
    return graph_map(input->graph, &input->sizes,
                     expr_select(inside, node_load_if(input, &next, inside), expr_real(pool, DTYPE_F32, 0)));
}

static void only_live_unguarded_loads_must_be_in_bounds(void **state) {
    Session session = {.graph = *state, .slots = {{1, 2, 3, 4}}};
    Node *input = add_vector(session.graph), *overrun = shifted(input, false);
    add_output(pin(shifted(input, true)));
    assert_int_equal(run(&session), BRAZE_OK);
    assert_memory_equal(session.output, ((float[]){2, 3, 4, 0}), sizeof session.slots[0]);

    add_output(pin(overrun));
    assert_int_equal(run(&session), BRAZE_INTERNAL_ERROR);
    assert_contains(session.status.message, "out of bounds");
}

static void a_failed_check_reports_its_fault(void **state) {
    static const Fault fault = {BRAZE_ASSERTION_FAILED, "too large", .origin = &test_origin};
    Session session = {.graph = *state, .slots = {{1, 2, 3, 4}}};
    Node *input = add_vector(session.graph);
    Expr *failed = expr_binary(OP_LT, expr_real(session.graph->pool, DTYPE_F32, 3), element_of(input));
    add_output(pin(graph_map(session.graph, &input->sizes, expr_check(element_of(input), failed, &fault))));
    assert_int_equal(run(&session), BRAZE_ASSERTION_FAILED);
    assert_int_equal(session.status.call, test_origin.call);
    assert_contains(session.status.message, "too large");
}

static void float_sums_are_kept_in_double(void **state) {
    Session session = {.graph = *state, .slots = {{0x1p30F, 1, -0x1p30F, 2}}};
    Node *input = add_vector(session.graph);
    add_output(pin(graph_reduce(session.graph, OP_ADD, &input->sizes, 0, element_of(input))));
    assert_int_equal(run(&session), BRAZE_OK);
    assert_true(session.output[0] == 3);
}

static void mutations_happen_together_at_the_end(void **state) {
    Session session = {.graph = *state, .slots = {{1, 2, 3, 4}, {5, 6, 7, 8}}};
    Node *first = add_vector(session.graph), *second = add_vector(session.graph);
    PUSH(session.graph->arena, session.graph->mutations, (Mutation){first, second});
    PUSH(session.graph->arena, session.graph->mutations, (Mutation){second, first});
    assert_int_equal(run(&session), BRAZE_OK);
    assert_memory_equal(session.slots, ((float[]){5, 6, 7, 8, 1, 2, 3, 4}), 2 * sizeof session.slots[0]);
}

static void externs_go_through_slots(void **state) {
    Session session = {.graph = *state, .slots = {{1, 2, 3, 4}}};
    Graph *graph = session.graph;
    Node *operand = pin(shifted(add_vector(graph), true));
    Node *doubling = graph_extern(graph, test_origin.call, &(NodeList){&operand, 1, 1}, 2, false);
    graph_extern_result(graph, doubling, 0, DTYPE_F32, &operand->sizes, &operand->strides);
    add_output(graph_extern_result(graph, doubling, 1, DTYPE_F32, &operand->sizes, &operand->strides));
    assert_int_equal(run(&session), BRAZE_OK);
    assert_memory_equal(session.output, ((float[]){4, 6, 8, 0}), sizeof session.slots[0]);
    assert_int_equal(session.unread_results, 1);
    assert_int_equal(session.released, 1 << 1);

    // It runs though nothing reads it.
    graph_extern(graph, 9, &(NodeList){0}, 0, false);
    assert_int_equal(run(&session), BRAZE_HOST_FAILED);
    assert_int_equal(session.status.call, 9);
}

static void forbid(void *graph) {
    fallback_forbid(graph);
}

static void forbidding_fallback_lists_each_operator_once(void **state) {
    static const Origin origins[] = {{0, "a.one", "x.py:1"}, {1, "a.two", NULL}, {2, "a.one", "x.py:3"}};
    Graph *graph = *state;
    braze_status status;
    assert_int_equal(arena_try(graph->arena, &status, forbid, graph), BRAZE_OK);
    for (int i = 0; i < COUNT_OF(origins); i++) {
        graph->origin = &origins[i];
        graph_extern(graph, i, &(NodeList){0}, 0, false);
    }
    assert_int_equal(arena_try(graph->arena, &status, forbid, graph), BRAZE_UNSUPPORTED);
    assert_string_equal(strchr(status.message, '\n'), "\n  a.one at x.py:1\n  a.two");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GRAPH_TEST(only_live_unguarded_loads_must_be_in_bounds),
        GRAPH_TEST(a_failed_check_reports_its_fault),
        GRAPH_TEST(float_sums_are_kept_in_double),
        GRAPH_TEST(mutations_happen_together_at_the_end),
        GRAPH_TEST(externs_go_through_slots),
        GRAPH_TEST(forbidding_fallback_lists_each_operator_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
