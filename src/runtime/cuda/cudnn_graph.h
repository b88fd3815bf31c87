// Builds cuDNN's graphs of operations, finds execution plans for them and runs those.
#ifndef BRAZE_RUNTIME_CUDA_CUDNN_GRAPH_H
#define BRAZE_RUNTIME_CUDA_CUDNN_GRAPH_H

#include "runtime/cuda/cudnn_api.h"
#include "runtime/cuda/libraries_problem.h"

enum { DNN_MOST_DESCRIPTORS = 128, DNN_MOST_OPERATIONS = 32, DNN_MOST_ADDRESSES = MOST_TENSORS + 5 };

// The first error sticks: later calls do nothing. All zeros but for the problem is an empty one.
typedef struct DnnGraph {
    const Problem *problem;
    int error;
    Descriptor owned[DNN_MOST_DESCRIPTORS], operations[DNN_MOST_OPERATIONS];
    int owned_count, operation_count;
} DnnGraph;

typedef struct DnnAttribute {
    int name, type;
    int64_t count;
    const void *values;
} DnnAttribute;

#define DNN_ENUM(name, type, value)                   \
    {                                                 \
        DNN_ATTR_##name, DNN_TYPE_##type, 1, &(int) { \
            value                                     \
        }                                             \
    }
#define DNN_INTEGER(name, value)                         \
    {                                                    \
        DNN_ATTR_##name, DNN_TYPE_INT64, 1, &(int64_t) { \
            value                                        \
        }                                                \
    }
#define DNN_INTEGERS(name, count, values) \
    { DNN_ATTR_##name, DNN_TYPE_INT64, count, values }
#define DNN_FLAG(name, value)                           \
    {                                                   \
        DNN_ATTR_##name, DNN_TYPE_BOOLEAN, 1, &(bool) { \
            value                                       \
        }                                               \
    }
// A NULL descriptor leaves the attribute unset, as does a count of zero.
#define DNN_LINK(name, descriptor)                                                          \
    {                                                                                       \
        DNN_ATTR_##name, DNN_TYPE_BACKEND_DESCRIPTOR, (descriptor) != NULL, &(Descriptor) { \
            descriptor                                                                      \
        }                                                                                   \
    }

// A finalized descriptor, which the graph owns.
#define DNN_MAKE(graph, kind, ...) \
    dnn_make(graph, DNN_BACKEND_##kind##_DESCRIPTOR, (DnnAttribute[]){__VA_ARGS__, {0}})
// The list ends in an attribute without values.
Descriptor dnn_make(DnnGraph *graph, int kind, const DnnAttribute *attributes);
void dnn_add_operation(DnnGraph *graph, Descriptor operation);

typedef enum DnnPlace { DNN_ON_DEVICE, DNN_ON_HOST, DNN_VIRTUAL } DnnPlace;

typedef struct DnnTensor {
    DnnPlace place;
    // Unless it is virtual, its position among the addresses of a launch.
    int number;
    int type, rank;
    int64_t alignment, sizes[GPU_TENSOR_RANK], strides[GPU_TENSOR_RANK];
} DnnTensor;

// The first `rank` dimensions of the problem's tensor `number`.
DnnTensor dnn_operand(const Problem *problem, int number, int rank);
Descriptor dnn_tensor(DnnGraph *graph, const DnnTensor *tensor);

// As in a Routine. Proposing ends the graph and frees what it owns.
braze_code dnn_open(int device, int64_t *version, braze_status *status);
braze_code dnn_propose(DnnGraph *graph, Search search, Algorithms *found, braze_status *status);
// There are DNN_MOST_ADDRESSES addresses, NULL where the graph has no such tensor.
braze_code dnn_launch(const Problem *problem, const Algorithm *algorithm, void *const *addresses,
                      void *workspace, void *stream, braze_status *status);
bool dnn_save(const Algorithm *algorithm, Text *text);
bool dnn_restore(const Problem *problem, const Text *text, Algorithm *algorithm);
void dnn_destroy(Algorithm *algorithm);

#endif
