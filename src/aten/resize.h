// Which source pixels make each pixel of a resized image.
#ifndef BRAZE_ATEN_RESIZE_H
#define BRAZE_ATEN_RESIZE_H

#include "aten/call.h"
#include "aten/taps.h"

// An operator's variant is one of these, possibly with the bit ANTIALIASED.
typedef enum Interpolation { NEAREST, NEAREST_EXACT, LINEAR, CUBIC, LANCZOS, AREA } Interpolation;
enum { ANTIALIASED = 8 };

// One dimension of a resize, or of the resize whose gradient the call computes.
typedef struct Resize {
    const Call *call;
    Interpolation interpolation;
    bool is_backward;
    // The dtype of coordinates and weights.
    Dtype math;
    // The sizes of the whole images.
    const Dims *source, *result;
    int dimension;
    Expr *from, *to;
    // The caller's factor as a float64, or NULL.
    Expr *factor;
    // The result pixel that the functions below describe: axis 0.
    Expr *pixel;
} Resize;

// The image that the call reads: the source, or the result's gradient.
const Tensor *resize_operand(const Call *call);
Resize resize_of(const Call *call, int dimension);
// Whether eager copies along this dimension, whatever the factor.
Expr *resize_is_copied(const Resize *resize);
// Source pixels for each result pixel.
Expr *resize_step(const Resize *resize, Dtype dtype);
// Whether each source pixel becomes that many.
bool resize_repeats(const Resize *resize, int64_t times);
// The nearest pixel, or the 2 or 4 around the point. The positions are int64 and within the image.
Taps resize_taps(const Resize *resize);

#endif
