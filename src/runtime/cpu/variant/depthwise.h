#ifndef BRAZE_RUNTIME_CPU_VARIANT_DEPTHWISE_H
#define BRAZE_RUNTIME_CPU_VARIANT_DEPTHWISE_H

#include "runtime/cpu/variant/variant.h"

#define depthwise_run OWN_NAME(depthwise_run)

// A convolution with one input and one output in each of several groups, and a result that is not empty.
void depthwise_run(const braze_call *call, const braze_convolution *convolution);

#endif
