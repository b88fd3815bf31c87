// The graph builder's checks and its fingerprint.
#include "harness.h"

#include "aten/aten.h"
#include "braze/training.h"

#include <string.h>

static int create(void **state) {
    *state = braze_graph_create();
    return *state ? 0 : -1;
}

static int destroy(void **state) {
    braze_graph_destroy(*state);
    return 0;
}

static void assert_refused(braze_graph *graph, int32_t handle, braze_code code, const char *words) {
    braze_status status;
    assert_int_equal(handle, -1);
    assert_int_equal(aten_status(graph, &status), code);
    assert_contains(status.message, words);
}

static int32_t call_with(braze_graph *graph, braze_argument argument) {
    return braze_graph_call(graph, &(braze_operation){"custom.op", &argument, .argument_count = 1});
}

static void first_error_sticks(void **state) {
    braze_graph *graph = *state;
    braze_size one = braze_graph_constant(graph, 1);
    assert_refused(graph, braze_graph_size(graph, BRAZE_SIZE_ADD, one, 7), BRAZE_INVALID_ARGUMENT,
                   "7 is not");
    assert_refused(graph, braze_graph_constant(graph, 2), BRAZE_INVALID_ARGUMENT, "7 is not");
}

static void real_symbol_is_no_size(void **state) {
    braze_graph *graph = *state;
    braze_size real = braze_graph_symbol(graph, &(braze_symbol){.real = true});
    assert_int_equal(call_with(graph, (braze_argument){"x", BRAZE_ARGUMENT_SIZE, .integer = real}), 0);
    braze_type type = {BRAZE_FLOAT32, 1, &real, &real, braze_graph_constant(graph, 0), -1};
    assert_refused(graph, braze_graph_input(graph, &type, false), BRAZE_INVALID_ARGUMENT, "is real");
}

static void rank_has_a_limit(void **state) {
    braze_type type = {BRAZE_FLOAT32, .rank = BRAZE_MAX_RANK + 1};
    assert_refused(*state, braze_graph_input(*state, &type, false), BRAZE_UNSUPPORTED, "the limit is 16");
}

static void tensor_must_exist(void **state) {
    braze_argument argument = {"self", BRAZE_ARGUMENT_TENSOR, .integer = 0};
    assert_refused(*state, call_with(*state, argument), BRAZE_INVALID_ARGUMENT, "0 tensors");
}

static void list_cannot_hold_itself(void **state) {
    braze_argument list = {"items", BRAZE_ARGUMENT_LIST, 1, .items = &list};
    assert_refused(*state, call_with(*state, list), BRAZE_INVALID_ARGUMENT, "nested");
}

static void null_is_refused(void **state) {
    assert_refused(*state, braze_graph_call(*state, NULL), BRAZE_INVALID_ARGUMENT, "NULL");
}

// As after braze_graph_create has run out of memory.
static void missing_graph_is_reported(void **state) {
    (void)state;
    assert_int_equal(braze_graph_constant(NULL, 1), -1);
    braze_graph_release_inputs(NULL);
    braze_graph_keep_sum_order(NULL);
    braze_status status;
    braze_program *program;
    const braze_cut *cut;
    assert_int_equal(braze_compile(NULL, NULL, &program, NULL, &status), BRAZE_INVALID_ARGUMENT);
    assert_int_equal(braze_graph_cut(NULL, NULL, NULL, 0, NULL, &cut, &status), BRAZE_INVALID_ARGUMENT);
    assert_string_equal(status.message, "the graph is NULL");
}

static void overloads_match_whole(void **state) {
    (void)state;
    assert_true(braze_operator_is_native("aten.add.Scalar"));
    assert_true(braze_operator_is_native("aten.relu.default"));
    const char *others[] = {"aten.add.out",
                            "aten.add.Scala",
                            "aten.add.default",
                            "aten.add",
                            "aten.ad.Tensor",
                            "other.add.Tensor",
                            "",
                            NULL};
    for (int i = 0; i < COUNT_OF(others); i++)
        assert_false(braze_operator_is_native(others[i]));
}

typedef struct Variant {
    int64_t example;
    double number;
    const char *source;
    Arena *arena;
    Text fingerprint;
} Variant;

static void take_fingerprint(void *context) {
    Variant *variant = context;
    braze_graph *graph = braze_graph_create();
    braze_graph_symbol(graph, &(braze_symbol){2, 100, .example = variant->example});
    braze_argument argument = {"x", BRAZE_ARGUMENT_REAL, .real = variant->number};
    braze_graph_call(graph, &(braze_operation){"custom.op", &argument, 1, .source = variant->source});
    variant->fingerprint = text_create(variant->arena);
    aten_fingerprint(graph, &variant->fingerprint);
    braze_graph_destroy(graph);
}

static bool same_fingerprint(Variant a, Variant b) {
    Arena arena = {0};
    braze_status status;
    a.arena = b.arena = &arena;
    assert_int_equal(arena_try(&arena, &status, take_fingerprint, &a), BRAZE_OK);
    assert_int_equal(arena_try(&arena, &status, take_fingerprint, &b), BRAZE_OK);
    bool same = a.fingerprint.length == b.fingerprint.length &&
                memcmp(a.fingerprint.data, b.fingerprint.data, a.fingerprint.length) == 0;
    arena_free(&arena);
    return same;
}

static void fingerprint_holds_only_what_matters(void **state) {
    (void)state;
    assert_true(same_fingerprint((Variant){3, .source = "a.py:1"}, (Variant){9, .source = "b.py:2"}));
    assert_false(same_fingerprint((Variant){.number = 0.0}, (Variant){.number = -0.0}));
}

#define WITH_GRAPH(test) cmocka_unit_test_setup_teardown(test, create, destroy)

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_GRAPH(first_error_sticks),
        WITH_GRAPH(real_symbol_is_no_size),
        WITH_GRAPH(rank_has_a_limit),
        WITH_GRAPH(tensor_must_exist),
        WITH_GRAPH(list_cannot_hold_itself),
        WITH_GRAPH(null_is_refused),
        cmocka_unit_test(missing_graph_is_reported),
        cmocka_unit_test(overloads_match_whole),
        cmocka_unit_test(fingerprint_holds_only_what_matters),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
