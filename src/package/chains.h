// What the compiler and the runtime agree on about chains of CPU routines. See runtime/cpu/chain.h.
#ifndef BRAZE_PACKAGE_CHAINS_H
#define BRAZE_PACKAGE_CHAINS_H

enum {
    MOST_CHAIN_STEPS = 8,
    MOST_CHAIN_STEP_BUFFERS = 16,
    // Of all the steps, since every band reads them again.
    MOST_CHAIN_WEIGHT_BYTES = 512 * 1024,
};

#endif
