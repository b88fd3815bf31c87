// Indices into the [images, channels, d, h, w] of a convolution.
#ifndef BRAZE_PASSES_IMAGES_H
#define BRAZE_PASSES_IMAGES_H

#include "ir/graph.h"

enum { SPATIAL = 3 };

// An image's sizes or indices without the channel.
static inline Dims pixel_of(const Dims *image) {
    return (Dims){4, {image->at[0], image->at[2], image->at[3], image->at[4]}};
}

// Along one spatial dimension: where in the input that tap of that window lies. It may be in the padding.
static inline Expr *tap_position(const Window *window, int dimension, Expr *output, Expr *tap) {
    ExprPool *pool = output->pool;
    Expr *start = expr_mul(output, expr_index(pool, window->stride[dimension]));
    Expr *further = expr_mul(tap, expr_index(pool, window->dilation[dimension]));
    return expr_sub(expr_add(start, further), expr_index(pool, window->padding[dimension]));
}

#endif
