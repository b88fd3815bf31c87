// A task is a block of queries. It meets the keys a block at a time, and keeps only that block's scores.
// When that would leave threads idle, as in decoding, the blocks of keys are dealt out in turn to several
// tasks, the hands, so each has its share however few are visible. The last thread to finish joins them.
#include "runtime/cpu/variant/dot.h"
#include "runtime/cpu/variant/exponential.h"
#include "runtime/cpu/variant/product.h"
#include "runtime/cpu/variant/softmax.h"

#include <math.h>

enum {
    BLOCK_KEYS = 96,
    // Up to this many queries are too few to put in lanes, and take dot products with the keys instead.
    FEW_QUERIES = (LANES + 3) / 4,
    // The number of hands follows from the sizes alone, so a result's bits do not depend on the team.
    MOST_DEALT_QUERIES = 16,
    WANTED_TASKS = 32,
    KEYS_IN_A_HAND = 2 * BLOCK_KEYS,
};

typedef struct Plan {
    const braze_attention *attention;
    bool few, masked, mask_shared;
    // The depths in whole vectors.
    int64_t key_stride, value_stride;
    real *queries, *keys, *values, *mask, *mask_columns, *scores, *sums;
    int64_t hands;
    // The team's, for each matrix, hand and query: the sums, the highest score and the total.
    real *partials;
} Plan;

typedef struct Task {
    Softmax softmax;
    Matrix key, value, mask;
    Slice queries;
    // [query][depth] if they are few, and otherwise [depth][query].
    Rows query;
    bool started;
} Task;

// Puts the block's mask into `scores`, and leaves off the last keys if one mask hides them from all. False
// if it hides every key from every query.
static bool ready_mask(const Plan *plan, const Task *task, Slice keys, Scores *scores) {
    Slice rows = {task->queries.start, plan->mask_shared ? 1 : task->queries.count};
    Rows mask = matrix_rows(&task->mask, rows, keys, plan->mask, BLOCK_KEYS);
    if (mask_hides_all(mask, rows.count, keys.count))
        return false;
    scores->mask_shared = plan->mask_shared;
    scores->mask = plan->mask_shared ? mask.data : plan->mask_columns;
    if (plan->mask_shared) {
        while (mask.data[scores->keys - 1] == -INFINITY)
            scores->keys--;
        return true;
    }
    Matrix block = {.data = mask.data, .row_stride = mask.stride, .column_stride = 1};
    Slice all_queries = {0, rows.count}, all_keys = {0, keys.count};
    if (plan->few) {
        matrix_copy(&block, all_queries, all_keys, plan->mask_columns, scores->stride);
    } else {
        block = matrix_transposed(block);
        matrix_pack(&block, all_keys, all_queries, plan->mask_columns, scores->stride);
    }
    return true;
}

static void compute_weights(const Plan *plan, Task *task, Slice keys, const Scores *scores) {
    const braze_attention *attention = plan->attention;
    Rows key = matrix_rows(&task->key, keys, (Slice){0, attention->depth}, plan->keys, plan->key_stride);
    if (plan->few) {
        dot_run(&(Dot){.few = task->query,
                       .few_count = scores->queries,
                       .many = rows_as_lines(key),
                       .which = {0, keys.count},
                       .terms = {0, attention->depth},
                       .sums = scores->data,
                       .sums_stride = scores->stride});
        softmax_update_rows(&task->softmax, scores);
        return;
    }
    const real *rows[BLOCK_KEYS];
    point_at_rows(rows, key, keys.count);
    product_run(
        &(Product){.row_count = keys.count,
                   .column_count = scores->queries,
                   .depth = attention->depth,
                   .rows = rows,
                   .scalar_step = 1,
                   .panels = task->query.data,
                   .panel = TILE_COLUMNS,
                   .panel_step = TILE_COLUMNS,
                   .vector_step = task->query.stride,
                   .sums = scores->data,
                   .sums_stride = scores->stride,
                   .prefetch = prefetch_rectangle(&task->value, keys, (Slice){0, attention->value_depth})});
    softmax_update_columns(&task->softmax, scores);
}

