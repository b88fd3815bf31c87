// The geometry that all convolutions share. A task computes a box of output pixels.
//
// A transposed convolution falls into phases, one for each remainder of the output position by the
// stride. Each is a plain convolution with some of the taps, so no inserted zero is ever multiplied.
#ifndef BRAZE_RUNTIME_CPU_BOXES_H
#define BRAZE_RUNTIME_CPU_BOXES_H

#include "runtime/cpu/tasks.h"

// One dimension of one phase. With its tap t, its output o reads input origin + o * stride + t * dilation.
// In the whole convolution they are output first_output + o * output_step and tap first_tap + t * tap_step.
typedef struct Axis {
    int64_t outputs, taps, origin, stride, dilation;
    int64_t first_output, output_step, first_tap, tap_step;
} Axis;

// How the outputs of every phase of every image are cut into boxes.
typedef struct Boxes {
    const braze_convolution *convolution;
    Cut cuts[3];
    // Over all images and phases.
    int64_t count;
    // Bounds on any box.
    int64_t most_pixels, most_window_pixels;
} Boxes;

typedef struct Box {
    int64_t image;
    Axis axes[3];
    Slice outputs[3];
    int64_t pixels;
} Box;

// The input positions first, first + step, ... that a window holds along one dimension.
typedef struct Samples {
    int64_t first, step, count;
} Samples;

// What these outputs read with these taps. Positions that none reads are left out where they recur evenly.
Samples samples_of(const Axis *axis, Slice outputs, Slice taps);

// Boxes of at most `pixels` outputs whose windows, for `taps` taps at a time, have at most `window_pixels`
// pixels, or else boxes of one output. Lines are cut at multiples of `unit` where that much fits.
Boxes boxes_plan(const braze_convolution *convolution, const int64_t *taps, int64_t unit, int64_t pixels,
                 int64_t window_pixels);
// Flat boxes of at most `tiles` tiles of 2x2 outputs, for a 3x3 filter. They start at even positions, so a
// pixel's place in its tile does not depend on the threads.
Boxes boxes_of_tiles(const braze_convolution *convolution, int64_t tiles);
// Cuts the boxes and `columns` finer for the threads; the costs are cut_for_threads's, a pixel being a row.
void boxes_share(Boxes *boxes, Cut *columns, int64_t copies, int threads, double pixel_cost,
                 double column_cost);

// Box number `index`. In a short phase it may have no pixels.
void box_open(const Boxes *boxes, int64_t index, Box *box);
// The row of the result for the pixel at this place in the box.
static inline int64_t box_result_row(const braze_convolution *convolution, const Box *box, int64_t z,
                                     int64_t y, int64_t x) {
    const int64_t place[] = {z, y, x};
    int64_t row = 0;
    for (int d = 0; d < 3; d++)
        row = row * convolution->output_size[d] + box->axes[d].first_output +
              (box->outputs[d].start + place[d]) * box->axes[d].output_step;
    return row;
}

// How many of the box's pixels at a time are consecutive rows of the result.
int64_t box_run(const braze_convolution *convolution, const Box *box);

#endif
