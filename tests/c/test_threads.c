// Eight threads do all that the API lets them do at once. `make test-threads` runs this under TSan.
#include "package_harness.h"

#include "braze/profile.h"

#include <pthread.h>

enum { THREADS = 8, ROUNDS = 20, CALLS = 200 };

typedef struct Worker {
    pthread_t thread;
    const char *path;
    braze_model *model;
    int number, right;
} Worker;

static bool answers(braze_model *model, int rows) {
    braze_status own;
    braze_method *method;
    Exchange exchange;
    set_inputs(&exchange, rows);
    return braze_model_method(model, NULL, &method, &own) == BRAZE_OK &&
           call_with(method, &exchange, &own) == BRAZE_OK && is_right(&exchange, as_stored);
}

// Its packed weights are those of the shared model.
static bool another_model_answers(const Worker *worker, bool clones) {
    braze_status own;
    braze_model *model = NULL;
    braze_code code = clones ? braze_model_clone(worker->model, &model, &own)
                             : braze_model_open(worker->path, NULL, &model, &own);
    bool right = code == BRAZE_OK && answers(model, ROWS);
    braze_model_destroy(model);
    return right;
}

static bool replaces_a_weight(braze_model *model, bool borrows) {
    braze_status own;
    braze_method *method;
    const braze_weight same = {"weight", matrix(stored_weight, 3, 4), false};
    return braze_model_method(model, NULL, &method, &own) == BRAZE_OK &&
           braze_method_set_weights(method, &same, 1, borrows ? BRAZE_WEIGHTS_BORROW : 0, &own) == BRAZE_OK;
}

static bool does_a_chore(const Worker *worker, int chore) {
    braze_status own;
    switch (chore % 6) {
    case 0:
    case 1:
        return another_model_answers(worker, chore % 2);
    case 2:
    case 3:
        return replaces_a_weight(worker->model, chore % 2);
    case 4:
        return braze_model_verify(worker->model, &own) == BRAZE_OK;
    default:
        // Another thread may be taking a profile already.
        return braze_profile_start(&own) != BRAZE_OK ||
               (answers(worker->model, ROWS) && braze_profile_stop(NULL, &own) == BRAZE_OK);
    }
}

static void *use_model(void *context) {
    Worker *worker = context;
    for (int i = 0; i < ROUNDS; i++)
        worker->right +=
            does_a_chore(worker, worker->number + i) && answers(worker->model, 1 + worker->number % 4);
    return NULL;
}

static void run_workers(void *(*work)(void *), Worker like, int expected) {
    Worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = like;
        workers[i].number = i;
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    int right = 0;
    for (int i = 0; i < THREADS; i++) {
        pthread_join(workers[i].thread, NULL);
        right += workers[i].right;
    }
    assert_int_equal(right, THREADS * expected);
}

static void threads_call_clone_load_replace_and_profile(void **state) {
    (void)state;
    Worker like = {.path = make_package(ONLY_READS, NULL)};
    for (int64_t budget = 0; budget <= 1 << 20; budget += 1 << 20) {
        SUCCEEDS(braze_model_open(like.path, &(braze_model_options){.weight_budget = budget}, &like.model,
                                  &status));
        run_workers(use_model, like, ROUNDS);
        braze_model_destroy(like.model);
    }
}

static void *keep_calling(void *context) {
    Worker *worker = context;
    for (int i = 0; i < CALLS; i++)
        worker->right += (i % 50 != 49 || replaces_a_weight(worker->model, i % 100 == 49)) &&
                         answers(worker->model, 1 + worker->number % 4);
    return NULL;
}

static void threads_share_a_model_and_lose_no_update_of_its_state(void **state) {
    (void)state;
    braze_model *model = open_model(make_package(ONLY_READS, NULL));
    run_workers(keep_calling, (Worker){.model = model}, CALLS);
    braze_model_destroy(model);

    // Each call moves the total away from the stored one, so none counts as right.
    model = open_model(make_package(ADDS_TO_TOTAL, NULL));
    run_workers(keep_calling, (Worker){.model = model}, 0);
    assert_true(answers_with(method_of(model, NULL),
                             (Weights){stored_weight, stored_bias, stored_bias, THREADS * CALLS + 1}));
    braze_model_destroy(model);
}

static bool discard(void *context, const void *bytes, size_t length) {
    (void)context, (void)bytes;
    return length > 0;
}

static void *compile(void *context) {
    Worker *worker = context;
    braze_status own;
    worker->right =
        braze_package_write(&(braze_source){.path = worker->path}, 1, NULL, discard, NULL, &own) == BRAZE_OK;
    return NULL;
}

static void threads_compile_into_one_cache(void **state) {
    (void)state;
    use_stand_in_compiler();
    run_workers(compile, (Worker){.path = export_program(ADDS_TO_Z)}, 1);
    unsetenv("CC");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_call_clone_load_replace_and_profile),
        cmocka_unit_test(threads_share_a_model_and_lose_no_update_of_its_state),
        cmocka_unit_test(threads_compile_into_one_cache),
    };
    return cmocka_run_group_tests(tests, create_root_and_cache, remove_root);
}
