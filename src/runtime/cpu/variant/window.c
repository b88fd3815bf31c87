#include "runtime/cpu/variant/window.h"

#include <string.h>

// Which of the samples lie inside an input of this size.
static Slice samples_inside(Samples samples, int64_t size) {
    int64_t start = smaller(divide_up(larger(-samples.first, 0), samples.step), samples.count);
    int64_t end = smaller(divide_up(larger(size - samples.first, 0), samples.step), samples.count);
    return (Slice){start, end - start};
}

static void clear(real *to, int64_t count) {
    if (count > 0)
        memset(to, 0, (size_t)count * REAL_BYTES);
}

static void fill_line(const Matrix *input, int64_t line_start, Samples samples, Slice inside, Slice channels,
                      real *to, int64_t pitch) {
    int64_t first = line_start + samples.first + inside.start * samples.step;
    int64_t run = samples.step == 1 ? inside.count : 1, end = inside.start + inside.count;
    clear(to, inside.start * pitch);
    for (int64_t x = 0; x < inside.count; x += run)
        (pitch % LANES == 0 ? matrix_pack : matrix_copy)(input, (Slice){first + x * samples.step, run},
                                                         channels, to + (inside.start + x) * pitch, pitch);
    clear(to + end * pitch, (samples.count - end) * pitch);
}

Window window_fill(const braze_convolution *convolution, const Matrix *image, const Box *box,
                   const Slice *taps, Slice channels, real *to, int64_t pitch) {
    Window window = {0};
    if (taps[0].count * taps[1].count * taps[2].count * channels.count == 0)
        return window;
    Samples samples[3];
    int64_t stride = pitch;
    for (int d = 2; d >= 0; d--) {
        samples[d] = samples_of(&box->axes[d], box->outputs[d], taps[d]);
        window.output_pitch[d] = box->axes[d].stride / samples[d].step * stride;
        window.tap_pitch[d] = box->axes[d].dilation / samples[d].step * stride;
        stride *= samples[d].count;
    }
    const int64_t *size = convolution->input_size;
    Slice inside = samples_inside(samples[2], size[2]);
    for (int64_t i = 0; i < samples[0].count; i++) {
        for (int64_t j = 0; j < samples[1].count; j++, to += samples[2].count * pitch) {
            int64_t z = samples[0].first + i * samples[0].step, y = samples[1].first + j * samples[1].step;
            if (z < 0 || z >= size[0] || y < 0 || y >= size[1])
                clear(to, samples[2].count * pitch);
            else
                fill_line(image, (z * size[1] + y) * size[2], samples[2], inside, channels, to, pitch);
        }
    }
    return window;
}

void box_finish(const braze_call *call, const braze_convolution *convolution, const Box *box, Slice columns,
                real *sums, int64_t stride) {
    int64_t run = box_run(convolution, box);
    for (int64_t pixel = 0; pixel < box->pixels; pixel += run) {
        int64_t z = pixel, x = take_digit(&z, box->outputs[2].count),
                y = take_digit(&z, box->outputs[1].count);
        int64_t row = box_result_row(convolution, box, z, y, x);
        braze_tile tile = {box->image, row, run, columns.start, columns.count, sums + pixel * stride, stride};
        convolution->finish(call, &tile);
    }
}
