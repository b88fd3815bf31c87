#include "harness.h"

#include "runtime/cpu/tasks.h"

// A thread takes consecutive parts, so the longer ones must not all come together.
static void equally_many_parts_differ_by_one_unit_at_most(void **state) {
    (void)state;
    enum { UNIT = 7, THREADS = 2 };
    for (int64_t units = THREADS; units < 40; units++) {
        for (int64_t parts = THREADS; parts <= units; parts += THREADS) {
            Cut cut = {units * UNIT, UNIT, parts};
            int64_t shares[THREADS] = {0};
            for (int64_t part = 0; part < parts; part++) {
                Slice span = cut_part(&cut, part);
                assert_int_equal(span.start, shares[0] + shares[1]);
                assert_in_range(span.count, UNIT, cut_longest(&cut));
                shares[part * THREADS / parts] += span.count;
            }
            assert_int_equal(shares[0] + shares[1], cut.size);
            assert_true(larger(shares[0], shares[1]) - smaller(shares[0], shares[1]) <= UNIT);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(equally_many_parts_differ_by_one_unit_at_most)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
