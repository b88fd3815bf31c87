// Convolution as a product whose rows point into a window of the input. A task is a box of pixels and
// some output channels. It sums over blocks of taps and input channels, which follow from the description
// alone, filling the window once for each block and then stepping through the panels of weights.
#include "runtime/cpu/variant/depthwise.h"
#include "runtime/cpu/variant/ending.h"
#include "runtime/cpu/variant/matmul.h"
#include "runtime/cpu/variant/winograd.h"

enum {
    BLOCK_DEPTH = 288,
    LEAST_BLOCK_CHANNELS = 32,
    MOST_BLOCK_DEPTH = 1024,
    MOST_BLOCK_TAPS = 256,
    // Taps further apart than this share too little input to share a window.
    MOST_WINDOW_DILATION = 4,
    // Blocks of channels are whole vectors on every target.
    CHANNEL_UNIT = 16,
    TASK_PIXELS = 256,
    TASK_COLUMNS = 1024,
    TASK_SUMS = 256 * 1024 / REAL_BYTES,
    WINDOW_ELEMENTS = 256 * 1024 / REAL_BYTES,
    FINISH_COLUMNS = 64,
    // For cut_for_threads. A pixel's place in the window serves all the taps of a block, and Winograd's
    // transform doubles the cost of a column of weights.
    PIXEL_COST = 2,
    WINDOW_COST = 64,
    COLUMN_COST = 16,
};

typedef struct Plan {
    const braze_call *call;
    const braze_convolution *convolution;
    Boxes boxes;
    Cut columns, channels;
    int64_t block_taps[3];
    // Elements in one panel of weights, and in a row of `sums`.
    int64_t panel_size, sums_stride;
    real *window, *sums;
    bool by_winograd;
    Winograd winograd;
} Plan;

typedef struct Task {
    Box box;
    Matrix image;
    int64_t group, blocks;
    Slice columns;
    Cut taps[3];
} Task;

typedef struct Block {
    Slice taps[3], channels;
    // For the task's first panel.
    const real *weights;
} Block;

static void plan_blocks(Plan *plan) {
    const braze_convolution *convolution = plan->convolution;
    int64_t inputs = convolution->group_inputs, taps = 1;
    int64_t most_taps =
        smaller(MOST_BLOCK_DEPTH / larger(smaller(inputs, LEAST_BLOCK_CHANNELS), 1), MOST_BLOCK_TAPS);
    plan->panel_size = inputs * convolution->panel;
    for (int d = 2; d >= 0; d--) {
        bool apart = convolution->dilation[d] > MOST_WINDOW_DILATION;
        plan->block_taps[d] = apart ? 1 : smaller(convolution->taps[d], most_taps / taps);
        taps *= plan->block_taps[d];
        plan->panel_size *= convolution->taps[d];
    }
    if (plan->by_winograd) {
        plan->channels = cut_at_most(inputs, CHANNEL_UNIT, WINOGRAD_DEPTH);
        plan->boxes = boxes_of_tiles(convolution, WINOGRAD_TILES);
    } else {
        plan->channels = cut_at_most(inputs, CHANNEL_UNIT, larger(BLOCK_DEPTH / taps, LEAST_BLOCK_CHANNELS));
        plan->boxes = boxes_plan(convolution, plan->block_taps, 1, TASK_PIXELS,
                                 WINDOW_ELEMENTS / larger(cut_longest(&plan->channels), 1));
    }
    plan->columns = cut_at_most(convolution->group_outputs, convolution->panel,
                                smaller(TASK_SUMS / plan->boxes.most_pixels, TASK_COLUMNS));
    boxes_share(&plan->boxes, &plan->columns, convolution->groups, plan->call->threads,
                PIXEL_COST + WINDOW_COST / (double)taps, plan->by_winograd ? 2 * COLUMN_COST : COLUMN_COST);
    // An odd number of vectors, so that the rows spread over the cache's sets.
    plan->sums_stride = (divide_up(cut_longest(&plan->columns), LANES) | 1) * LANES;
}

static bool claim_task(const Plan *plan, Tasks *tasks, Task *task) {
    do {
        int64_t index;
        if (!tasks_claim(tasks, &index))
            return false;
        task->columns = cut_part(&plan->columns, take_digit(&index, plan->columns.parts));
        task->group = take_digit(&index, plan->convolution->groups);
        box_open(&plan->boxes, index, &task->box);
    } while (task->box.pixels == 0);
    task->image = matrix_open(plan->call, &plan->convolution->input, task->box.image);
    task->blocks = plan->channels.parts;
    for (int d = 0; d < 3; d++) {
        task->taps[d] = cut_at_most(task->box.axes[d].taps, 1, plan->block_taps[d]);
        task->blocks *= task->taps[d].parts;
    }
    return true;
}

