// Interpolation between pixels, as resizing and grid sampling share it.
#ifndef BRAZE_ATEN_TAPS_H
#define BRAZE_ATEN_TAPS_H

#include "ir/graph.h"

// The pixels that contribute along one dimension. A NULL weight is 1.
typedef struct Taps {
    int count;
    Expr *position[4], *weight[4];
    // Whether the pixel exists. One that does not counts as zero.
    Expr *inside[4];
} Taps;

// The weights of 2 (linear) or 4 (cubic) pixels, for a point `fraction` of the way between the middle two.
Taps taps_around(int count, Expr *fraction);
// The same, but the weights are the derivatives by `fraction`.
Taps taps_slopes(int count, Expr *fraction);
// The one of `count` values that the index `tap` picks.
Expr *taps_choose(Expr *const *values, int count, Expr *tap);
// The weighted sum over every combination of taps. `image` is [images, channels, spatial...], `taps` has an
// entry for each spatial dimension, and `index` picks the image and channel.
Expr *taps_blend(Node *image, const Taps *taps, const Dims *index);

// The cubic convolution kernel with slope `a` at 1, for distances up to 1 and from 1 to 2.
Expr *cubic_near(Expr *x, double a);
Expr *cubic_far(Expr *x, double a);

#endif
