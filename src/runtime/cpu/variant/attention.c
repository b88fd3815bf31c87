// A task is a block of queries. It meets the keys a block at a time, and keeps only that block's scores.
#include "runtime/cpu/variant/dot.h"
#include "runtime/cpu/variant/product.h"
#include "runtime/cpu/variant/simd.h"
#include "runtime/cpu/variant/softmax.h"

#include <math.h>

enum {
    BLOCK_KEYS = 96,
    // Up to this many queries are too few to put in lanes, and take dot products with the keys instead.
    FEW_QUERIES = (LANES + 3) / 4,
};

typedef struct Plan {
    const braze_attention *attention;
    bool few, masked, mask_shared;
    // The depths in whole vectors.
    int64_t key_stride, value_stride;
    real *queries, *keys, *values, *mask, *mask_columns, *scores, *sums;
} Plan;

typedef struct Task {
    Softmax softmax;
    Matrix key, value, mask;
    Span queries;
    // [query][depth] if they are few, and otherwise [depth][query].
    Rows query;
    bool started;
} Task;

static bool all_hidden(Rows mask, int64_t rows, int64_t columns) {
    // From the corner that a causal mask shows first.
    for (int64_t i = rows - 1; i >= 0; i--) {
        const real *row = mask.data + i * mask.stride;
        if (row[0] != -INFINITY)
            return false;
        Bits shown = {0};
        for (int64_t j = 0; j < columns; j += LANES)
            shown |= first_lanes(columns - j) &
                     (Bits)(load_first(row + j, smaller(columns - j, LANES)) != splat(-INFINITY));
        real_bits any = 0;
        for (int lane = 0; lane < LANES; lane++)
            any |= shown[lane];
        if (any)
            return false;
    }
    return true;
}

// Puts the block's mask into `scores`. False if it hides every key from every query.
static bool ready_mask(const Plan *plan, const Task *task, Span keys, Scores *scores) {
    Span rows = {task->queries.start, plan->mask_shared ? 1 : task->queries.count};
    Rows mask = matrix_rows(&task->mask, rows, keys, plan->mask, BLOCK_KEYS);
    if (all_hidden(mask, rows.count, keys.count))
        return false;
    scores->mask_shared = plan->mask_shared;
    scores->mask = plan->mask_shared ? mask.data : plan->mask_columns;
    if (plan->mask_shared)
        return true;
    Matrix block = {.data = mask.data, .row_stride = mask.stride, .column_stride = 1};
    Span all_queries = {0, rows.count}, all_keys = {0, keys.count};
    if (plan->few) {
        matrix_copy(&block, all_queries, all_keys, plan->mask_columns, scores->stride);
    } else {
        block = matrix_transposed(block);
        matrix_pack(&block, all_keys, all_queries, plan->mask_columns, scores->stride);
    }
    return true;
}

static void compute_weights(const Plan *plan, Task *task, Span keys, const Scores *scores) {
    const braze_attention *attention = plan->attention;
    Rows key = matrix_rows(&task->key, keys, (Span){0, attention->depth}, plan->keys, plan->key_stride);
    if (plan->few) {
        dot_run(&(Dot){task->query, key, scores->queries, keys.count, attention->depth, scores->data,
                       scores->stride, false});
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
                   .prefetch = prefetch_rectangle(&task->value, keys, (Span){0, attention->value_depth})});
    softmax_update_columns(&task->softmax, scores);
}

static void add_values(const Plan *plan, Task *task, Span keys, const Scores *scores) {
    const braze_attention *attention = plan->attention;
    Span depth = {0, attention->value_depth};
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
    int64_t next = keys.start + keys.count;
    Span coming = {next, plan->few ? 0 : smaller(attention->keys - next, BLOCK_KEYS)};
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
                           .prefetch = prefetch_rectangle(&task->key, coming, (Span){0, attention->depth})});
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

static void run_task(const braze_call *call, const Plan *plan, int64_t batch, Span queries) {
    const braze_attention *attention = plan->attention;
    Task task = {.key = matrix_open(call, &attention->key, batch),
                 .value = matrix_open(call, &attention->value, batch),
                 .mask = matrix_open(call, &attention->mask, batch),
                 .queries = queries};
    softmax_begin(&task.softmax);
    Matrix query = matrix_open(call, &attention->query, batch);
    Span depth = {0, attention->depth};
    int64_t stride = plan->few ? BLOCK_KEYS : round_up(queries.count, LANES);
    if (plan->few) {
        task.query = matrix_rows(&query, queries, depth, plan->queries, plan->key_stride);
    } else {
        query = matrix_transposed(query);
        matrix_pack(&query, depth, queries, plan->queries, stride);
        task.query = (Rows){plan->queries, stride};
    }
    int64_t visible =
        attention->causal ? smaller(attention->keys, queries.start + queries.count) : attention->keys;
    Cut blocks = cut_at_most(visible, plan->few ? LANES : TILE_ROWS, BLOCK_KEYS);
    for (int64_t block = 0; visible > 0 && block < blocks.parts; block++) {
        Span keys = cut_part(&blocks, block);
        Scores scores = {plan->scores,
                         queries.count,
                         keys.count,
                         stride,
                         (real)attention->scale,
                         NULL,
                         false,
                         attention->causal ? queries.start - keys.start : keys.count};
        if (plan->masked && !ready_mask(plan, &task, keys, &scores))
            continue;
        compute_weights(plan, &task, keys, &scores);
        add_values(plan, &task, keys, &scores);
    }
    finish_task(call, plan, &task, batch);
}

void OWN_NAME(attention_run)(const braze_call *call, const braze_attention *attention) {
    if (attention->queries == 0)
        return;
    Plan plan = {.attention = attention,
                 .few = attention->queries <= FEW_QUERIES,
                 .masked = attention->mask.locate || attention->mask.fetch,
                 .mask_shared =
                     attention->queries == 1 || (attention->mask.locate && attention->mask.row_stride == 0),
                 .key_stride = round_up(attention->depth, LANES),
                 .value_stride = round_up(attention->value_depth, LANES)};
    int64_t block = plan.masked ? BLOCK_KEYS * BLOCK_QUERIES : 0;
    const int64_t sizes[] = {BLOCK_QUERIES * plan.key_stride,
                             BLOCK_KEYS * plan.key_stride,
                             BLOCK_KEYS * plan.value_stride,
                             block,
                             block,
                             (int64_t)BLOCK_KEYS * BLOCK_QUERIES,
                             BLOCK_QUERIES * plan.value_stride};
    real **const buffers[] = {&plan.queries,      &plan.keys,   &plan.values, &plan.mask,
                              &plan.mask_columns, &plan.scores, &plan.sums};
    if (!scratch_split(call, 7, sizes, buffers))
        return;
    Cut queries = cut_at_most(attention->queries, LANES, BLOCK_QUERIES);
    Tasks tasks = tasks_begin(call, attention->batch * queries.parts);
    for (int64_t task; tasks_claim(&tasks, &task);) {
        // Under a causal mask the last queries have the most to do, so they go first.
        Span span = cut_part(&queries, queries.parts - 1 - take_digit(&task, queries.parts));
        run_task(call, &plan, task, span);
    }
}
