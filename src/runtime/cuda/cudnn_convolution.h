// What a convolution shares with the gradient of its weights. Both leave out the first `skipped` of the
// three spatial dimensions.
#ifndef BRAZE_RUNTIME_CUDA_CUDNN_CONVOLUTION_H
#define BRAZE_RUNTIME_CUDA_CUDNN_CONVOLUTION_H

#include "runtime/cuda/cudnn_graph.h"

Descriptor dnn_channels_last(DnnGraph *graph, int number, const int64_t *spatial_sizes, int skipped);
Descriptor dnn_window(DnnGraph *graph, int skipped, const int64_t *before, const int64_t *after,
                      const int64_t *dilation, const int64_t *stride);

#endif
