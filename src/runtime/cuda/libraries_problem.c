#include "runtime/cuda/libraries_problem.h"

#include <string.h>

const Routine *problem_routine(const Problem *problem) {
    static const Routine *const routines[] = {[STEP_MATMUL] = &matmul_routine,
                                              [STEP_CONVOLUTION] = &convolution_routine,
                                              [STEP_ATTENTION] = &attention_routine,
                                              [STEP_ATTENTION_GRADIENT] = &attention_gradient_routine,
                                              [STEP_WEIGHT_GRADIENT] = &weight_gradient_routine};
    return routines[problem->kind];
}

const GpuTensor *problem_tensors(const Problem *problem) {
    return (const GpuTensor *)((const char *)&problem->matmul + problem_routine(problem)->first_tensor);
}

bool problem_is_empty(const Problem *problem) {
    const int64_t *sizes = problem_tensors(problem)->sizes;
    // Without queries the keys still get a gradient, which the step's own kernel writes.
    if (problem->kind == STEP_ATTENTION_GRADIENT)
        return false;
    int rank = problem->kind == STEP_MATMUL ? 3 : problem->kind == STEP_ATTENTION ? 4 : 5;
    for (int i = 0; i < rank; i++)
        if (!sizes[i])
            return true;
    return false;
}

void problem_from_request(const LibraryRequest *request, Problem *problem, TensorSite *sites) {
    const braze_gpu *gpu = request->gpu;
    memset(problem, 0, sizeof *problem);
    memset(sites, 0, MOST_TENSORS * sizeof *sites);
    problem->kind = request->kind;
    problem->device = gpu->device;
    problem->deterministic = gpu->deterministic;
    const Routine *routine = problem_routine(problem);
    memcpy(&problem->matmul, request->parameters, routine->parameter_bytes);
    if (step_kind_has_kernel(request->kind))
        problem->attention.launch = (GpuLaunch){0};

    GpuTensor *tensors = (GpuTensor *)problem_tensors(problem);
    for (int i = 0; i < routine->tensor_count; i++) {
        GpuTensor *tensor = &tensors[i];
        sites[i].argument = tensor->argument;
        if (!tensor_is_present(tensor)) {
            *tensor = (GpuTensor){.argument = GPU_NO_ARGUMENT};
            continue;
        }
        sites[i].offset_bytes = tensor->offset * tensor_element_bytes(tensor);
        tensor->argument = 0;
        tensor->offset = tensor_alignment(tensor) % GPU_ALIGNMENT / tensor_element_bytes(tensor);
    }
    problem->tf32 = tensors[1].dtype == BRAZE_FLOAT32 &&
                    (request->kind == STEP_MATMUL ? gpu->tf32_matmul : gpu->tf32_convolution);
}

int64_t tensor_element_bytes(const GpuTensor *tensor) {
    return tensor->dtype == BRAZE_FLOAT64 ? 8 : tensor->dtype == BRAZE_FLOAT32 ? 4 : 2;
}

int64_t tensor_alignment(const GpuTensor *tensor) {
    int64_t bits = tensor->offset * tensor_element_bytes(tensor) | GPU_ALIGNMENT;
    return bits & -bits;
}

int64_t tensor_span_bytes(const GpuTensor *tensor) {
    int64_t elements = 1;
    for (int i = 0; i < GPU_TENSOR_RANK; i++)
        if (tensor->sizes[i])
            elements += (tensor->sizes[i] - 1) * tensor->strides[i];
    return elements * tensor_element_bytes(tensor);
}
