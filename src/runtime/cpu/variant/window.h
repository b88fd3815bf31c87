// The geometry that all convolutions share. A task computes a box of output pixels from a window: a
// channels-last copy, with its padding, of just the input that the box needs.
//
// A transposed convolution falls into phases, one for each remainder of the output position by the
// stride. Each is a plain convolution with some of the taps, so no inserted zero is ever multiplied.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_WINDOW_H
#define BRAZE_RUNTIME_CPU_VARIANT_WINDOW_H

#include "runtime/cpu/variant/matrix.h"

#define boxes_plan OWN_NAME(boxes_plan)
#define boxes_of_tiles OWN_NAME(boxes_of_tiles)
#define boxes_share OWN_NAME(boxes_share)
#define box_open OWN_NAME(box_open)
#define box_run OWN_NAME(box_run)
#define box_finish OWN_NAME(box_finish)
#define window_fill OWN_NAME(window_fill)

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
    Matrix input;
    Axis axes[3];
    Span outputs[3];
    int64_t pixels;
} Box;

// How far, in elements, the next output and the next tap lie along each dimension.
typedef struct Window {
    int64_t output_pitch[3], tap_pitch[3];
} Window;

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
void box_open(const braze_call *call, const Boxes *boxes, int64_t index, Box *box);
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
// Hands over `sums`, which has a row for each pixel of the box.
void box_finish(const braze_convolution *convolution, const Box *box, Span columns, real *sums,
                int64_t stride);

// Copies what the box reads with these taps and channels, `pitch` elements to a pixel.
Window window_fill(const braze_convolution *convolution, const Box *box, const Span *taps, Span channels,
                   real *to, int64_t pitch);

#endif
