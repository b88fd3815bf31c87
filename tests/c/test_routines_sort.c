#include "routines_harness.h"

static void run_sort(const braze_call *call, const void *description) {
    call->routines->sort(call, description);
}

static bool precedes(const int64_t *keys, int64_t a, int64_t b) {
    return keys[a] < keys[b] || (keys[a] == keys[b] && a < b);
}

static void check_row(const int64_t *keys, int64_t length, const int64_t *positions, int64_t keep) {
    for (int64_t i = 0; i < keep; i++) {
        REQUIRE(positions[i] >= 0 && positions[i] < length);
        REQUIRE(i == 0 || precedes(keys, positions[i - 1], positions[i]));
    }
    int64_t rank = 0;
    for (int64_t i = 0; keep > 0 && i < length; i++)
        rank += !precedes(keys, positions[keep - 1], i);
    REQUIRE(rank == keep);
}

static void test_random_rows(void) {
    for (int round = 0; round < 100; round++) {
        int64_t rows = PICK(0, 1, 3, 9), length = PICK(0, 1, 2, 9, 33, 255, 256, 3000);
        int64_t keep = smaller(length, PICK(0, 1, 5, 50, 200, length, length));
        DESCRIBE("%ld rows of %ld, keeping %ld, pattern %d", rows, length, keep, round % 4);
        int64_t *keys = allocate(rows * length, sizeof *keys),
                *positions = allocate(rows * keep, sizeof *keys);
        for (int64_t i = 0; i < rows * length; i++) {
            int64_t wide = (random_below(1 << 30) - (1 << 29)) * 17179869143;
            keys[i] = (const int64_t[]){wide, wide % 5, -i, PICK(INT64_MIN, -1, 0, INT64_MAX)}[round % 4];
        }
        run_team(
            run_sort,
            &(braze_sort){.rows = rows, .length = length, .keep = keep, .keys = keys, .positions = positions},
            (int)PICK(1, 3, MOST_THREADS));
        for (int64_t row = 0; row < rows; row++)
            check_row(keys + row * length, length, positions + row * keep, keep);
        free(keys);
        free(positions);
    }
}

int main(void) {
    for_each_variant(test_random_rows);
}
