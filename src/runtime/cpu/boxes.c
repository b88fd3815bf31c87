#include "runtime/cpu/boxes.h"

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

static int64_t phase_count(const braze_convolution *convolution, int dimension) {
    return convolution->transposed ? convolution->stride[dimension] : 1;
}

static Axis axis_of(const braze_convolution *convolution, int dimension, int64_t phase) {
    int64_t outputs = convolution->output_size[dimension], taps = convolution->taps[dimension];
    int64_t stride = convolution->stride[dimension], dilation = convolution->dilation[dimension];
    int64_t padding = convolution->padding[dimension];
    if (!convolution->transposed)
        return (Axis){outputs, taps, -padding, stride, dilation, 0, 1, 0, 1};
    // Taps are taken from the last to the first, so that input positions rise with them.
    int64_t shared = common_divisor(stride, dilation), period = stride / shared, last = taps - 1;
    while (last >= 0 && (phase + padding - last * dilation) % stride != 0)
        last--;
    return (Axis){.outputs = divide_up(outputs - phase, stride),
                  .taps = last < 0 ? 0 : last / period + 1,
                  .origin = (phase + padding - last * dilation) / stride,
                  .stride = 1,
                  .dilation = dilation / shared,
                  .first_output = phase,
                  .output_step = stride,
                  .first_tap = larger(last, 0),
                  .tap_step = -period};
}

Samples samples_of(const Axis *axis, Slice outputs, Slice taps) {
    int64_t step =
        larger(common_divisor(outputs.count > 1 ? axis->stride : 0, taps.count > 1 ? axis->dilation : 0), 1);
    int64_t reach = (outputs.count - 1) * axis->stride + (taps.count - 1) * axis->dilation;
    return (Samples){axis->origin + outputs.start * axis->stride + taps.start * axis->dilation, step,
                     reach / step + 1};
}

static void count_boxes(Boxes *boxes) {
    boxes->count = boxes->convolution->images;
    boxes->most_pixels = 1;
    for (int d = 0; d < 3; d++) {
        boxes->count *= phase_count(boxes->convolution, d) * boxes->cuts[d].parts;
        boxes->most_pixels *= cut_longest(&boxes->cuts[d]);
    }
}

Boxes boxes_plan(const braze_convolution *convolution, const int64_t *taps, int64_t unit, int64_t pixels,
                 int64_t window_pixels) {
    Boxes boxes = {.convolution = convolution};
    Axis axes[3];
    int64_t sizes[3];
    for (int d = 2; d >= 0; d--) {
        axes[d] = axis_of(convolution, d, 0);
        sizes[d] = smaller(axes[d].outputs, pixels);
        pixels /= sizes[d];
    }
    while (true) {
        boxes.most_window_pixels = 1;
        for (int d = 0; d < 3; d++)
            boxes.most_window_pixels *= samples_of(&axes[d], (Slice){0, sizes[d]}, (Slice){0, taps[d]}).count;
        // Long lines copy and finish best, but a flat box has the widest border for its area.
        int d = sizes[0] > 1 ? 0 : sizes[1] * 4 > sizes[2] && sizes[1] > 1 ? 1 : 2;
        if (boxes.most_window_pixels <= window_pixels || sizes[d] == 1)
            break;
        sizes[d] = divide_up(sizes[d], 2);
    }
    for (int d = 0; d < 3; d++)
        boxes.cuts[d] = cut_at_most(axes[d].outputs, d == 2 && sizes[d] >= unit ? unit : 1, sizes[d]);
    count_boxes(&boxes);
    return boxes;
}

Boxes boxes_of_tiles(const braze_convolution *convolution, int64_t tiles) {
    const int64_t *size = convolution->output_size;
    Cut across = cut_at_most(size[2], 2, tiles);
    int64_t width = round_up(cut_longest(&across), 2);
    Cut down = cut_at_most(size[1], 2, tiles * 2 / width * 2);
    Boxes boxes = {convolution,
                   {cut_at_most(size[0], 1, 1), down, across},
                   .most_window_pixels = (round_up(cut_longest(&down), 2) + 2) * (width + 2)};
    count_boxes(&boxes);
    return boxes;
}

void boxes_share(Boxes *boxes, Cut *columns, int64_t copies, int threads, double pixel_cost,
                 double column_cost) {
    Cut *lines = &boxes->cuts[boxes->cuts[1].size > 1 ? 1 : 2];
    double line_pixels = (double)boxes->most_pixels / (double)cut_longest(lines);
    cut_for_threads(lines, columns, copies * (boxes->count / lines->parts), threads, pixel_cost,
                    column_cost / line_pixels);
    count_boxes(boxes);
}

void box_open(const Boxes *boxes, int64_t index, Box *box) {
    const braze_convolution *convolution = boxes->convolution;
    for (int d = 2; d >= 0; d--)
        box->axes[d] = axis_of(convolution, d, take_digit(&index, phase_count(convolution, d)));
    box->pixels = 1;
    for (int d = 2; d >= 0; d--) {
        Slice slice = cut_part(&boxes->cuts[d], take_digit(&index, boxes->cuts[d].parts));
        slice.count = larger(smaller(slice.count, box->axes[d].outputs - slice.start), 0);
        box->outputs[d] = slice;
        box->pixels *= slice.count;
    }
    box->image = index;
}

int64_t box_run(const braze_convolution *convolution, const Box *box) {
    int64_t run = 1;
    for (int d = 2; d >= 0 && box->axes[d].output_step == 1; d--) {
        run *= box->outputs[d].count;
        if (box->outputs[d].count < convolution->output_size[d])
            break;
    }
    return run;
}
