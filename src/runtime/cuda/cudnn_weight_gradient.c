// The gradient of a convolution's weights through cuDNN.
#include "runtime/cuda/cudnn_convolution.h"
#include "runtime/cuda/driver.h"

enum { RESULT, INPUT, GRADIENT, TENSORS };

static double work(const Problem *problem) {
    const GpuWeightGradient *step = &problem->weight_gradient;
    double work = 2;
    for (int i = 0; i < GPU_TENSOR_RANK; i++)
        work *= (double)step->gradient.sizes[i] * (double)(i ? step->result.sizes[i] : 1);
    return work;
}

static braze_code propose(const Problem *problem, Search search, Algorithms *found, braze_status *status) {
    // With nothing to add up, there is no plan and the result is zero.
    if (work(problem) == 0) {
        found->at[found->count++] = (Algorithm){0};
        return BRAZE_OK;
    }
    const GpuWeightGradient *step = &problem->weight_gradient;
    int skipped = step->input.sizes[2] == 1 && step->result.sizes[2] == 1 && !step->padding[0];
    DnnGraph graph = {.problem = problem};
    Descriptor tensors[TENSORS];
    for (int i = 0; i < TENSORS; i++)
        tensors[i] = dnn_channels_last(&graph, i, problem_tensors(problem)[i].sizes + 2, skipped);
    Descriptor window =
        dnn_window(&graph, skipped, step->padding, step->padding, step->dilation, step->stride);
    bool is_double = step->result.dtype == BRAZE_FLOAT64;
    int factor_type = is_double ? DNN_TYPE_DOUBLE : DNN_TYPE_FLOAT;
    const void *one = is_double ? (void *)&(double){1} : &(float){1};
    // Zero has the same bits in both types.
    dnn_add_operation(
        &graph, DNN_MAKE(&graph, OPERATION_CONVOLUTION_BACKWARD_FILTER,
                         DNN_LINK(OPERATION_CONVOLUTION_BWD_FILTER_DW, tensors[RESULT]),
                         DNN_LINK(OPERATION_CONVOLUTION_BWD_FILTER_X, tensors[INPUT]),
                         DNN_LINK(OPERATION_CONVOLUTION_BWD_FILTER_DY, tensors[GRADIENT]),
                         DNN_LINK(OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, window),
                         {DNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, factor_type, 1, one},
                         {DNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, factor_type, 1, &(double){0}}));
    return dnn_propose(&graph, search, found, status);
}

static braze_code launch(const Problem *problem, const Algorithm *algorithm, void *const *addresses,
                         void *workspace, void *stream, braze_status *status) {
    if (!algorithm->plan)
        return driver_check(
            driver.fill(addresses[RESULT], 0, tensor_span_bytes(&problem->weight_gradient.result), stream),
            "clear memory", status);
    void *operands[DNN_MOST_ADDRESSES] = {addresses[RESULT], addresses[INPUT], addresses[GRADIENT]};
    return dnn_launch(problem, algorithm, operands, workspace, stream, status);
}

const Routine weight_gradient_routine = {
    .name = "weight gradient",
    .parameter_bytes = sizeof(GpuWeightGradient),
    .first_tensor = offsetof(GpuWeightGradient, result),
    .tensor_count = TENSORS,
    .tuning = {.wanted = MOST_ALGORITHMS, .workspace_bytes = 256 << 20},
    .open = dnn_open,
    .work = work,
    .propose = propose,
    .launch = launch,
    .save = dnn_save,
    .restore = dnn_restore,
    .destroy = dnn_destroy,
};
