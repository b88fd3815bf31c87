// A convolution's arguments as the IR has them, which its backward operator shares.
#ifndef BRAZE_ATEN_CONVOLUTION_H
#define BRAZE_ATEN_CONVOLUTION_H

#include "aten/call.h"

// With three spatial dimensions, of which the unused leading ones get size 1.
Node *convolution_image(Node *image);
// Eager's are [outputs, group inputs, taps...], or [inputs, group outputs, taps...] when transposed.
Node *convolution_weights(const Call *call, Node *weight, bool transposed);
Window convolution_window(const Call *call, const Node *weight);

#endif
