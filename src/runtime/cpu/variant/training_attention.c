// Attention with dropout, and attention's gradient. Scores are [key][query], a block of queries at a time.
#include "base/dropout.h"
#include "runtime/cpu/variant/exponential.h"
#include "runtime/cpu/variant/product.h"
#include "runtime/cpu/variant/softmax.h"

#include <math.h>
#include <string.h>

// Blocks start at multiples of BLOCK_UNIT, so none divides a block of dropout.
enum { BLOCK_UNIT = 16, QUERIES = 64, KEYS = 96 };

typedef struct Plan {
    const braze_training_attention *attention;
    braze_attention_matrices at;
    int64_t batch;
    Slice queries;
    // The depths in whole vectors.
    int64_t key_stride, value_stride;
    // For the block of queries: as [depth][query], as [query][depth], and the sums of its result.
    real *query_columns, *gradient_columns, *query_rows, *gradient_rows, *sums;
    // [key][query]
    real *scores, *slopes, *extra;
    // For all keys: keys or values in whole vectors, and the sums of their gradients.
    real *packed, *key_sums, *value_sums;
} Plan;

static const real *row_of(braze_matrix matrix, int64_t row) {
    return (const real *)matrix.data + row * matrix.stride;
}

static void pack_rows(braze_matrix from, Slice rows, int64_t columns, real *to) {
    Matrix matrix = {.data = from.data, .row_stride = from.stride, .column_stride = 1};
    matrix_pack(&matrix, rows, (Slice){0, columns}, to, round_up(columns, LANES));
}

static void pack_queries_as_columns(const Plan *plan, braze_matrix from, Slice columns, real *to) {
    Matrix transposed = {.data = from.data, .row_stride = 1, .column_stride = from.stride};
    matrix_pack(&transposed, columns, plan->queries, to, QUERIES);
}

static void store_rows(braze_matrix to, Slice rows, int64_t columns, const real *from, real factor) {
    for (int64_t i = 0; to.data && i < rows.count; i++, from += round_up(columns, LANES))
        for (int64_t j = 0; j < columns; j += LANES)
            store_first((real *)row_of(to, rows.start + i) + j, load(from + j) * factor,
                        smaller(columns - j, LANES));
}

// Element (i, k) is data[i * row_step + k * term_step].
typedef struct Scalars {
    const real *data;
    int64_t rows, terms, row_step, term_step;
} Scalars;

// `right` and `sums` have rows of `stride` elements.
static void multiply(Scalars left, const real *right, int64_t columns, int64_t stride, real *sums,
                     bool accumulate) {
    const real *rows[KEYS];
    point_at_rows(rows, (Rows){left.data, left.row_step}, left.rows);
    product_run(&(Product){.row_count = left.rows,
                           .column_count = columns,
                           .depth = left.terms,
                           .rows = rows,
                           .scalar_step = left.term_step,
                           .panels = right,
                           .panel = TILE_COLUMNS,
                           .panel_step = TILE_COLUMNS,
                           .vector_step = stride,
                           .sums = sums,
                           .sums_stride = stride,
                           .accumulate = accumulate});
}

// The dot products of some rows of `matrix` with the block's queries or gradients.
static void dot_with_queries(const Plan *plan, braze_matrix matrix, Slice keys, int64_t depth,
                             const real *columns, real *to) {
    multiply((Scalars){row_of(matrix, keys.start), keys.count, depth, matrix.stride, 1}, columns,
             plan->queries.count, QUERIES, to, false);
}

// Adds to each query's row of `sums` the packed rows of the keys, weighted by its column of `weights`.
static void add_to_queries(const Plan *plan, const real *weights, Slice keys, int64_t stride) {
    multiply((Scalars){weights, plan->queries.count, keys.count, 1, QUERIES},
             plan->packed + keys.start * stride, stride, stride, plan->sums, true);
}

static void add_to_keys(const Plan *plan, const real *weights, Slice keys, const real *rows, int64_t stride,
                        real *sums) {
    multiply((Scalars){weights, keys.count, plan->queries.count, QUERIES, 1}, rows, stride, stride,
             sums + keys.start * stride, true);
}

