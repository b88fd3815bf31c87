// Calling a package's methods: the checks on inputs, layouts and state.
#include "package_harness.h"

static void any_size_in_range_runs(void **state) {
    (void)state;
    const char *path = make_package(ONLY_READS, NULL);
    braze_model *model = open_model(path);
    assert_int_equal(unlink(path), 0);
    braze_method *method = method_of(model, NULL);
    const int64_t counts[] = {2, 8, 1, 0, 3};
    for (int i = 0; i < COUNT_OF(counts); i++) {
        Exchange exchange;
        set_inputs(&exchange, counts[i]);
        SUCCEEDS(call_with(method, &exchange, &status));
        assert_true(is_right(&exchange, as_stored));
    }
    braze_model_destroy(model);
}

static void ports_describe_the_method(void **state) {
    (void)state;
    const braze_metadata metadata[] = {{"owner", "\"é\"\n"}};
    braze_model *model = open_model(
        make_package(ADDS_TO_Z, &(braze_package_options){.metadata = metadata, .metadata_count = 1}));
    braze_method *method = method_of(model, "model");
    const braze_port *z = braze_method_port(method, BRAZE_INPUTS, 1),
                     *k = braze_method_port(method, BRAZE_INPUTS, 2);
    assert_string_equal(z->name, "z");
    assert_true(z->written && !z->fixed && z->example.tensor.sizes[0] == 4);
    assert_true(k->fixed && k->example.kind == BRAZE_ITEM_INTEGER && k->example.integer == 3);
    assert_null(braze_method_port(method, BRAZE_INPUTS, INPUTS));
    assert_int_equal(braze_method_count(method, BRAZE_OUTPUTS), OUTPUTS);
    assert_int_equal(braze_method_count(method, BRAZE_WEIGHTS), 5);
    assert_int_equal(braze_method_gpu(method), -1);
    assert_string_equal(braze_method_metadata(method, "owner"), metadata->value);
    assert_null(braze_method_metadata(method, "other"));
    FAILS(braze_model_method(model, "decode", &method, &status), BRAZE_INVALID_ARGUMENT,
          "no method \"decode\"; it has \"model\"");
    braze_model_destroy(model);
}

#define REFUSED(rows, change, words)                                                 \
    do {                                                                             \
        set_inputs(&exchange, rows);                                                 \
        change;                                                                      \
        FAILS(call_with(method, &exchange, &status), BRAZE_INVALID_ARGUMENT, words); \
    } while (0)

static void wrong_inputs_are_named(void **state) {
    (void)state;
    braze_model *model = open_model(make_package(ADDS_TO_TOTAL, NULL));
    braze_method *method = method_of(model, NULL);
    Exchange exchange;
    braze_item *x = &exchange.inputs[0], *z = &exchange.inputs[1], *k = &exchange.inputs[2];
    REFUSED(2, x->tensor.dtype = BRAZE_INT32,
            "\"x\" is int32[2, 4], but the method wants float32[s0, 4]: the dtype");
    REFUSED(2, x->tensor.rank = 1, "\"x\" is float32[2], but the method wants float32[s0, 4]: the rank");
    REFUSED(2, x->tensor.sizes[1] = 3, "the size of dimension 1 must be 4");
    REFUSED(9, (void)0, "dimension 0 must be in the range from 0 to 8");
    REFUSED(2, z->tensor.sizes[0] = 6, "\"z\" is float32[6], but the method wants float32[2*s0]");
    REFUSED(2, z->tensor.sizes[0] = 6, "must be 4, as s0 is 2 (from dimension 0 of \"x\")");
    REFUSED(5, (void)0, "!= 5");
    REFUSED(2, k->integer = 4, "\"k\" is 4, but the method wants 3, which was fixed at export");
    REFUSED(2, k->kind = BRAZE_ITEM_NONE, "\"k\" is None");
    REFUSED(2, x->kind = BRAZE_ITEM_BOOL, "\"x\" is False");
    REFUSED(2, x->tensor.data = NULL, "\"x\" has no data");
    REFUSED(2, x->tensor.rank = 99, "\"x\" has a rank");
    REFUSED(2, x->tensor.sizes[0] = -2, "\"x\" has a negative size");
    REFUSED(2, x->tensor.strides[0] = INT64_MAX, "no memory could hold");
    REFUSED(2, x->on_gpu = true, "\"x\" is on a GPU");
    set_inputs(&exchange, ROWS);
    FAILS(braze_method_call(method, x, 1, exchange.outputs, OUTPUTS, NULL, &status), BRAZE_INVALID_ARGUMENT,
          "wants 3 inputs (\"x\", \"z\", \"k\"), but got 1");
    FAILS(braze_method_call(method, x, INPUTS, exchange.outputs, 1, NULL, &status), BRAZE_INVALID_ARGUMENT,
          "has 4 outputs");
    FAILS(braze_method_call(method, x, INPUTS, exchange.outputs, OUTPUTS,
                            &(braze_call_options){.reserved = {1}}, &status),
          BRAZE_UNSUPPORTED, "does not know");

    // None of that has touched the state, and a fixed input may be left out.
    SUCCEEDS(braze_method_call(method, x, INPUTS - 1, exchange.outputs, OUTPUTS, NULL, &status));
    assert_true(is_right(&exchange, (Weights){stored_weight, stored_bias, stored_bias, 1}));
    braze_model_destroy(model);
}

