// What the compiler and the runtime agree on about Winograd's tiles. See runtime/cpu/variant/winograd.h.
#ifndef BRAZE_PACKAGE_WINOGRAD_H
#define BRAZE_PACKAGE_WINOGRAD_H

// A flat 3x3 convolution of stride 1 in float32 is computed in tiles of 2x2 pixels if it has this many input
// and output channels, and pixels on a side. With fewer, the transforms cost what the multiplications save.
enum { WINOGRAD_CHANNELS = 32, WINOGRAD_SIDE = 6 };

#endif
