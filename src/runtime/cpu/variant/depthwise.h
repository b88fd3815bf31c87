#ifndef BRAZE_RUNTIME_CPU_VARIANT_DEPTHWISE_H
#define BRAZE_RUNTIME_CPU_VARIANT_DEPTHWISE_H

#include "runtime/cpu/variant/variant.h"

#define depthwise_suits OWN_NAME(depthwise_suits)
#define depthwise_run OWN_NAME(depthwise_run)

// Whether the convolution has several groups, each of which reads and writes the same lanes of a vector.
bool depthwise_suits(const braze_convolution *convolution);
// The result is not empty.
void depthwise_run(const braze_call *call, const braze_convolution *convolution);

#endif
