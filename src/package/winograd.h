// What the compiler and the runtime agree on about Winograd's tiles. See runtime/cpu/variant/winograd.h.
#ifndef BRAZE_PACKAGE_WINOGRAD_H
#define BRAZE_PACKAGE_WINOGRAD_H

#include "braze/kernel.h"

#include <stdbool.h>

// A flat 3x3 convolution of stride 1 in float32 is computed in tiles of 2x2 pixels if it has this many input
// and output channels, and pixels on a side. With fewer, the transforms cost what the multiplications save.
enum { WINOGRAD_CHANNELS = 32, WINOGRAD_SIDE = 6 };

static inline bool winograd_suits(const braze_convolution *c) {
    for (int d = 1; d < 3; d++)
        if (c->taps[d] != 3 || c->stride[d] != 1 || c->dilation[d] != 1 || c->output_size[d] < WINOGRAD_SIDE)
            return false;
    return c->real == BRAZE_REAL_F32 && c->taps[0] == 1 && c->stride[0] == 1 &&
           c->group_inputs >= WINOGRAD_CHANNELS && c->group_outputs >= WINOGRAD_CHANNELS;
}

#endif
