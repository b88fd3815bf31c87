// What the cuDNN graphs of attention and of its gradient are made of. Both begin with the same tensors.
#ifndef BRAZE_RUNTIME_CUDA_CUDNN_ATTENTION_H
#define BRAZE_RUNTIME_CUDA_CUDNN_ATTENTION_H

#include "runtime/cuda/cudnn_graph.h"

enum { RESULT, QUERY, KEY, VALUE, MASK, LOGSUMEXP, ONE_PAST_LOGSUMEXP, SCALE = MOST_TENSORS, HIDDEN_SCORE };
enum { BATCH, HEADS, POSITIONS, DEPTH, RANK };

// A virtual [batch, heads, rows, columns].
DnnTensor attention_dense(const Problem *problem, int type, int64_t rows, int64_t columns);
DnnTensor attention_operand(const Problem *problem, int address);
// With its last two dimensions exchanged.
DnnTensor attention_turned(DnnTensor tensor);
Descriptor attention_tensor(DnnGraph *graph, int address, bool turned);
// With a row for each query.
Descriptor attention_intermediate(DnnGraph *graph, int type, int64_t columns);
// A float32 on the host.
Descriptor attention_number(DnnGraph *graph, int address);

typedef struct Pointwise {
    int mode;
    Descriptor x, y, condition;
    // Float32 unless set, and a float32 for each score unless set.
    int math;
    Descriptor result;
    int64_t axis;
} Pointwise;

#define POINTWISE(graph, name, ...) \
    attention_pointwise(graph, (Pointwise){.mode = DNN_POINTWISE_##name, __VA_ARGS__})

// Each adds operations to the graph, and returns their result.
Descriptor attention_pointwise(DnnGraph *graph, Pointwise operation);
Descriptor attention_matmul(DnnGraph *graph, Descriptor left, Descriptor right, Descriptor result);
Descriptor attention_reduce_rows(DnnGraph *graph, int combine, Descriptor scores);
Descriptor attention_hide_later_keys(DnnGraph *graph, Descriptor scores);

float attention_scale(int64_t bits);
bool attention_is_aligned(const Problem *problem, int address);
bool attention_is_suitable(const Problem *problem, int64_t scale, bool causal);
braze_code attention_propose(const Problem *problem, void (*build)(DnnGraph *graph), Search search,
                             Algorithms *found, braze_status *status);

#endif
