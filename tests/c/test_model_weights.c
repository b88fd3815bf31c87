// Weights that are left out, replaced, borrowed and shared.
#include "package_harness.h"
#include "runtime/model/model.h"

static const float other_weight[12] = {2, 0, 1, 1, 3, 3, 0, 5, 7, 1, 1, 2}, other_bias[3] = {-5, 6, -7};

static braze_code set_one(braze_method *method, const char *name, braze_tensor tensor, uint32_t flags) {
    return braze_method_set_weights(method, &(braze_weight){name, tensor, false}, 1, flags, &status);
}

static void left_out_weights_are_supplied_by_name(void **state) {
    (void)state;
    braze_model *model = open_model(make_package(ONLY_READS, &(braze_package_options){.omit_weights = true}));
    assert_null(strstr(braze_model_manifest(model), "weights/"));
    braze_method *method = method_of(model, NULL);
    Exchange exchange;
    set_inputs(&exchange, ROWS);
    FAILS(call_with(method, &exchange, &status), BRAZE_INVALID_ARGUMENT,
          "4 of them must still be loaded: \"weight\"");
    const braze_weight weights[] = {{"tied", matrix(other_weight, 3, 4), false},
                                    {"bias", vector(other_bias, 3), false},
                                    {"total", vector(zeros, 3), false},
                                    {"twin", vector(stored_bias, 3), false}};
    FAILS(braze_method_set_weights(method, weights, 3, BRAZE_WEIGHTS_COMPLETE, &status),
          BRAZE_INVALID_ARGUMENT, "is missing: \"twin\"");
    SUCCEEDS(braze_method_set_weights(method, weights, 3, 0, &status));
    FAILS(call_with(method, &exchange, &status), BRAZE_INVALID_ARGUMENT, "loaded: \"twin\"");
    SUCCEEDS(braze_method_set_weights(method, weights, 4, BRAZE_WEIGHTS_COMPLETE, &status));
    assert_true(answers_with(method, (Weights){other_weight, other_bias, stored_bias, 0}));
    braze_model_destroy(model);
}

static void a_wrong_weight_changes_nothing(void **state) {
    (void)state;
    braze_model *model = open_model(make_package(ONLY_READS, NULL));
    braze_method *method = method_of(model, NULL);
    braze_weight weights[] = {{"weight", matrix(other_weight, 3, 4), false},
                              {"bias", vector(other_bias, 2), false}};
    FAILS(braze_method_set_weights(method, weights, 2, 0, &status), BRAZE_INVALID_ARGUMENT,
          "\"bias\" is float32[2], but the method wants float32[3]");
    weights[1] = (braze_weight){"bais", vector(other_bias, 3), false};
    FAILS(braze_method_set_weights(method, weights, 2, 0, &status), BRAZE_INVALID_ARGUMENT,
          "no weight \"bais\"");
    assert_true(answers_with(method, as_stored));
    braze_model_destroy(model);
}

static void equal_weights_are_stored_once_but_replaced_apart(void **state) {
    (void)state;
    braze_model *model = open_model(make_package(ONLY_READS, NULL));
    int stored = 0;
    FOR_EACH (entry, model->package->zip->entries)
        stored += strncmp(entry->name, "weights/", 8) == 0;
    assert_int_equal(stored, 2);
    braze_method *method = method_of(model, NULL);
    float bias[3];
    SUCCEEDS(set_one(method, "bias", vector(memcpy(bias, other_bias, sizeof bias), 3), 0));
    bias[0] = 0;
    assert_true(answers_with(method, (Weights){stored_weight, other_bias, stored_bias, 0}));
    braze_model_destroy(model);
}

