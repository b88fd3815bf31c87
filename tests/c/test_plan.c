#include "harness.h"
#include "random.h"

#include "runtime/plan.h"

enum { BUFFERS = 60, TRIALS = 300 };

// Buffer i has size i.
typedef struct Fixture {
    ProgramBuffer buffers[BUFFERS];
    int64_t sizes[BUFFERS];
    Placement placements[BUFFERS];
} Fixture;

static Plan plan(Fixture *fixture) {
    Program program = {.buffers = {fixture->buffers, BUFFERS, BUFFERS}};
    return plan_memory(&program, fixture->sizes, fixture->placements);
}

static void check_buffer(const Fixture *fixture, const Plan *result, int i) {
    const Placement *a = &fixture->placements[i];
    assert_int_equal(a->offset % BUFFER_ALIGNMENT, 0);
    assert_true(a->offset + fixture->sizes[i] <=
                (a->borrowed ? fixture->sizes[result->lender] : result->scratch_bytes));
    assert_true(!a->borrowed || fixture->buffers[i].last_step < fixture->buffers[result->lender].first_step);
    for (int j = 0; j < i; j++) {
        const Placement *b = &fixture->placements[j];
        if (fixture->buffers[j].storage == STORAGE_SCRATCH &&
            fixture->buffers[j].last_step >= fixture->buffers[i].first_step && a->borrowed == b->borrowed)
            assert_true(a->offset + fixture->sizes[i] <= b->offset ||
                        b->offset + fixture->sizes[j] <= a->offset);
    }
}

static void live_buffers_never_overlap(void **state) {
    (void)state;
    uint64_t random = 1;
    for (int trial = 0; trial < TRIALS; trial++) {
        Fixture fixture;
        for (int i = 0, step = 0; i < BUFFERS; i++, step += random_draw(&random, 2)) {
            Storage storage = random_draw(&random, 20) ? STORAGE_SCRATCH : STORAGE_HOSTED;
            fixture.buffers[i] = (ProgramBuffer){.storage = storage,
                                                 .bytes = i,
                                                 .first_step = step,
                                                 .last_step = step + random_draw(&random, 8)};
            fixture.sizes[i] = random_draw(&random, 6) ? random_draw(&random, 2000) : 0;
        }
        Plan result = plan(&fixture);
        for (int i = 0; i < BUFFERS; i++)
            if (fixture.buffers[i].storage == STORAGE_SCRATCH)
                check_buffer(&fixture, &result, i);
    }
}

static Fixture chain(int64_t bytes) {
    Fixture fixture;
    for (int i = 0; i < BUFFERS; i++) {
        fixture.buffers[i] =
            (ProgramBuffer){.storage = STORAGE_SCRATCH, .bytes = i, .first_step = i, .last_step = i + 1};
        fixture.sizes[i] = bytes;
    }
    return fixture;
}

static void a_chain_needs_two_buffers(void **state) {
    (void)state;
    Fixture fixture = chain(1024);
    assert_int_equal(plan(&fixture).scratch_bytes, 2 * 1024);
}

static void a_large_output_lends_its_memory(void **state) {
    (void)state;
    Fixture fixture = chain(1024);
    fixture.buffers[BUFFERS - 1].storage = STORAGE_HOSTED;
    fixture.sizes[BUFFERS - 1] = 4096;
    assert_int_equal(plan(&fixture).scratch_bytes, 1024);
}

static void absurd_sizes_do_not_wrap(void **state) {
    (void)state;
    Fixture fixture = chain(INT64_MAX);
    assert_true(plan(&fixture).scratch_bytes > INT64_MAX / 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(live_buffers_never_overlap), cmocka_unit_test(a_chain_needs_two_buffers),
        cmocka_unit_test(a_large_output_lends_its_memory), cmocka_unit_test(absurd_sizes_do_not_wrap)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
