// Each lane is a channel. A strip of neighbouring outputs is summed in registers, so that a vector of
// input is loaded once for all the taps of a line that read it.
#include "runtime/cpu/variant/depthwise.h"

#include "runtime/cpu/variant/simd.h"
#include "runtime/cpu/variant/window.h"

enum {
    // With the weights of MOST_TAPS taps and one input, a strip fits in 16 registers.
    STRIP = 7,
    MOST_TAPS = 7,
    TASK_CHANNELS = 256 / REAL_BYTES,
    WINDOW_ELEMENTS = 64 * 1024 / REAL_BYTES,
};

// What all strips of a box share. Pitches are in elements.
typedef struct Filter {
    int64_t taps[3], weight_pitch[3];
    Window window;
    int64_t sums_pitch;
} Filter;

typedef void StripFunction(const Filter *filter, const real *input, const real *weights, real *to);

// `taps` and `stride` describe the last dimension. Taps of zero stand for any taps, stride and dilation.
INLINE void sum_strip(const Filter *filter, const real *input, const real *weights, real *to,
                      const int length, const int taps, const int stride) {
    Vector sums[STRIP], line_weights[MOST_TAPS];
    FOR_UNROLLED (int i = 0; i < length; i++)
        sums[i] = splat(0);
    const int64_t *pitch = filter->window.tap_pitch;
    for (int64_t z = 0; z < filter->taps[0]; z++) {
        for (int64_t y = 0; y < filter->taps[1]; y++) {
            const real *from = input + z * pitch[0] + y * pitch[1];
            const real *line = weights + z * filter->weight_pitch[0] + y * filter->weight_pitch[1];
            if (taps == 0) {
                for (int64_t x = 0; x < filter->taps[2]; x++, from += pitch[2]) {
                    Vector weight = load(line + x * filter->weight_pitch[2]);
                    FOR_UNROLLED (int i = 0; i < length; i++)
                        sums[i] =
                            multiply_add(load(from + i * filter->window.output_pitch[2]), weight, sums[i]);
                }
                continue;
            }
            FOR_UNROLLED (int x = 0; x < taps; x++)
                line_weights[x] = in_register(load(line + x * filter->weight_pitch[2]));
            FOR_UNROLLED (int position = 0; position < (length - 1) * stride + taps; position++) {
                Vector value = in_register(load(from));
                from += pitch[2];
                FOR_UNROLLED (int i = 0; i < length; i++)
                    if (position >= i * stride && position < i * stride + taps)
                        sums[i] = multiply_add(value, line_weights[position - i * stride], sums[i]);
            }
        }
    }
    const int64_t sums_pitch = filter->sums_pitch;
    FOR_UNROLLED (int i = 0; i < length; i++)
        store(to + i * sums_pitch, sums[i]);
}

#define EACH_FILTER(f) f(3, 1) f(3, 2) f(5, 1) f(5, 2) f(7, 1)
#define DEFINE_STRIP(taps, stride)                                                                    \
    static void strip_##taps##_##stride(const Filter *filter, const real *input, const real *weights, \
                                        real *to) {                                                   \
        sum_strip(filter, input, weights, to, STRIP, taps, stride);                                   \
    }
EACH_FILTER(DEFINE_STRIP)
DEFINE_STRIP(0, 0)

static void single_output(const Filter *filter, const real *input, const real *weights, real *to) {
    sum_strip(filter, input, weights, to, 1, 0, 0);
}

static StripFunction *strip_function(const Axis *axis) {
#define LIST_STRIP(taps, stride) {taps, stride, strip_##taps##_##stride},
    static const struct {
        int taps, stride;
        StripFunction *function;
    } unrolled[] = {EACH_FILTER(LIST_STRIP)};
    for (size_t i = 0; i < sizeof unrolled / sizeof *unrolled; i++)
        if (axis->taps == unrolled[i].taps && axis->stride == unrolled[i].stride && axis->dilation == 1)
            return unrolled[i].function;
    return strip_0_0;
}

static void run_box(const braze_convolution *convolution, const Box *box, Span channels, real *window,
                    real *sums) {
    Filter filter = {.sums_pitch = round_up(channels.count, LANES)};
    Span taps[3];
    int64_t panel_size = convolution->panel, first_weight = 0;
    for (int d = 2; d >= 0; d--) {
        taps[d] = (Span){0, box->axes[d].taps};
        filter.taps[d] = box->axes[d].taps;
        filter.weight_pitch[d] = box->axes[d].tap_step * panel_size;
        first_weight += box->axes[d].first_tap * panel_size;
        panel_size *= convolution->taps[d];
    }
    filter.window = window_fill(convolution, box, taps, channels, window, filter.sums_pitch);

    const real *weights[TASK_CHANNELS / LANES];
    int64_t vectors = filter.sums_pitch / LANES;
    for (int64_t v = 0; v < vectors; v++) {
        int64_t channel = channels.start + v * LANES;
        weights[v] = (const real *)convolution->weights + channel / convolution->panel * panel_size +
                     channel % convolution->panel + first_weight;
    }
    int64_t width = box->outputs[2].count, length = width < STRIP ? 1 : STRIP;
    StripFunction *function = width < STRIP ? single_output : strip_function(&box->axes[2]);
    const int64_t *pitch = filter.window.output_pitch;
    real *line = sums;
    for (int64_t z = 0; z < box->outputs[0].count; z++) {
        for (int64_t y = 0; y < box->outputs[1].count; y++, line += width * filter.sums_pitch) {
            for (int64_t next = 0; next < width; next += length) {
                // The last strip overlaps the one before it.
                int64_t x = smaller(next, width - length);
                const real *input = window + z * pitch[0] + y * pitch[1] + x * pitch[2];
                for (int64_t v = 0; v < vectors; v++)
                    function(&filter, input + v * LANES, weights[v],
                             line + x * filter.sums_pitch + v * LANES);
            }
        }
    }
    box_finish(convolution, box, channels, sums, filter.sums_pitch);
}

void depthwise_run(const braze_call *call, const braze_convolution *convolution) {
    Cut channels = cut_at_most(convolution->groups, COLUMN_UNIT, TASK_CHANNELS);
    int64_t pitch = round_up(cut_longest(&channels), LANES);
    Boxes boxes =
        boxes_plan(convolution, convolution->taps, WINDOW_ELEMENTS / pitch, WINDOW_ELEMENTS / pitch);
    boxes_share(&boxes, &channels, 1, call->threads, LANES, (double)convolution->output_size[2]);
    real *window, *sums;
    const int64_t sizes[] = {boxes.most_window_pixels * pitch, boxes.most_pixels * pitch};
    if (!scratch_split(call, 2, sizes, (real * *const[]){&window, &sums}))
        return;
    Tasks tasks = tasks_begin(call, boxes.count * channels.parts);
    for (int64_t task; tasks_claim(&tasks, &task);) {
        Span span = cut_part(&channels, take_digit(&task, channels.parts));
        Box box;
        box_open(call, &boxes, task, &box);
        if (box.pixels > 0)
            run_box(convolution, &box, span, window, sums);
    }
}