static Block block_of(const Plan *plan, const Task *task, int64_t index) {
    const braze_convolution *convolution = plan->convolution;
    Block block = {.channels = cut_part(&plan->channels, take_digit(&index, plan->channels.parts))};
    int64_t offset = block.channels.start * convolution->panel,
            pitch = convolution->group_inputs * convolution->panel;
    for (int d = 2; d >= 0; d--) {
        const Axis *axis = &task->box.axes[d];
        block.taps[d] = cut_part(&task->taps[d], take_digit(&index, task->taps[d].parts));
        offset += (axis->first_tap + block.taps[d].start * axis->tap_step) * pitch;
        pitch *= convolution->taps[d];
    }
    int64_t panel = task->group * divide_up(convolution->group_outputs, convolution->panel) +
                    task->columns.start / convolution->panel;
    block.weights = (const real *)convolution->weights + panel * plan->panel_size + offset;
    return block;
}

static Prefetch prefetch_block(const Plan *plan, const Block *block, const real *weights) {
    const braze_convolution *convolution = plan->convolution;
    if (convolution->transposed)
        return (Prefetch){0};
    return prefetch_runs(weights, block->channels.count * convolution->panel,
                         convolution->group_inputs * convolution->panel,
                         block->taps[0].count * block->taps[1].count * block->taps[2].count);
}

static void point_at_pixels(const Plan *plan, const Box *box, const Window *window, const real **rows) {
    const int64_t *pitch = window->output_pitch;
    for (int64_t z = 0; z < box->outputs[0].count; z++)
        for (int64_t y = 0; y < box->outputs[1].count; y++, rows += box->outputs[2].count)
            point_at_rows(rows, (Rows){plan->window + z * pitch[0] + y * pitch[1], pitch[2]},
                          box->outputs[2].count);
}

static void list_segments(const Plan *plan, const Box *box, const Block *block, const Window *window,
                          Segment *segments, Product *product) {
    const braze_convolution *convolution = plan->convolution;
    int64_t steps[3], pitch = convolution->group_inputs * convolution->panel;
    for (int d = 2; d >= 0; d--) {
        steps[d] = box->axes[d].tap_step * pitch;
        pitch *= convolution->taps[d];
    }
    // With few channels, the taps of a line follow each other in both operands and make one segment.
    bool joined = window->tap_pitch[2] == convolution->group_inputs && plan->channels.parts == 1 &&
                  !convolution->transposed && !plan->by_winograd;
    product->depth = block->channels.count * (joined ? block->taps[2].count : 1);
    product->segments = segments;
    product->segment_count = 0;
    for (int64_t z = 0; z < block->taps[0].count; z++)
        for (int64_t y = 0; y < block->taps[1].count; y++)
            for (int64_t x = 0; x < (joined ? 1 : block->taps[2].count); x++)
                segments[product->segment_count++] =
                    (Segment){z * window->tap_pitch[0] + y * window->tap_pitch[1] + x * window->tap_pitch[2],
                              z * steps[0] + y * steps[1] + x * steps[2]};
}

static Window fill_window(const Plan *plan, const Task *task, const Block *block, Winograd *winograd) {
    const braze_convolution *convolution = plan->convolution;
    Slice channels = {task->group * convolution->group_inputs + block->channels.start, block->channels.count};
    if (!plan->by_winograd)
        return window_fill(convolution, &task->image, &task->box, block->taps, channels, plan->window,
                           channels.count);
    Box tiles = task->box;
    winograd->height = tiles.outputs[1].count;
    winograd->width = tiles.outputs[2].count;
    winograd->channels = channels.count;
    for (int d = 1; d < 3; d++)
        tiles.outputs[d].count = round_up(tiles.outputs[d].count, 2);
    Window window = window_fill(convolution, &task->image, &tiles, block->taps, channels, plan->window,
                                round_up(channels.count, LANES));
    winograd_take_window(winograd, plan->window, &window);
    return window;
}

static void run_by_winograd(const Winograd *winograd, const Product *product) {
    bool finite = winograd_multiply(winograd, product);
    if (!finite) {
        Product direct = *product;
        direct.sums = winograd->direct;
        direct.sums_stride = TILE_COLUMNS;
        direct.accumulate = false;
        product_run(&direct);
    }
    winograd_deliver(winograd, product, !finite);
}

