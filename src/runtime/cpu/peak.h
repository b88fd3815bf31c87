// Loops that do nothing but keep the processor's arithmetic, or its loads, as busy as they can be.
#ifndef BRAZE_RUNTIME_CPU_PEAK_H
#define BRAZE_RUNTIME_CPU_PEAK_H

#include "runtime/cpu/variants.h"

// The first returns the floating-point operations that it did. The second takes whole pages.
#define DECLARE_PEAK(variant)                                      \
    double VARIANT_NAME(peak_arithmetic, variant)(int64_t rounds); \
    void VARIANT_NAME(peak_read, variant)(const void *memory, int64_t bytes)

#endif
