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

static void check_product(braze_matmul *matmul, const Array *left, const Array *right) {
    int64_t m = matmul->m, n = matmul->n;
    run_teams(run_matmul, matmul, matmul->batch, m, n, n);
    check_ending(run_matmul, matmul, &matmul->ending);
    for (int64_t at = 0; at < matmul->batch * m * n; at++) {
        double sum = 0, scale = 0;
        for (int64_t i = 0; i < matmul->k; i++) {
            double term = get(left, at / (m * n), at / n % m, i) * get(right, at / (m * n), i, at % n);
            sum += term;
            scale += fabs(term);
        }
        require_close(read_element(current.result.data, at), sum, scale);
    }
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
        current.real,    batch, m, n, k, install(0, left, left_form), install(1, right, right_form),
        .finish = finish};
    if (right_form == PACKED) {
        matmul.panel = target_panel_width(current.target, element_bytes(), n, false);
        matmul.right = install(2, pack(&right, matmul.panel), BY_ROWS);
    }
    check_product(&matmul, &left, &right);
}

// ---- compact weights ----

static const void *compact_weights;

static const void *locate_compact(const braze_call *call, int64_t batch) {
    (void)call, (void)batch;
    return compact_weights;
}

// Stores random bits that are a finite number, and returns it.
static double random_element(void *data, int64_t at, braze_element element) {
    if (element == BRAZE_ELEMENT_I8)
        return ((int8_t *)data)[at] = (int8_t)(random_below(256) - 128);
    if (element == BRAZE_ELEMENT_REAL)
        return ((float *)data)[at] = (float)random_below(1 << 24) * 0x1p-26F;
    bool half = element == BRAZE_ELEMENT_F16;
    int bits = half ? 10 : 7, bias = half ? 15 : 127, exponent = bias - (int)PICK(0, 1, 2, 3, 14, 15);
    int fraction = (int)random_below(1 << bits), negative = (int)random_below(2);
    ((uint16_t *)data)[at] = (uint16_t)(negative << 15 | exponent << bits | fraction);
    return ldexp((1 - 2 * negative) * (fraction + (exponent ? 1 << bits : fraction)), exponent - bias - bits);
}

// Multiplies `right` by random scales, after taking off random zeros.
static braze_scaling random_scaling(Array *right) {
    braze_scaling scaling = {.group = PICK(16, 32, 48, 128, right->rows),
                             .scale_element = (int32_t)random_below(3)};
    int64_t groups = scaling.scale_stride = scaling.zero_stride = divide_up(right->rows, scaling.group);
    int64_t symmetric = PICK(0, 1, 2) * right->columns * groups / 2;
    void *scales = allocate(right->columns * groups, 4);
    int8_t *zeros = random_below(2) ? allocate(right->columns * groups, 1) : NULL;
    for (int64_t at = 0; at < right->columns * groups; at++) {
        double scale = random_element(scales, at, (braze_element)scaling.scale_element);
        double zero = zeros && at >= symmetric ? random_element(zeros, at, BRAZE_ELEMENT_I8) : 0;
        for (int64_t i = at % groups * scaling.group; i < right->rows && i / scaling.group == at % groups;
             i++)
            set(right, 0, i, at / groups, (get(right, 0, i, at / groups) - zero) * scale);
    }
    scaling.scales = scales;
    scaling.zeros = zeros;
    return scaling;
}

static void check_compact(int64_t m, int64_t n, int64_t k, braze_element element, bool scaled) {
    bool by_columns = scaled || random_below(3);
    DESCRIBE("(%ld, %ld, %ld), element %d, scaled %d, by columns %d", m, n, k, element, scaled, by_columns);
    Form left_form = (Form)PICK(BY_ROWS, FETCHED);
    Array left = random_array(1, m, k, left_form), right = random_array(1, k, n, BY_ROWS);
    braze_matmul matmul = {current.real, 1, m, n, k, install(0, left, left_form), .finish = finish};
    matmul.right =
        (braze_operand){locate_compact, by_columns ? 1 : n, by_columns ? k : 1, .element = element};
    void *weights = allocate(n * k, element == BRAZE_ELEMENT_I8 ? 1 : 2);
    for (int64_t at = 0; at < n * k; at++)
        set(&right, 0, by_columns ? at % k : at / n, by_columns ? at / k : at % n,
            random_element(weights, at, element));
    braze_scaling scaling = scaled ? random_scaling(&right) : (braze_scaling){0};
    matmul.right.scaling = scaled ? &scaling : NULL;
    compact_weights = weights;
    check_product(&matmul, &left, &right);
    free(weights);
    free(right.data);
    free((void *)scaling.scales);
    free((void *)scaling.zeros);
}

static void test_compact_weights(void) {
    for (int done = 0; done < 150 && current.real == BRAZE_REAL_F32;) {
        int64_t m = PICK(1, 1, 2, 3, 4, 7, 9, 16, 70), n = PICK(1, 2, 7, 16, 33, 96, 290);
        int64_t k = PICK(1, 3, 16, 27, 64, 130, 257, 576, 4200);
        if (m * n * k > 300000)
            continue;
        int kind = done++ % 6;
        check_compact(m, n, k, (braze_element)smaller(BRAZE_ELEMENT_BF16 + kind, BRAZE_ELEMENT_I8), kind > 2);
    }
}

// ---- weights of the routine's own type ----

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
    require_endings();
}

static void test_sizes_beyond_one_block(void) {
    const Form forms[] = {BY_ROWS, BY_COLUMNS, FETCHED_TRANSPOSED, PACKED};
    for (int i = 0; i < COUNT(forms); i++) {
        check(1, 3, 21, 9001, BY_ROWS, forms[i]);
        check(1, 32, 290, 520, BY_ROWS, forms[i]);
    }
    // Live weights that are taken piece by piece, at each depth.
    const int64_t rows[] = {7, 20, 31, 48, 60, 70};
    for (int i = 0; i < COUNT(rows); i++)
        for (Form form = BY_ROWS; form <= BY_COLUMNS; form++)
            check(1, rows[i], form == BY_ROWS ? PICK(1088, 1100) : 170, form == BY_ROWS ? 131 : 801, BY_ROWS,
                  form);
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
            current.real,    1, 6, 6, DEPTH, install(0, left, SAME_ROWS), install(1, right, form),
            .finish = finish};
        run_teams(run_matmul, &matmul, 1, 6, 6, 6);
        REQUIRE(fabs(get(&current.result, 0, 5, 0) / (0.1 * DEPTH) - 1) < 100 * epsilon());
    }
}

int main(void) {
    for_each_variant(test_every_pair_of_forms);
    for_each_variant(test_sizes_beyond_one_block);
    for_each_variant(test_compact_weights);
    for_each_variant(test_long_sums_stay_accurate);
}