static void any_strides_and_alignment_are_accepted(void **state) {
    (void)state;
    braze_model *model = open_model(make_package(ONLY_READS, NULL));
    const struct {
        int64_t first_byte, row_stride, column_stride;
    } layouts[] = {{0, 1, 2}, {0, 9, 2}, {28, -4, -1}, {1, 4, 1}};
    for (int i = 0; i < COUNT_OF(layouts); i++) {
        Exchange exchange;
        set_inputs(&exchange, ROWS);
        braze_tensor *x = &exchange.inputs[0].tensor, original = *x;
        float memory[32];
        x->data = (char *)memory + layouts[i].first_byte;
        x->strides[0] = layouts[i].row_stride;
        x->strides[1] = layouts[i].column_stride;
        for (int at = 0; at < ROWS * 4; at++)
            memcpy((char *)x->data + 4 * (at / 4 * x->strides[0] + at % 4 * x->strides[1]),
                   (float *)original.data + at, sizeof(float));
        SUCCEEDS(call_with(method_of(model, NULL), &exchange, &status));
        assert_true(is_right(&exchange, as_stored));
    }
    braze_model_destroy(model);
}

static void writes_reach_a_strided_input_and_outputs_outlive_the_model(void **state) {
    (void)state;
    braze_model *model = open_model(make_package(ADDS_TO_Z, NULL));
    braze_method *method = method_of(model, NULL);
    Exchange exchange;
    braze_tensor *z = &exchange.inputs[1].tensor;
    REFUSED(ROWS, exchange.inputs[0].tensor.data = exchange.z + 3,
            "must not share memory with those of \"x\"");
    REFUSED(ROWS, z->strides[0] = 0, "writes to the input \"z\"");
    z->strides[0] = 2;
    SUCCEEDS(call_with(method, &exchange, &status));
    braze_model_destroy(model);
    assert_memory_equal(exchange.z, ((float[]){2, 2, 4, 4, 1, 0, 1, 0}), 8 * sizeof(float));
    exchange.z[0] = 0;
    assert_memory_equal(exchange.outputs[1].tensor.data, ((float[]){2, 4, 1, 1}), 4 * sizeof(float));
    assert_true(is_right(&exchange, as_stored));
}

static void methods_share_state_and_clones_do_not(void **state) {
    (void)state;
    const braze_source sources[] = {{.path = export_program(ONLY_READS), .method = "read"},
                                    {.path = export_program(ADDS_TO_TOTAL), .method = "count"}};
    SUCCEEDS(braze_package(sources, 2, NULL, in_root("two.brz"), &status));
    braze_model *model = open_model(in_root("two.brz")), *clone;
    Weights weights = as_stored;
    assert_true(answers_with(method_of(model, "read"), weights));
    while (++weights.total < 3)
        assert_true(answers_with(method_of(model, "count"), weights) &&
                    answers_with(method_of(model, "read"), weights));

    SUCCEEDS(braze_model_clone(model, &clone, &status));
    assert_true(answers_with(method_of(model, "count"), weights));
    braze_model_destroy(model);
    assert_true(answers_with(method_of(clone, "count"), weights));
    braze_model_destroy(clone);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_size_in_range_runs),
        cmocka_unit_test(ports_describe_the_method),
        cmocka_unit_test(wrong_inputs_are_named),
        cmocka_unit_test(any_strides_and_alignment_are_accepted),
        cmocka_unit_test(writes_reach_a_strided_input_and_outputs_outlive_the_model),
        cmocka_unit_test(methods_share_state_and_clones_do_not),
    };
    return cmocka_run_group_tests(tests, create_root_and_cache, remove_root);
}