static void borrowed_weights_are_read_on_each_call(void **state) {
    (void)state;
    braze_model *model = open_model(make_package(ONLY_READS, NULL)), *clone;
    braze_method *method = method_of(model, NULL);
    float weight[12], spread[6] = {1, 0, 2, 0, 3, 0};
    braze_tensor strided = vector(spread, 3);
    strided.strides[0] = 2;
    SUCCEEDS(set_one(method, "weight", matrix(memcpy(weight, stored_weight, sizeof weight), 3, 4),
                     BRAZE_WEIGHTS_BORROW));
    SUCCEEDS(set_one(method, "bias", strided, BRAZE_WEIGHTS_BORROW));
    const Weights first = {stored_weight, (float[]){1, 2, 3}, stored_bias, 0};
    assert_true(answers_with(method, first));

    SUCCEEDS(braze_model_clone(model, &clone, &status));
    memcpy(weight, other_weight, sizeof weight);
    spread[2] = 9;
    const Weights second = {other_weight, (float[]){1, 9, 3}, stored_bias, 0};
    assert_true(answers_with(method, second));
    assert_true(answers_with(method_of(clone, NULL), first));

    SUCCEEDS(set_one(method, "weight", matrix(weight, 3, 4), 0));
    weight[0] = 99;
    assert_true(answers_with(method, second));
    assert_ptr_equal(method->binding->code, method->frozen);
    braze_model_destroy(model);
    braze_model_destroy(clone);
}

static void borrowed_state_is_written_in_place(void **state) {
    (void)state;
    braze_model *model = open_model(make_package(ADDS_TO_TOTAL, NULL));
    braze_method *method = method_of(model, NULL);
    float total[3] = {4, 4, 4};
    SUCCEEDS(set_one(method, "total", vector(total, 3), BRAZE_WEIGHTS_BORROW));
    assert_true(answers_with(method, (Weights){stored_weight, stored_bias, stored_bias, 5}));
    assert_true(total[2] == 5);
    SUCCEEDS(set_one(method, "total", vector(zeros, 3), 0));
    assert_true(answers_with(method, (Weights){stored_weight, stored_bias, stored_bias, 1}));
    assert_true(total[2] == 5);
    braze_model_destroy(model);
}

// The largest is the linear layer's.
static const Memory *packed_weight(const braze_method *method) {
    const Program *program = method->binding->code->program;
    const Memory *largest = NULL;
    for (int i = 0; i < program->buffers.count; i++)
        if (program->buffers.items[i].storage == STORAGE_PREPARED &&
            (!largest || method->binding->held[i]->bytes > largest->bytes))
            largest = method->binding->held[i];
    assert_non_null(largest);
    return largest;
}

static void packed_weights_are_shared_until_replaced(void **state) {
    (void)state;
    const braze_source sources[] = {{.path = export_program(ONLY_READS), .method = "one"},
                                    {.path = export_program(ADDS_TO_Z), .method = "two"}};
    SUCCEEDS(braze_package(sources, 2, NULL, in_root("two.brz"), &status));
    braze_model *model = open_model(in_root("two.brz")), *again = open_model(in_root("two.brz"));
    braze_method *one = method_of(model, "one"), *two = method_of(model, "two"),
                 *apart = method_of(again, "one");
    const Memory *packed = packed_weight(apart);
    SUCCEEDS(set_one(one, "bias", vector(other_bias, 3), 0));
    assert_true(packed_weight(one) == packed && packed_weight(two) == packed);

    SUCCEEDS(set_one(one, "weight", matrix(other_weight, 3, 4), 0));
    assert_true(packed_weight(one) != packed && packed_weight(two) == packed_weight(one));
    assert_true(answers_with(two, (Weights){other_weight, other_bias, stored_bias, 0}));
    assert_true(answers_with(apart, as_stored));
    braze_model_destroy(model);
    braze_model_destroy(again);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(left_out_weights_are_supplied_by_name),
        cmocka_unit_test(a_wrong_weight_changes_nothing),
        cmocka_unit_test(equal_weights_are_stored_once_but_replaced_apart),
        cmocka_unit_test(borrowed_weights_are_read_on_each_call),
        cmocka_unit_test(borrowed_state_is_written_in_place),
        cmocka_unit_test(packed_weights_are_shared_until_replaced),
    };
    return cmocka_run_group_tests(tests, create_root_and_cache, remove_root);
}