static void add_values(const Plan *plan, Task *task, Slice keys, Slice coming, const Scores *scores) {
    const braze_attention *attention = plan->attention;
    Slice depth = {0, attention->value_depth};
    Rows value = {plan->values, plan->value_stride};
    if (matrix_has_rows(&task->value) && depth.count == plan->value_stride &&
        (plan->few || task->value.row_stride == depth.count))
        value = matrix_rows(&task->value, keys, depth, NULL, 0);
    else
        matrix_pack(&task->value, keys, depth, plan->values, plan->value_stride);
    for (int64_t query = 0; task->started && query < scores->queries; query++) {
        real *row = plan->sums + query * plan->value_stride, shrink = task->softmax.shrink[query];
        for (int64_t j = 0; j < depth.count; j += LANES)
            store(row + j, load(row + j) * shrink);
    }
    const real *rows[BLOCK_QUERIES];
    point_at_rows(rows, (Rows){scores->data, plan->few ? scores->stride : 1}, scores->queries);
    product_run(&(Product){.row_count = scores->queries,
                           .column_count = depth.count,
                           .depth = keys.count,
                           .rows = rows,
                           .scalar_step = plan->few ? 1 : scores->stride,
                           .panels = value.data,
                           .panel = TILE_COLUMNS,
                           .panel_step = TILE_COLUMNS,
                           .vector_step = value.stride,
                           .sums = plan->sums,
                           .sums_stride = plan->value_stride,
                           .accumulate = task->started,
                           .prefetch = prefetch_rectangle(&task->key, coming, (Slice){0, attention->depth})});
    task->started = true;
}

static void finish_task(const braze_call *call, const Plan *plan, const Task *task, int64_t batch) {
    const braze_attention *attention = plan->attention;
    for (int64_t query = 0; query < task->queries.count; query++) {
        real total = task->softmax.total[query], *row = plan->sums + query * plan->value_stride;
        real inverse = 1 / total;
        for (int64_t j = 0; j < plan->value_stride; j += LANES)
            store(row + j, total == 0 ? splat(0) : load(row + j) * inverse);
        if (attention->logsumexp)
            ((real *)attention->logsumexp)[batch * attention->queries + task->queries.start + query] =
                total == 0 ? 0 : task->softmax.highest[query] + BY_TYPE(logf, log)(total);
    }
    braze_tile tile = {batch,      task->queries.start, task->queries.count, 0, attention->value_depth,
                       plan->sums, plan->value_stride};
    if (tile.columns > 0)
        attention->finish(call, &tile);
}

static real *partial_of(const Plan *plan, int64_t batch, int64_t hand, int64_t query) {
    return plan->partials +
           ((batch * plan->hands + hand) * plan->attention->queries + query) * (plan->value_stride + LANES);
}

static void keep_hand(const Plan *plan, const Task *task, int64_t batch, int64_t hand) {
    for (int64_t query = 0; query < task->queries.count; query++) {
        real *partial = partial_of(plan, batch, hand, query);
        for (int64_t j = 0; task->started && j < plan->value_stride; j += LANES)
            store(partial + j, load(plan->sums + query * plan->value_stride + j));
        partial[plan->value_stride] = task->softmax.highest[query];
        partial[plan->value_stride + 1] = task->softmax.total[query];
    }
}

static void join_hands(const braze_call *call, const Plan *plan, int64_t batch) {
    const int64_t stride = plan->value_stride;
    Task task = {.queries = {0, plan->attention->queries}};
    for (int64_t query = 0; query < task.queries.count; query++) {
        real highest = -INFINITY, total = 0, *row = plan->sums + query * stride;
        for (int64_t hand = 0; hand < plan->hands; hand++)
            if (partial_of(plan, batch, hand, query)[stride] > highest)
                highest = partial_of(plan, batch, hand, query)[stride];
        for (int64_t j = 0; j < stride; j += LANES)
            store(row + j, splat(0));
        for (int64_t hand = 0; hand < plan->hands; hand++) {
            const real *partial = partial_of(plan, batch, hand, query);
            if (partial[stride + 1] == 0)
                continue;
            Vector shrink = exponential(splat(partial[stride] - highest));
            total += partial[stride + 1] * shrink[0];
            for (int64_t j = 0; j < stride; j += LANES)
                store(row + j, multiply_add(load(partial + j), shrink, load(row + j)));
        }
        task.softmax.highest[query] = highest;
        task.softmax.total[query] = total;
    }
    finish_task(call, plan, &task, batch);
}

static Rows ready_queries(const braze_call *call, const Plan *plan, int64_t batch, Slice queries,
                          int64_t stride) {
    Matrix query = matrix_open(call, &plan->attention->query, batch);
    Slice depth = {0, plan->attention->depth};
    if (plan->few)
        return matrix_rows(&query, queries, depth, plan->queries, plan->key_stride);
    query = matrix_transposed(query);
    matrix_pack(&query, depth, queries, plan->queries, stride);
    return (Rows){plan->queries, stride};
}

