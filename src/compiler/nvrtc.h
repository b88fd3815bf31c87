// Turns generated CUDA C into cubins or PTX with NVRTC. As compiler/toolchain.h, but needs no process.
#ifndef BRAZE_COMPILER_NVRTC_H
#define BRAZE_COMPILER_NVRTC_H

#include "base/target.h"
#include "base/text.h"

void nvrtc_fingerprint(const Target *target, Text *text);
// Gives zero-terminated PTX for a "compute_" target, and for a card that is newer than NVRTC.
Text *nvrtc_compile(Arena *arena, const Target *target, const Text *sources, int count);

#endif