static bool is_masked_out(const Plan *plan, Slice keys) {
    braze_matrix mask = plan->at.mask;
    return mask.data && mask_hides_all((Rows){row_of(mask, plan->queries.start) + keys.start, mask.stride},
                                       plan->queries.count, keys.count);
}

static Cut visible_keys(const Plan *plan) {
    int64_t keys = plan->attention->keys, end = plan->queries.start + plan->queries.count;
    return cut_at_most(plan->attention->causal ? smaller(keys, end) : keys, BLOCK_UNIT, KEYS);
}

static void compute_scores(const Plan *plan, Slice keys, real *scores) {
    const braze_training_attention *attention = plan->attention;
    dot_with_queries(plan, plan->at.key, keys, attention->depth, plan->query_columns, scores);
    const real *mask = plan->at.mask.data ? plan->extra : NULL, scale = (real)attention->scale;
    if (mask)
        pack_queries_as_columns(plan, plan->at.mask, keys, plan->extra);
    for (int64_t key = 0; key < keys.count; key++) {
        int64_t too_early = attention->causal ? keys.start + key - plan->queries.start : 0;
        for (int64_t query = 0, at = key * QUERIES; query < plan->queries.count; query += LANES) {
            Vector score = load(scores + at + query) * scale;
            if (mask)
                score += load(mask + at + query);
            store(scores + at + query,
                  too_early > query ? choose(first_lanes(too_early - query), HIDDEN, score) : score);
        }
    }
}

// Leaves in `extra` what dropout multiplies each weight by.
static void compute_gains(const Plan *plan, Slice keys) {
    const uint32_t threshold = dropout_threshold(plan->attention->dropout);
    const real gains[] = {0, (real)dropout_gain(plan->attention->dropout)};
    const uint64_t seed = *(const uint64_t *)plan->at.seed.data;
    for (int64_t key = 0; key < keys.count; key++) {
        for (int64_t query = 0; !(key & DROPOUT_KEY_BITS) && query < round_up(plan->queries.count, LANES);
             query++) {
            if (query & DROPOUT_QUERY_BITS)
                continue;
            uint16_t fields[DROPOUT_BLOCK];
            dropout_block(seed, plan->batch, plan->queries.start + query, keys.start + key, fields);
            FOR_UNROLLED (int i = 0; i < DROPOUT_BLOCK; i++)
                plan->extra[(key + dropout_key_step(i)) * QUERIES + query + dropout_query_step(i)] =
                    gains[fields[i] >= threshold];
        }
    }
}

// ---- forward: a task is a block of queries, which keeps its scores for all keys ----

// Turns the scores into weights, and stores the logsumexp.
static void softmax(const Plan *plan, int64_t keys) {
    for (int64_t query = 0; query < plan->queries.count; query += LANES) {
        real *column = plan->scores + query;
        Vector highest = HIDDEN, total = splat(0);
        for (int64_t key = 0; key < keys; key++)
            highest = maximum(load(column + key * QUERIES), highest);
        highest = score_base(highest);
        for (int64_t key = 0; key < keys; key++) {
            Vector weight = exponential(load(column + key * QUERIES) - highest);
            store(column + key * QUERIES, weight);
            total += weight;
        }
        total = choose((Bits)(total == splat(0)), splat(1), total);
        Vector inverse = 1 / total;
        for (int64_t key = 0; key < keys; key++)
            store(column + key * QUERIES, load(column + key * QUERIES) * inverse);
        for (int lane = 0; plan->at.logsumexp.data && lane < smaller(plan->queries.count - query, LANES);
             lane++)
            ((real *)plan->at.logsumexp.data)[plan->queries.start + query + lane] =
                highest[lane] + BY_TYPE(logf, log)(total[lane]);
    }
}