static void run_task(const braze_call *call, const Plan *plan, int64_t batch, Slice queries, int64_t hand) {
    const braze_attention *attention = plan->attention;
    Task task = {.key = matrix_open(call, &attention->key, batch),
                 .value = matrix_open(call, &attention->value, batch),
                 .mask = matrix_open(call, &attention->mask, batch),
                 .queries = queries};
    softmax_begin(&task.softmax);
    int64_t stride = plan->few ? BLOCK_KEYS : round_up(queries.count, LANES);
    int64_t visible =
        attention->causal ? smaller(attention->keys, queries.start + queries.count) : attention->keys;
    Cut blocks = cut_at_most(visible, plan->few ? LANES : TILE_ROWS, BLOCK_KEYS);
    for (int64_t block = hand; visible > 0 && block < blocks.parts; block += plan->hands) {
        Slice keys = cut_part(&blocks, block);
        Scores scores = {.data = plan->scores,
                         .queries = queries.count,
                         .keys = keys.count,
                         .stride = stride,
                         .scale = (real)attention->scale,
                         .diagonal = attention->causal ? queries.start - keys.start : keys.count};
        if (plan->masked && !ready_mask(plan, &task, keys, &scores))
            continue;
        int64_t next = keys.start + keys.count;
        bool goes_on = !plan->few && plan->hands == 1 && scores.keys == keys.count;
        Slice coming = {next, goes_on ? smaller(attention->keys - next, BLOCK_KEYS) : 0};
        keys.count = scores.keys;
        if (!task.started)
            task.query = ready_queries(call, plan, batch, queries, stride);
        compute_weights(plan, &task, keys, &scores);
        add_values(plan, &task, keys, coming, &scores);
    }
    if (plan->hands > 1)
        keep_hand(plan, &task, batch, hand);
    else
        finish_task(call, plan, &task, batch);
}

static int64_t count_hands(const braze_attention *attention) {
    if (attention->queries > MOST_DEALT_QUERIES || attention->causal)
        return 1;
    return larger(smaller(divide_up(WANTED_TASKS, attention->batch), attention->keys / KEYS_IN_A_HAND), 1);
}

static void run_hands(const braze_call *call, Plan *plan) {
    const braze_attention *attention = plan->attention;
    int64_t count = attention->batch * plan->hands, done = 0;
    plan->partials =
        call->team_scratch(call, count * attention->queries * (plan->value_stride + LANES) * REAL_BYTES);
    if (!plan->partials)
        return;
    Tasks tasks = tasks_begin(call, count);
    for (int64_t task; tasks_claim(&tasks, &task); done++)
        run_task(call, plan, task % attention->batch, (Slice){0, attention->queries},
                 task / attention->batch);
    if (done > 0 && __atomic_add_fetch(call->finished, done, __ATOMIC_ACQ_REL) == count)
        for (int64_t batch = 0; batch < attention->batch; batch++)
            join_hands(call, plan, batch);
}

void OWN_NAME(attention_run)(const braze_call *call, const braze_attention *attention) {
    if (attention->queries == 0 || attention->batch == 0)
        return;
    Plan plan = {.attention = attention,
                 .few = attention->queries <= FEW_QUERIES,
                 .masked = attention->mask.locate || attention->mask.fetch,
                 .mask_shared = attention->queries == 1 || attention->mask_shared,
                 .hands = count_hands(attention),
                 .key_stride = round_up(attention->depth, LANES),
                 .value_stride = round_up(attention->value_depth, LANES)};
    const int64_t block = (int64_t)BLOCK_KEYS * BLOCK_QUERIES;
    const Piece scratch[] = {
        PIECE(plan.queries, BLOCK_QUERIES * plan.key_stride), PIECE(plan.keys, BLOCK_KEYS * plan.key_stride),
        PIECE(plan.values, BLOCK_KEYS * plan.value_stride),   PIECE(plan.mask, plan.masked ? block : 0),
        PIECE(plan.mask_columns, plan.masked ? block : 0),    PIECE(plan.scores, block),
        PIECE(plan.sums, BLOCK_QUERIES * plan.value_stride)};
    if (!scratch_divide(call, scratch, COUNT_OF(scratch)))
        return;
    if (plan.hands > 1) {
        run_hands(call, &plan);
        return;
    }
    Cut queries = cut_at_most(attention->queries, LANES, BLOCK_QUERIES);
    Tasks tasks = tasks_begin(call, attention->batch * queries.parts);
    for (int64_t task; tasks_claim(&tasks, &task);) {
        // Under a causal mask the last queries have the most to do, so they go first.
        Slice slice = cut_part(&queries, queries.parts - 1 - take_digit(&task, queries.parts));
        run_task(call, &plan, task, slice, 0);
    }
}
