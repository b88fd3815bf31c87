// Profiles and observers of a package's calls, and the records of making it.
#include "package_harness.h"

#include "braze/profile.h"

#include <jansson.h>
#include <pthread.h>

static void *call_with_rows(braze_method *method, int64_t rows) {
    Exchange exchange;
    braze_status outcome;
    set_inputs(&exchange, rows);
    return call_with(method, &exchange, &outcome) == BRAZE_OK && is_right(&exchange, as_stored) ? method
                                                                                                : NULL;
}

static void *call_with_six_rows(void *method) {
    return call_with_rows(method, 6);
}

static void profile_spans_threads_and_outlives_its_programs(void **state) {
    (void)state;
    braze_model *model = open_model(make_package(ONLY_READS, NULL));
    braze_method *method = method_of(model, NULL);
    assert_non_null(call_with_rows(method, 8));
    SUCCEEDS(braze_profile_start(&status));
    FAILS(braze_profile_start(&status), BRAZE_INVALID_ARGUMENT, "already being taken");
    pthread_t thread;
    void *result;
    assert_int_equal(pthread_create(&thread, NULL, call_with_six_rows, method), 0);
    assert_non_null(call_with_rows(method, 2));
    pthread_join(thread, &result);
    assert_non_null(result);
    braze_model_destroy(model);
    char *text;
    SUCCEEDS(braze_profile_stop(&text, &status));
    FAILS(braze_profile_stop(NULL, &status), BRAZE_INVALID_ARGUMENT, "no profile");

    json_t *profile = json_loads(text, 0, NULL), *steps, *step;
    int runs;
    assert_int_equal(json_unpack(profile, "{s[{si so}!]}", "programs", "runs", &runs, "steps", &steps), 0);
    assert_int_equal(runs, 2);
    double flops = 0;
    size_t index;
    json_array_foreach (steps, index, step)
        if (strcmp(json_string_value(json_object_get(step, "kind")), "matmul") == 0)
            flops += json_real_value(json_object_get(step, "flops"));
    // Four rows on average, of three results that each take four multiply-adds and three additions. The three
    // squares are the same for every row.
    assert_float_equal(flops, 4 * 3 * (2 * 4 + 3) + 3, 0);
    json_decref(profile);
    free(text);
}

typedef struct Seen {
    int begun, ended;
    bool matmul;
} Seen;

static void observe(void *context, const char *name) {
    Seen *seen = context;
    ++*(name ? &seen->begun : &seen->ended);
    seen->matmul |= name && strstr(name, "braze::matmul: linear");
}

static void observer_sees_its_own_thread(void **state) {
    (void)state;
    braze_model *model = open_model(make_package(ONLY_READS, NULL));
    braze_method *method = method_of(model, NULL);
    Seen seen = {0};
    braze_observe_steps(observe, &seen);
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, call_with_six_rows, method), 0);
    pthread_join(thread, NULL);
    assert_int_equal(seen.begun, 0);
    assert_non_null(call_with_rows(method, 2));
    braze_observe_steps(NULL, NULL);
    int steps = seen.begun;
    assert_non_null(call_with_rows(method, 2));
    assert_true(seen.matmul && seen.begun == steps && seen.ended == steps);
    braze_model_destroy(model);
}

static void keep_record(void *records, const char *json) {
    assert_int_equal(json_array_append_new(records, json_loads(json, 0, NULL)), 0);
}

static void each_program_has_a_record(void **state) {
    (void)state;
    json_t *records = json_array();
    make_package(ONLY_READS, &(braze_package_options){.record = keep_record, .context = records});
    int frozen, live;
    assert_int_equal(json_unpack(records, "[{si sn}{si sn}!]", "prepare_kernels", &frozen, "fail_type",
                                 "prepare_kernels", &live, "fail_type"),
                     0);
    assert_true(frozen > 0 && live == 0);
    json_decref(records);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(profile_spans_threads_and_outlives_its_programs),
        cmocka_unit_test(observer_sees_its_own_thread),
        cmocka_unit_test(each_program_has_a_record),
    };
    return cmocka_run_group_tests(tests, create_root_and_cache, remove_root);
}