// `after` is what the next block will read first.
static void run_block(const Plan *plan, const Task *task, int64_t index, const Block *block, Prefetch after) {
    const braze_convolution *convolution = plan->convolution;
    const real *rows[TASK_PIXELS];
    Segment segments[MOST_BLOCK_TAPS];
    Winograd winograd = plan->winograd;
    Window window = fill_window(plan, task, block, &winograd);
    Product product = {.row_count = task->box.pixels,
                       .rows = rows,
                       .scalar_step = 1,
                       .panels = block->weights,
                       .panel = convolution->panel,
                       .vector_step = convolution->panel,
                       .sums_stride = plan->sums_stride,
                       .accumulate = index > 0};
    point_at_pixels(plan, &task->box, &window, rows);
    list_segments(plan, &task->box, block, &window, segments, &product);

    int64_t first_column = task->group * convolution->group_outputs + task->columns.start;
    bool is_whole = index + 1 == task->blocks;
    bool ends = is_whole && !plan->by_winograd && box_run(convolution, &task->box) == task->box.pixels &&
                convolution->panel % LANES == 0;
    const braze_ending *ending = ends ? convolution->ending : NULL;
    int64_t first_row = box_result_row(convolution, &task->box, 0, 0, 0);
    for (int64_t done = 0, finished = 0; done < task->columns.count; product.panels += plan->panel_size) {
        product.column_count = smaller(task->columns.count - done, convolution->panel);
        product.sums = plan->sums + done;
        product.ending = ending_from(ending, task->box.image, first_row,
                                     (Slice){first_column + done, product.column_count});
        done += product.column_count;
        bool last = done == task->columns.count;
        product.prefetch = last ? after : prefetch_block(plan, block, product.panels + plan->panel_size);
        if (plan->by_winograd)
            run_by_winograd(&winograd, &product);
        else
            product_run(&product);
        if (product.ending.result) {
            finished = done;
        } else if (is_whole && (last || done - finished >= FINISH_COLUMNS)) {
            box_finish(plan->call, convolution, &task->box, (Slice){first_column + finished, done - finished},
                       plan->sums + finished, plan->sums_stride);
            finished = done;
        }
    }
}

static bool take_scratch(Plan *plan) {
    int64_t channels = cut_longest(&plan->channels), pixels = plan->boxes.most_pixels;
    int64_t pitch = plan->by_winograd ? round_up(channels, LANES) : channels;
    int64_t tiles =
        divide_up(cut_longest(&plan->boxes.cuts[1]), 2) * divide_up(cut_longest(&plan->boxes.cuts[2]), 2);
    Winograd *winograd = &plan->winograd;
    enum { WITHOUT_WINOGRAD = 2 };
    const Piece scratch[] = {
        PIECE(plan->window, plan->boxes.most_window_pixels * pitch),
        PIECE(plan->sums, pixels * plan->sums_stride),
        PIECE(winograd->inputs, WINOGRAD_POINTS * winograd_plane(tiles, channels)),
        PIECE(winograd->weights, WINOGRAD_POINTS * winograd_plane(channels, plan->convolution->panel)),
        PIECE(winograd->products, WINOGRAD_POINTS * winograd_plane(tiles, TILE_COLUMNS)),
        PIECE(winograd->outputs, pixels * TILE_COLUMNS),
        PIECE(winograd->direct, pixels * TILE_COLUMNS)};
    return scratch_divide(plan->call, scratch, plan->by_winograd ? COUNT_OF(scratch) : WITHOUT_WINOGRAD);
}

static void run_windowed(const braze_call *call, const braze_convolution *convolution) {
    Plan plan = {.call = call,
                 .convolution = convolution,
                 .by_winograd = REAL_BITS == 32 && winograd_suits(convolution)};
    plan_blocks(&plan);
    Tasks tasks = tasks_begin(call, plan.boxes.count * convolution->groups * plan.columns.parts);
    Task next;
    if (!claim_task(&plan, &tasks, &next) || !take_scratch(&plan))
        return;
    Block coming = block_of(&plan, &next, 0);
    for (bool more = true; more;) {
        Task task = next;
        for (int64_t index = 0; index < task.blocks; index++) {
            Block block = coming;
            if (index + 1 < task.blocks)
                coming = block_of(&plan, &task, index + 1);
            else if ((more = claim_task(&plan, &tasks, &next)))
                coming = block_of(&plan, &next, 0);
            bool fresh = coming.weights != block.weights;
            run_block(&plan, &task, index, &block,
                      fresh ? prefetch_block(&plan, &coming, coming.weights) : (Prefetch){0});
        }
    }
}

static bool is_matmul(const braze_convolution *convolution) {
    for (int d = 0; d < 3; d++)
        if (convolution->taps[d] != 1 || convolution->stride[d] != 1 || convolution->padding[d] != 0 ||
            convolution->input_size[d] != convolution->output_size[d])
            return false;
    return convolution->groups == 1 && convolution->group_inputs > 0;
}

void OWN_NAME(convolution_run)(const braze_call *call, const braze_convolution *convolution) {
    int64_t pixels = convolution->output_size[0] * convolution->output_size[1] * convolution->output_size[2];
    if (convolution->images == 0 || pixels == 0 || convolution->groups * convolution->group_outputs == 0)
        return;
    if (is_matmul(convolution)) {
        braze_matmul matmul = {.batch = convolution->images,
                               .m = pixels,
                               .n = convolution->group_outputs,
                               .k = convolution->group_inputs,
                               .left = convolution->input,
                               .panel = convolution->panel,
                               .finish = convolution->finish,
                               .ending = convolution->ending};
        matmul_blocked(call, &matmul, convolution->weights);
    } else if (depthwise_suits(convolution)) {
        depthwise_run(call, convolution);
    } else {
        run_windowed(call, convolution);
    }
}