static void attend(const Plan *plan) {
    const braze_training_attention *attention = plan->attention;
    Cut blocks = visible_keys(plan);
    pack_queries_as_columns(plan, plan->at.query, (Slice){0, attention->depth}, plan->query_columns);
    for (int64_t block = 0; blocks.size > 0 && block < blocks.parts; block++) {
        Slice keys = cut_part(&blocks, block);
        compute_scores(plan, keys, plan->scores + keys.start * QUERIES);
    }
    softmax(plan, blocks.size);
    memset(plan->sums, 0, (size_t)(QUERIES * plan->value_stride) * sizeof(real));
    for (int64_t block = 0; blocks.size > 0 && block < blocks.parts; block++) {
        Slice keys = cut_part(&blocks, block);
        real *weights = plan->scores + keys.start * QUERIES;
        compute_gains(plan, keys);
        for (int64_t key = 0; key < keys.count; key++)
            for (int64_t at = key * QUERIES; at < key * QUERIES + plan->queries.count; at += LANES)
                store(weights + at, load(weights + at) * load(plan->extra + at));
        add_to_queries(plan, weights, keys, plan->value_stride);
    }
    store_rows(plan->at.output, plan->queries, attention->value_depth, plan->sums, 1);
}

static Plan plan_of(const braze_training_attention *attention) {
    return (Plan){.attention = attention,
                  .batch = -1,
                  .key_stride = round_up(attention->depth, LANES),
                  .value_stride = round_up(attention->value_depth, LANES)};
}

void OWN_NAME(dropout_attention_run)(const braze_call *call, const braze_training_attention *attention) {
    Plan plan = plan_of(attention);
    const Piece scratch[] = {PIECE(plan.query_columns, attention->depth * QUERIES),
                             PIECE(plan.sums, QUERIES * plan.value_stride),
                             PIECE(plan.scores, attention->keys * QUERIES), PIECE(plan.extra, KEYS * QUERIES),
                             PIECE(plan.packed, attention->keys * plan.value_stride)};
    if (attention->queries == 0 || !scratch_divide(call, scratch, COUNT_OF(scratch)))
        return;
    Cut queries = cut_at_most(attention->queries, BLOCK_UNIT, QUERIES);
    Tasks tasks = tasks_begin(call, attention->batch * queries.parts);
    for (int64_t task; tasks_claim(&tasks, &task);) {
        plan.queries = cut_part(&queries, take_digit(&task, queries.parts));
        if (plan.batch != task) {
            attention->locate(call, plan.batch = task, &plan.at);
            pack_rows(plan.at.value, (Slice){0, attention->keys}, attention->value_depth, plan.packed);
        }
        attend(&plan);
    }
}

// ---- backward: a task is one of the batch, so that each sum has one thread and one order ----

// For each query of the block.
typedef struct Totals {
    // `expected` is the mean of the weights' gradients, weighted by the weights.
    _Alignas(CACHE_LINE) real logsumexp[QUERIES], expected[QUERIES];
} Totals;

static void begin_queries(const Plan *plan, Totals *totals) {
    const braze_training_attention *attention = plan->attention;
    Slice width = {0, attention->value_depth};
    pack_queries_as_columns(plan, plan->at.query, (Slice){0, attention->depth}, plan->query_columns);
    pack_queries_as_columns(plan, plan->at.output_gradient, width, plan->gradient_columns);
    pack_rows(plan->at.query, plan->queries, attention->depth, plan->query_rows);
    pack_rows(plan->at.output_gradient, plan->queries, width.count, plan->gradient_rows);
    memset(plan->sums, 0, (size_t)(QUERIES * plan->key_stride) * sizeof(real));
    *totals = (Totals){0};
    for (int64_t i = 0; i < plan->queries.count; i++) {
        const real *output = row_of(plan->at.output, plan->queries.start + i);
        Vector sum = splat(0);
        for (int64_t j = 0; j < width.count; j += LANES)
            sum = multiply_add(load_first(output + j, smaller(width.count - j, LANES)),
                               load(plan->gradient_rows + i * plan->value_stride + j), sum);
        for (int lane = 0; lane < LANES; lane++)
            totals->expected[i] += sum[lane];
        totals->logsumexp[i] = row_of(plan->at.logsumexp, 0)[plan->queries.start + i];
    }
}

