// What goes into a box and what comes out. A window is a channels-last copy, with its padding, of just the
// input that the box needs.
#ifndef BRAZE_RUNTIME_CPU_VARIANT_WINDOW_H
#define BRAZE_RUNTIME_CPU_VARIANT_WINDOW_H

#include "runtime/cpu/boxes.h"
#include "runtime/cpu/variant/matrix.h"

#define window_fill OWN_NAME(window_fill)
#define box_finish OWN_NAME(box_finish)

// How far, in elements, the next output and the next tap lie along each dimension.
typedef struct Window {
    int64_t output_pitch[3], tap_pitch[3];
} Window;

// Copies what the box reads of its image with these taps and channels, `pitch` elements to a pixel.
Window window_fill(const braze_convolution *convolution, const Matrix *image, const Box *box,
                   const Slice *taps, Slice channels, real *to, int64_t pitch);
// Hands over `sums`, which has a row for each pixel of the box.
void box_finish(const braze_call *call, const braze_convolution *convolution, const Box *box, Slice columns,
                real *sums, int64_t stride);

#endif
