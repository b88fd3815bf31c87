// The entry points of variant/, which is compiled once for each instruction set and element type.
#ifndef BRAZE_RUNTIME_CPU_VARIANTS_H
#define BRAZE_RUNTIME_CPU_VARIANTS_H

#include "braze/kernel.h"

#define VARIANT_NAME(name, variant) name##_##variant

#define DECLARE_VARIANT(variant)                                                                             \
    void VARIANT_NAME(matmul_run, variant)(const braze_call *, const braze_matmul *);                        \
    void VARIANT_NAME(convolution_run, variant)(const braze_call *, const braze_convolution *);              \
    void VARIANT_NAME(dropout_attention_run, variant)(const braze_call *, const braze_training_attention *); \
    void VARIANT_NAME(attention_gradient_run, variant)(const braze_call *,                                   \
                                                       const braze_training_attention *);                    \
    void VARIANT_NAME(attention_run, variant)(const braze_call *, const braze_attention *)

#endif