static void differentiate_block(const Plan *plan, const Totals *totals, Slice keys) {
    const bool drops = plan->at.seed.data;
    compute_scores(plan, keys, plan->scores);
    dot_with_queries(plan, plan->at.value, keys, plan->attention->value_depth, plan->gradient_columns,
                     plan->slopes);
    if (drops)
        compute_gains(plan, keys);
    real *scores = plan->scores, *slopes = plan->slopes;
    for (int64_t query = 0; query < plan->queries.count; query += LANES) {
        Vector logsumexp = load(totals->logsumexp + query), expected = load(totals->expected + query);
        for (int64_t at = query; at < keys.count * QUERIES; at += QUERIES) {
            Vector weight = exponential(load(scores + at) - logsumexp);
            Vector gain = drops ? load(plan->extra + at) : splat(1);
            store(scores + at, weight * gain);
            store(slopes + at, weight * (load(slopes + at) * gain - expected));
        }
    }
    if (plan->at.value_gradient.data)
        add_to_keys(plan, scores, keys, plan->gradient_rows, plan->value_stride, plan->value_sums);
    if (plan->at.key_gradient.data)
        add_to_keys(plan, slopes, keys, plan->query_rows, plan->key_stride, plan->key_sums);
    add_to_queries(plan, slopes, keys, plan->key_stride);
    braze_matrix mask = plan->at.mask_gradient;
    if (mask.data)
        copy_transposed((Rows){slopes, QUERIES}, keys.count, plan->queries.count,
                        (real *)row_of(mask, plan->queries.start) + keys.start, mask.stride);
}

static void differentiate(Plan *plan) {
    const braze_training_attention *attention = plan->attention;
    Slice all_keys = {0, attention->keys};
    pack_rows(plan->at.key, all_keys, attention->depth, plan->packed);
    memset(plan->key_sums, 0, (size_t)(all_keys.count * plan->key_stride) * sizeof(real));
    memset(plan->value_sums, 0, (size_t)(all_keys.count * plan->value_stride) * sizeof(real));
    for (int64_t i = 0; plan->at.mask_gradient.data && i < attention->queries; i++)
        memset((real *)row_of(plan->at.mask_gradient, i), 0, (size_t)all_keys.count * sizeof(real));

    Cut queries = cut_at_most(attention->queries, BLOCK_UNIT, QUERIES);
    for (int64_t part = 0; queries.size > 0 && part < queries.parts; part++) {
        plan->queries = cut_part(&queries, part);
        Totals totals;
        begin_queries(plan, &totals);
        Cut blocks = visible_keys(plan);
        for (int64_t block = 0; blocks.size > 0 && block < blocks.parts; block++) {
            Slice keys = cut_part(&blocks, block);
            if (!is_masked_out(plan, keys))
                differentiate_block(plan, &totals, keys);
        }
        store_rows(plan->at.query_gradient, plan->queries, attention->depth, plan->sums,
                   (real)attention->scale);
    }
    store_rows(plan->at.key_gradient, all_keys, attention->depth, plan->key_sums, (real)attention->scale);
    store_rows(plan->at.value_gradient, all_keys, attention->value_depth, plan->value_sums, 1);
}

void OWN_NAME(attention_gradient_run)(const braze_call *call, const braze_training_attention *attention) {
    Plan plan = plan_of(attention);
    const Piece scratch[] = {PIECE(plan.query_columns, QUERIES * plan.key_stride),
                             PIECE(plan.gradient_columns, QUERIES * plan.value_stride),
                             PIECE(plan.query_rows, QUERIES * plan.key_stride),
                             PIECE(plan.gradient_rows, QUERIES * plan.value_stride),
                             PIECE(plan.sums, QUERIES * plan.key_stride),
                             PIECE(plan.scores, KEYS * QUERIES),
                             PIECE(plan.slopes, KEYS * QUERIES),
                             PIECE(plan.extra, KEYS * QUERIES),
                             PIECE(plan.packed, attention->keys * plan.key_stride),
                             PIECE(plan.key_sums, attention->keys * plan.key_stride),
                             PIECE(plan.value_sums, attention->keys * plan.value_stride)};
    if (!scratch_divide(call, scratch, COUNT_OF(scratch)))
        return;
    Tasks tasks = tasks_begin(call, attention->batch);
    while (tasks_claim(&tasks, &plan.batch)) {
        attention->locate(call, plan.batch, &plan.at);
        differentiate(&plan);
    }
}
