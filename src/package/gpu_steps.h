// The parameters of GPU steps. Each struct is made of int64_t alone, and a step lists a size for each of
// them in order, so the runtime gets a struct by evaluating that list.
#ifndef BRAZE_PACKAGE_GPU_STEPS_H
#define BRAZE_PACKAGE_GPU_STEPS_H

#include <stdint.h>

// Generated kernels may rely on this alignment of every buffer, inputs included.
enum { GPU_ALIGNMENT = 16, GPU_TENSOR_RANK = 5, GPU_NO_ARGUMENT = -1 };

// In a program for this capability or a later one, each generated kernel waits for those before it by itself.
enum { GPU_FIRST_WITH_OVERLAP = 90 };

// A one-dimensional launch, skipped if there are no blocks. The kernel's parameters are a pointer for each
// of the step's buffers, an int64_t for each symbol of the program, and an int32_t * to which it stores the
// number, from 1, of a check that failed.
typedef struct GpuLaunch {
    int64_t blocks, threads;
} GpuLaunch;

// Part of one of the step's buffers, counted through its writes and then its reads. The offset and the
// strides count elements. Dimensions past the tensor's rank are zero.
typedef struct GpuTensor {
    int64_t argument, dtype, offset;
    int64_t sizes[GPU_TENSOR_RANK], strides[GPU_TENSOR_RANK];
} GpuTensor;

typedef enum GpuActivation { GPU_IDENTITY, GPU_RELU, GPU_GELU_TANH } GpuActivation;

// result = activation(left right + bias), accumulated in float32 or float64.
// Each matrix is [batch, rows, columns]. One of its last two strides is 1 and the other spans at least a
// whole row or column; an operand's batch stride may be 0. The result has the operands' dtype, or float32.
// The bias is absent, or [columns] with stride 1 in the result's dtype, whose column stride is then 1.
// Any size may be zero when the program runs.
typedef struct GpuMatmul {
    GpuTensor result, left, right, bias;
    int64_t activation;
} GpuMatmul;

// Tensors of one dtype, dense and channels-last, with sizes listed as [images, channels, d, h, w] and, for
// the weights, [outputs, group inputs, d, h, w], or [inputs, group outputs, d, h, w] if transposed. Unused
// leading spatial dimensions are 1. The rest is as in braze_convolution: `padding` comes before the input,
// and that after it is whatever the result's size implies.
typedef struct GpuConvolution {
    GpuTensor result, input, weights;
    int64_t groups, stride[3], padding[3], dilation[3], transposed;
} GpuConvolution;

// As braze_attention. Tensors are [batch, heads, positions, depth] with a last stride of 1, all float16 or
// all bfloat16; key and value may have fewer heads, each serving a run of query heads. The mask is absent
// or [batch, heads, queries, keys] in the same dtype, with a stride of 0 where it is broadcast. The
// logsumexp is absent or float32 [batch, heads, queries], contiguous.
// The step also names a generated kernel that does the same, to launch if the library declines.
typedef struct GpuAttention {
    GpuLaunch launch;
    GpuTensor result, query, key, value, mask, logsumexp;
    // The bits of a double.
    int64_t scale;
    int64_t causal;
} GpuAttention;

// As GpuAttention, with equally many heads throughout and a logsumexp of [batch, heads, 1, queries]. It
// writes the last three tensors, of which the key's and the value's may be absent.
typedef struct GpuAttentionGradient {
    GpuLaunch launch;
    GpuTensor output, query, key, value, mask, logsumexp;
    GpuTensor output_gradient, query_gradient, key_gradient, value_gradient;
    int64_t scale, causal;
} GpuAttentionGradient;

// What a plain GpuConvolution of `input`, padded equally on both sides, gives its weights when its result
// has `gradient`.
typedef struct GpuWeightGradient {
    GpuTensor result, input, gradient;
    int64_t stride[3], padding[3], dilation[3];
} GpuWeightGradient;

#endif
