#include "routines_harness.h"

static const Form PACKED = FORM_COUNT;

static void run_matmul(const braze_call *call, const void *description) {
    call->routines->matmul(call, description);
}

static Array pack(const Array *right, int64_t panel) {
    int64_t size = round_up(right->columns, panel) * right->rows;
    Array packed = {.strides = {size}, .data = allocate(right->batch * size, element_bytes())};
    for (int64_t b = 0; b < right->batch; b++)
        for (int64_t k = 0; k < right->rows; k++)
            for (int64_t j = 0; j < right->columns; j++)
                write_element(packed.data, b * size + (j / panel * right->rows + k) * panel + j % panel,
                              get(right, b, k, j));
    return packed;
}

static void check(int64_t batch, int64_t m, int64_t n, int64_t k, Form left_form, Form right_form) {
    DESCRIBE("%ld x (%ld, %ld, %ld), forms %d and %d", batch, m, n, k, left_form, right_form);
    Array left = random_array(batch, m, k, left_form), right = random_array(batch, k, n, right_form);
    if (m > 2 && n > 2 && random_below(3) == 0) {
        set_somewhere(&left, INFINITY);
        set_somewhere(&right, NAN);
        set_somewhere(&right, -INFINITY);
    }
    braze_matmul matmul = {
        current.real, batch, m, n, k, install(0, left, left_form), install(1, right, right_form), 0, finish};
    if (right_form == PACKED) {
        matmul.panel = target_panel_width(current.target, element_bytes(), n, false);
        matmul.right = install(2, pack(&right, matmul.panel), BY_ROWS);
    }
    run_teams(run_matmul, &matmul, batch, m, n, n);
    for (int64_t at = 0; at < batch * m * n; at++) {
        double sum = 0, scale = 0;
        for (int64_t i = 0; i < k; i++) {
            double term = get(&left, at / (m * n), at / n % m, i) * get(&right, at / (m * n), i, at % n);
            sum += term;
            scale += fabs(term);
        }
        require_close(read_element(current.result.data, at), sum, scale);
    }
}

static void test_every_pair_of_forms(void) {
    for (int left = 0; left < FORM_COUNT; left++) {
        for (int right = 0; right <= (int)PACKED; right++) {
            for (int done = 0; done < 8;) {
                int64_t batch = PICK(0, 1, 1, 1, 1, 1, 2, 3, 40);
                int64_t m = PICK(0, 1, 1, 2, 3, 4, 5, 7, 8, 11, 16, 32, 49, 64, 100, 300);
                int64_t n = PICK(0, 1, 1, 2, 4, 7, 16, 24, 33, 64, 96, 144, 161, 288, 530);
                int64_t k = PICK(0, 1, 3, 8, 16, 27, 64, 130, 257, 600);
                if (batch * m * n * (k + 8) > 400000)
                    continue;
                check(batch, m, n, k, (Form)left, (Form)right);
                done++;
            }
        }
    }
}

static void test_sizes_beyond_one_block(void) {
    const Form forms[] = {BY_ROWS, BY_COLUMNS, FETCHED_TRANSPOSED, PACKED};
    for (int i = 0; i < COUNT(forms); i++) {
        check(1, 3, 21, 9001, BY_ROWS, forms[i]);
        check(1, 32, 290, 520, BY_ROWS, forms[i]);
    }
    check(1, 270, 280, 260, BY_ROWS, (Form)PICK(BY_COLUMNS, PACKED));
}

// One running sum of this many equal terms would be wrong by a part in a thousand.
static void test_long_sums_stay_accurate(void) {
    enum { DEPTH = 100000 };
    for (Form form = BY_ROWS; form <= BY_COLUMNS; form++) {
        DESCRIBE("long sum, form %d", form);
        Array left = random_array(1, 6, DEPTH, SAME_ROWS), right = random_array(1, DEPTH, 6, form);
        for (int64_t k = 0; k < DEPTH; k++) {
            set(&left, 0, 0, k, 0.1);
            set(&right, 0, k, 0, 1);
        }
        braze_matmul matmul = {
            current.real, 1, 6, 6, DEPTH, install(0, left, SAME_ROWS), install(1, right, form), 0, finish};
        run_teams(run_matmul, &matmul, 1, 6, 6, 6);
        REQUIRE(fabs(get(&current.result, 0, 5, 0) / (0.1 * DEPTH) - 1) < 100 * epsilon());
    }
}

int main(void) {
    for_each_variant(test_every_pair_of_forms);
    for_each_variant(test_sizes_beyond_one_block);
    for_each_variant(test_long_sums_stay_accurate);
}
