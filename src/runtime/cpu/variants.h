// The entry points of variant/, which is compiled once for each instruction set and element type.
#ifndef BRAZE_RUNTIME_CPU_VARIANTS_H
#define BRAZE_RUNTIME_CPU_VARIANTS_H

#include "braze/kernel.h"

// A matmul of so few rows may be done as dot products, which sum in another order.
enum { MOST_THIN_ROWS = 12 };

// f(name, TargetId) for each that routines.cmake compiles.
#if defined(__x86_64__)
#define EACH_INSTRUCTION_SET(f) f(portable, TARGET_PORTABLE) f(x86_v3, TARGET_X86_V3) f(x86_v4, TARGET_X86_V4)
#elif defined(__aarch64__)
#define EACH_INSTRUCTION_SET(f) f(portable, TARGET_PORTABLE) f(aarch64, TARGET_AARCH64)
#else
#define EACH_INSTRUCTION_SET(f) f(portable, TARGET_PORTABLE)
#endif

#define VARIANT_NAME(name, variant) name##_##variant

#define DECLARE_VARIANT(variant)                                                                             \
    void VARIANT_NAME(matmul_run, variant)(const braze_call *, const braze_matmul *);                        \
    void VARIANT_NAME(convolution_run, variant)(const braze_call *, const braze_convolution *);              \
    void VARIANT_NAME(dropout_attention_run, variant)(const braze_call *, const braze_training_attention *); \
    void VARIANT_NAME(attention_gradient_run, variant)(const braze_call *,                                   \
                                                       const braze_training_attention *);                    \
    void VARIANT_NAME(attention_run, variant)(const braze_call *, const braze_attention *)

#endif
