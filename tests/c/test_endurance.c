// A model in a process that lives long, or forks.
#include "package_harness.h"
#include "resources_harness.h"

enum { WARM_UP = 50, HEAP_SLACK = 8 << 10 };

static void a_hundred_thousand_calls_take_no_more_memory(void **state) {
    (void)state;
    braze_model *model = open_model(make_package(ONLY_READS, NULL));
    braze_method *method = method_of(model, NULL);
    Resources before = {0};
    for (int i = -WARM_UP; i < 100 * 1000; i++) {
        if (!i)
            before = resources_held();
        // Five rows are refused.
        Exchange exchange;
        int64_t rows = abs(i) % 9;
        set_inputs(&exchange, rows);
        assert_int_equal(call_with(method, &exchange, &status),
                         rows == 5 ? BRAZE_INVALID_ARGUMENT : BRAZE_OK);
        assert_true(rows == 5 || is_right(&exchange, as_stored));
    }
    assert_no_growth(before, HEAP_SLACK);
    braze_model_destroy(model);
}

static void a_thousand_loads_take_no_more_memory(void **state) {
    (void)state;
    const char *path = make_package(ONLY_READS, NULL);
    Resources before = {0};
    for (int i = -WARM_UP; i < 1000; i++) {
        if (!i)
            before = resources_held();
        braze_model *model = open_model(path), *clone = NULL;
        assert_true(answers_with(method_of(model, NULL), as_stored));
        SUCCEEDS(braze_model_clone(model, &clone, &status));
        braze_model_destroy(model);
        assert_true(answers_with(method_of(clone, NULL), as_stored));
        braze_model_destroy(clone);
    }
    assert_no_growth(before, HEAP_SLACK);
}

static int count_threads(void) {
    int count = 0;
#pragma omp parallel num_threads(2) reduction(+ : count)
    count++;
    return count;
}

static void both_sides_of_a_fork_have_the_model_and_threads(void **state) {
    (void)state;
    enum { HUNG_SECONDS = 600 };
    braze_model *model = open_model(make_package(ONLY_READS, NULL));
    braze_method *method = method_of(model, NULL);
    int threads = count_threads(), outcome;
    assert_true(answers_with(method, as_stored));
    pid_t child = fork();
    if (!child) {
        alarm(HUNG_SECONDS);
        _exit(!(count_threads() == threads && answers_with(method, as_stored)));
    }
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_int_equal(outcome, 0);
    assert_true(count_threads() == threads && answers_with(method, as_stored));
    braze_model_destroy(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_hundred_thousand_calls_take_no_more_memory),
        cmocka_unit_test(a_thousand_loads_take_no_more_memory),
        cmocka_unit_test(both_sides_of_a_fork_have_the_model_and_threads),
    };
    return cmocka_run_group_tests(tests, create_root_and_cache, remove_root);
}
