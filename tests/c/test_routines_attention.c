#include "routines_harness.h"

typedef enum Masking { NO_MASK, BIAS, PADDING, BAND, LOWEST, MASKING_COUNT } Masking;

static void run_attention(const braze_call *call, const void *description) {
    call->routines->attention(call, description);
}

static double mask_value(Masking masking, int64_t query, int64_t key, int64_t keys) {
    if (masking == PADDING)
        return key < keys / 3 ? 0 : -INFINITY;
    if (masking == BAND)
        return query % 5 != 3 && key > query + 100 && key < query + 140 ? 0 : -INFINITY;
    return query % 5 != 3 && key >= keys / 2 ? 0 : current.real == BRAZE_REAL_F64 ? -DBL_MAX : -FLT_MAX;
}

static void check_query(const braze_attention *a, int64_t batch, int64_t query) {
    const Array *q = &current.operands[0], *k = &current.operands[1], *v = &current.operands[2];
    int64_t keys = a->causal ? smaller(a->keys, query + 1) : a->keys;
    double *weights = allocate(keys, sizeof *weights), highest = -INFINITY;
    // Wider than the routine's float64, whose blocked sums are better than a running one.
    long double total = 0;
    for (int64_t key = 0; key < keys; key++) {
        for (int64_t i = 0; i < a->depth; i++)
            weights[key] += get(q, batch, query, i) * get(k, batch, key, i);
        weights[key] *= a->scale;
        if (a->mask.locate || a->mask.fetch)
            weights[key] += get(&current.operands[3], batch, query, key);
        highest = fmax(highest, weights[key]);
    }
    for (int64_t key = 0; key < keys; key++) {
        weights[key] = weights[key] == -INFINITY ? 0 : exp(weights[key] - highest);
        total += weights[key];
    }
    for (int64_t j = 0; j < a->value_depth; j++) {
        long double sum = 0;
        for (int64_t key = 0; key < keys; key++)
            sum += weights[key] * get(v, batch, key, j);
        require_close(get(&current.result, batch, query, j), total == 0 ? 0 : (double)(sum / total),
                      total == 0 ? 0 : 2);
    }
    double logsumexp = total == 0 ? 0 : highest + log((double)total);
    require_close(read_element(a->logsumexp, batch * a->queries + query), logsumexp, 2 + fabs(logsumexp));
    free(weights);
}

static braze_operand random_operand(int slot, int64_t batch, int64_t rows, int64_t columns) {
    Form form = random_below(2) ? BY_ROWS : (Form)random_below(FORM_COUNT);
    return install(slot, random_array(batch, rows, columns, form), form);
}

static void check(braze_attention a, Masking masking) {
    DESCRIBE("%ld x %ld queries, %ld keys, depths %ld and %ld, causal %d, masking %d", a.batch, a.queries,
             a.keys, a.depth, a.value_depth, a.causal, masking);
    a.query = random_operand(0, a.batch, a.queries, a.depth);
    a.key = random_operand(1, a.batch, a.keys, a.depth);
    a.value = random_operand(2, a.batch, a.keys, a.value_depth);
    if (masking != NO_MASK)
        a.mask = random_operand(3, a.batch, a.queries, a.keys);
    for (int64_t at = 0; masking > BIAS && at < a.batch * a.queries * a.keys; at++) {
        int64_t query = at / a.keys % a.queries, key = at % a.keys;
        set(&current.operands[3], at / a.keys / a.queries, query, key,
            mask_value(masking, query, key, a.keys));
    }
    a.mask_shared = masking == PADDING || (a.mask.locate && a.mask.row_stride == 0);
    // Blocks that are wholly hidden are never read, so NaN goes only where some key is visible.
    if (masking <= BIAS && random_below(3) == 0)
        set_somewhere(&current.operands[PICK(0, 1, masking == BIAS ? 3 : 0)], NAN);
    a.logsumexp = allocate(a.batch * a.queries, element_bytes());
    run_teams(run_attention, &a, a.batch, a.queries, a.value_depth, a.value_depth);
    for (int64_t at = 0; at < a.batch * a.queries; at++)
        check_query(&a, at / a.queries, at % a.queries);
    free(a.logsumexp);
}

static void test_random_shapes(void) {
    for (int done = 0; done < 150;) {
        braze_attention a = {.real = current.real, .finish = finish};
        a.batch = PICK(1, 1, 2, 5);
        a.queries = PICK(0, 1, 1, 2, 4, 5, 16, 33, 70, 197);
        a.keys = PICK(0, 1, 3, 17, 32, 96, 97, 197, 400);
        a.depth = PICK(0, 1, 5, 16, 32, 40, 64);
        a.value_depth = PICK(0, 1, 7, 16, 32, 64, 80);
        a.scale = (double)PICK(1, 1, 2, -1) / sqrt((double)a.depth + 1);
        a.causal = random_below(3) == 0;
        if (a.batch * a.queries * a.keys * (a.depth + a.value_depth + 16) < 1500000)
            check(a, (Masking)(done++ % MASKING_COUNT));
    }
}

static void test_decoding_over_many_keys(void) {
    for (int done = 0; done < 20; done++) {
        braze_attention a = {.real = current.real, .scale = 0.2, .finish = finish};
        a.batch = PICK(1, 3);
        a.queries = PICK(1, 2, 3, 8);
        a.keys = PICK(384, 700, 2000);
        a.depth = 16;
        a.value_depth = PICK(7, 16);
        check(a, (Masking)(done % MASKING_COUNT));
    }
}

// With scores 0 and x and values 0 and 1, the result is e^x / (1 + e^x), which for these x rounds to e^x.
static void test_exponential_is_within_two_ulp(void) {
    enum { QUERIES = 20000 };
    DESCRIBE("exponential");
    Array query = random_array(1, QUERIES, 1, BY_ROWS), pair = random_array(1, 2, 1, BY_ROWS);
    double range = current.real == BRAZE_REAL_F64 ? 660 : 45;
    for (int64_t i = 0; i < QUERIES; i++)
        set(&query, 0, i, 0, -40 - range * (double)i / QUERIES);
    set(&pair, 0, 0, 0, 0);
    set(&pair, 0, 1, 0, 1);
    braze_operand both = install(1, pair, BY_ROWS);
    braze_attention a = {current.real, 1,          QUERIES,         2, 1, 1, install(0, query, BY_ROWS), both,
                         both,         .scale = 1, .finish = finish};
    run_teams(run_attention, &a, 1, QUERIES, 1, 1);
    for (int64_t i = 0; i < QUERIES; i++) {
        double expected = exp(get(&query, 0, i, 0));
        REQUIRE(fabs(get(&current.result, 0, i, 0) - expected) <= 2 * ldexp(epsilon(), ilogb(expected)));
    }
}

int main(void) {
    for_each_variant(test_random_shapes);
    for_each_variant(test_decoding_over_many_keys);
    for_each_variant(test_exponential_is_within_two_ulp);
}
