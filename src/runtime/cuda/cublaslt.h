// One matmul as one call of cuBLASLt. The functions are as those of a Routine.
#ifndef BRAZE_RUNTIME_CUDA_CUBLASLT_H
#define BRAZE_RUNTIME_CUDA_CUBLASLT_H

#include "runtime/cuda/libraries_problem.h"

// The tensors of a GpuMatmul.
enum { RESULT, LEFT, RIGHT, BIAS, MATMUL_TENSORS };

typedef struct LtAlgorithms {
    LtAlgorithm at[MOST_ALGORITHMS];
    int count;
} LtAlgorithms;

braze_code cublaslt_open(int device, int64_t *version, braze_status *status);
braze_code cublaslt_propose(const Problem *problem, Search search, LtAlgorithms *found, braze_status *status);
braze_code cublaslt_launch(const Problem *problem, const LtAlgorithm *algorithm, void *const *addresses,
                           void *workspace, void *stream, braze_status *status);

// Whether the library takes the matrices as lying row by row.
bool lies_by_rows(const GpuTensor *tensor);

#endif
