// Resizing along one dimension, by a table of source pixels and weights for each result pixel.
#ifndef BRAZE_ATEN_FILTERS_H
#define BRAZE_ATEN_FILTERS_H

#include "aten/resize.h"

// The result is not yet rounded.
Node *filter_floats(const Resize *resize, Node *image);
// In the fixed-point arithmetic that eager has for uint8.
Node *filter_bytes(const Resize *resize, Node *image);
// Hands each result pixel's gradient back to its source pixels.
Node *filter_gradient(const Resize *resize, Node *gradient);

#endif
