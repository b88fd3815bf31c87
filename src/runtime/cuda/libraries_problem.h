// What the planner asks of a library, and what a library answers.
#ifndef BRAZE_RUNTIME_CUDA_LIBRARIES_PROBLEM_H
#define BRAZE_RUNTIME_CUDA_LIBRARIES_PROBLEM_H

#include "runtime/cuda/contest.h"
#include "runtime/cuda/libraries.h"

enum { MOST_DEVICES = 64, MOST_TENSORS = 10, MOST_ALGORITHMS = MOST_CANDIDATES, WORKSPACE_ALIGNMENT = 256 };

// A step without all that cannot affect the choice of algorithm, compared byte by byte. A tensor's argument
// only says whether it is there, and its offset is the least that has the same alignment.
typedef struct Problem {
    int64_t kind, device, tf32, deterministic;
    union {
        GpuMatmul matmul;
        GpuConvolution convolution;
        GpuAttention attention;
        GpuAttentionGradient attention_gradient;
        GpuWeightGradient weight_gradient;
    };
} Problem;

// One call of cuBLASLt.
typedef struct LtAlgorithm {
    int64_t workspace_bytes;
    // A cublasLtMatmulAlgo_t.
    uint64_t words[8];
} LtAlgorithm;

enum { MOST_MATMUL_CALLS = 3 };

typedef struct Algorithm {
    int64_t workspace_bytes;
    union {
        struct {
            int64_t method;
            LtAlgorithm calls[MOST_MATMUL_CALLS];
        };
        struct {
            void *plan, *configuration;
            // The start of the workspace that holds a padded copy of the input, if cuDNN needs one.
            int64_t staging_bytes;
        };
    };
} Algorithm;

// Best first, as far as the library can tell.
typedef struct Algorithms {
    Algorithm at[MOST_ALGORITHMS];
    int count;
} Algorithms;

typedef struct Search {
    int wanted;
    // Algorithms that need more are offered only if there is no other.
    int64_t workspace_bytes;
} Search;

// One kind of step. Any thread may call these with the problem's device current, `open` first.
typedef struct Routine {
    const char *name;
    // Where its tensors lie in the parameters: one after another, the result first.
    size_t parameter_bytes, first_tensor;
    int tensor_count;
    Search tuning;
    // Whether a step can do without it.
    bool optional;
    braze_code (*open)(int device, int64_t *version, braze_status *status);
    // Its multiplications and additions.
    double (*work)(const Problem *problem);
    // Gives at least one algorithm, or fails. The result is not empty.
    braze_code (*propose)(const Problem *problem, Search search, Algorithms *found, braze_status *status);
    // `addresses` are those of the tensors' first elements.
    braze_code (*launch)(const Problem *problem, const Algorithm *algorithm, void *const *addresses,
                         void *workspace, void *stream, braze_status *status);
    // Both run under arena_try on the text's arena, and return false if they cannot.
    bool (*save)(const Algorithm *algorithm, Text *text);
    bool (*restore)(const Problem *problem, const Text *text, Algorithm *algorithm);
    void (*destroy)(Algorithm *algorithm);
} Routine;

static inline bool routine_is_tuned(const Routine *routine) {
    return routine->tuning.wanted > 1;
}

extern const Routine matmul_routine, convolution_routine, attention_routine, attention_gradient_routine,
    weight_gradient_routine;

// Where a step's tensors lie in its buffers.
typedef struct TensorSite {
    int64_t argument, offset_bytes;
} TensorSite;

// The step must be of a kind that a library does. `sites` has room for MOST_TENSORS.
void problem_from_request(const LibraryRequest *request, Problem *problem, TensorSite *sites);
const Routine *problem_routine(const Problem *problem);
const GpuTensor *problem_tensors(const Problem *problem);
// Whether the result has no elements.
bool problem_is_empty(const Problem *problem);

static inline bool tensor_is_present(const GpuTensor *tensor) {
    return tensor->argument != GPU_NO_ARGUMENT;
}

int64_t tensor_element_bytes(const GpuTensor *tensor);
// Of its first element, in bytes, and at most GPU_ALIGNMENT.
int64_t tensor_alignment(const GpuTensor *tensor);
// From its first element to the end of its last, if it has any.
int64_t tensor_span_bytes(const GpuTensor *tensor);

static inline int64_t round_up(int64_t value, int64_t multiple) {
    return (value + multiple - 1) / multiple * multiple;
}

#endif
