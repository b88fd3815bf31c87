// Convolution through cuDNN. A transposed one is the gradient of a plain one with respect to its input.
#include "runtime/cuda/cudnn_convolution.h"

#include "runtime/cuda/driver.h"

#include <string.h>

enum { RESULT, INPUT, WEIGHTS, SPATIAL = 3 };

// What cuDNN is asked for: the step's input, or else a copy of it with zeros around it.
typedef struct Geometry {
    int64_t input_size[SPATIAL], before[SPATIAL], after[SPATIAL];
    // Where the input starts in the copy.
    int64_t shift[SPATIAL];
} Geometry;

// Of the window along one dimension.
static int64_t reach(const GpuConvolution *convolution, int i) {
    return convolution->dilation[i] * (convolution->weights.sizes[2 + i] - 1) + 1;
}

// Returns false if no padding after the image gives the sizes. Equal padding has the most engines.
static bool direct_geometry(const GpuConvolution *convolution, Geometry *geometry) {
    const GpuTensor *image = convolution->transposed ? &convolution->result : &convolution->input;
    const GpuTensor *windows = convolution->transposed ? &convolution->input : &convolution->result;
    *geometry = (Geometry){0};
    for (int i = 0; i < SPATIAL; i++) {
        int64_t before = convolution->padding[i], stride = convolution->stride[i];
        int64_t least =
            (windows->sizes[2 + i] - 1) * stride + reach(convolution, i) - before - image->sizes[2 + i];
        int64_t most = least + stride - 1;
        if (before < 0 || most < 0)
            return false;
        geometry->input_size[i] = convolution->input.sizes[2 + i];
        geometry->before[i] = before;
        geometry->after[i] = before < least ? least : before > most ? most : before;
    }
    return true;
}

// The copy has the size that makes the padding equal, and none at all for a plain convolution.
static Geometry staged_geometry(const GpuConvolution *convolution) {
    Geometry geometry = {0};
    for (int i = 0; i < SPATIAL; i++) {
        int64_t size = convolution->result.sizes[2 + i], padding = convolution->padding[i];
        if (convolution->transposed) {
            geometry.before[i] = geometry.after[i] = padding;
            geometry.input_size[i] =
                (size + 2 * padding - reach(convolution, i)) / convolution->stride[i] + 1;
        } else {
            geometry.shift[i] = padding;
            geometry.input_size[i] = (size - 1) * convolution->stride[i] + reach(convolution, i);
        }
    }
    return geometry;
}

static int64_t staging_bytes(const GpuTensor *input, const Geometry *geometry) {
    int64_t bytes = input->sizes[0] * input->sizes[1] * tensor_element_bytes(input);
    for (int i = 0; i < SPATIAL; i++)
        bytes *= geometry->input_size[i];
    return round_up(bytes, WORKSPACE_ALIGNMENT);
}

// cuDNN tells the layout by the strides, even those of dimensions of size 1, so they are all worked out
// afresh.
Descriptor dnn_channels_last(DnnGraph *graph, int number, const int64_t *spatial_sizes, int skipped) {
    DnnTensor tensor = dnn_operand(graph->problem, number, GPU_TENSOR_RANK - skipped);
    int64_t stride = tensor.sizes[1];
    tensor.strides[1] = 1;
    for (int i = tensor.rank - 1; i >= 2; i--) {
        tensor.sizes[i] = spatial_sizes[i - 2 + skipped];
        tensor.strides[i] = stride;
        stride *= tensor.sizes[i];
    }
    tensor.strides[0] = stride;
    return dnn_tensor(graph, &tensor);
}

Descriptor dnn_window(DnnGraph *graph, int skipped, const int64_t *before, const int64_t *after,
                      const int64_t *dilation, const int64_t *stride) {
    int rank = SPATIAL - skipped;
    bool is_double = problem_tensors(graph->problem)->dtype == BRAZE_FLOAT64;
    return DNN_MAKE(graph, CONVOLUTION,
                    DNN_ENUM(CONVOLUTION_COMP_TYPE, DATA_TYPE, is_double ? DNN_DATA_DOUBLE : DNN_DATA_FLOAT),
                    DNN_ENUM(CONVOLUTION_CONV_MODE, CONVOLUTION_MODE, DNN_CROSS_CORRELATION),
                    DNN_INTEGER(CONVOLUTION_SPATIAL_DIMS, rank),
                    DNN_INTEGERS(CONVOLUTION_PRE_PADDINGS, rank, before + skipped),
                    DNN_INTEGERS(CONVOLUTION_POST_PADDINGS, rank, after + skipped),
                    DNN_INTEGERS(CONVOLUTION_DILATIONS, rank, dilation + skipped),
                    DNN_INTEGERS(CONVOLUTION_FILTER_STRIDES, rank, stride + skipped));
}

static braze_code propose_for(const Problem *problem, const Geometry *geometry, Search search,
                              Algorithms *found, braze_status *status) {
    const GpuConvolution *convolution = &problem->convolution;
    // cuDNN takes two or three spatial dimensions, and finds the groups from the sizes.
    int skipped = geometry->input_size[0] == 1 && convolution->result.sizes[2] == 1 &&
                  convolution->weights.sizes[2] == 1 && !geometry->before[0];
    bool is_double = convolution->result.dtype == BRAZE_FLOAT64;
    DnnGraph graph = {.problem = problem};
    Descriptor result = dnn_channels_last(&graph, RESULT, convolution->result.sizes + 2, skipped);
    Descriptor input = dnn_channels_last(&graph, INPUT, geometry->input_size, skipped);
    Descriptor weights = dnn_channels_last(&graph, WEIGHTS, convolution->weights.sizes + 2, skipped);
    Descriptor window = dnn_window(&graph, skipped, geometry->before, geometry->after, convolution->dilation,
                                   convolution->stride);
    int factor_type = is_double ? DNN_TYPE_DOUBLE : DNN_TYPE_FLOAT;
    const void *one = is_double ? (void *)&(double){1} : &(float){1};
    const void *zero = is_double ? (void *)&(double){0} : &(float){0};
    if (convolution->transposed)
        dnn_add_operation(&graph,
                          DNN_MAKE(&graph, OPERATION_CONVOLUTION_BACKWARD_DATA,
                                   DNN_LINK(OPERATION_CONVOLUTION_BWD_DATA_DX, result),
                                   DNN_LINK(OPERATION_CONVOLUTION_BWD_DATA_DY, input),
                                   DNN_LINK(OPERATION_CONVOLUTION_BWD_DATA_W, weights),
                                   DNN_LINK(OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, window),
                                   {DNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, factor_type, 1, one},
                                   {DNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, factor_type, 1, zero}));
    else
        dnn_add_operation(&graph,
                          DNN_MAKE(&graph, OPERATION_CONVOLUTION_FORWARD,
                                   DNN_LINK(OPERATION_CONVOLUTION_FORWARD_Y, result),
                                   DNN_LINK(OPERATION_CONVOLUTION_FORWARD_X, input),
                                   DNN_LINK(OPERATION_CONVOLUTION_FORWARD_W, weights),
                                   DNN_LINK(OPERATION_CONVOLUTION_FORWARD_CONV_DESC, window),
                                   {DNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, factor_type, 1, one},
                                   {DNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, factor_type, 1, zero}));
    return dnn_propose(&graph, search, found, status);
}

static double work(const Problem *problem) {
    const GpuConvolution *convolution = &problem->convolution;
    const GpuTensor *windows = convolution->transposed ? &convolution->input : &convolution->result;
    double work = 2;
    for (int i = 0; i < GPU_TENSOR_RANK; i++)
        work *= convolution->input.sizes[i]
                    ? (double)windows->sizes[i] * (i ? convolution->weights.sizes[i] : 1)
                    : 0;
    return work;
}

static braze_code propose(const Problem *problem, Search search, Algorithms *found, braze_status *status) {
    // With nothing to add up, there is no plan and the result is zero.
    if (work(problem) == 0) {
        found->at[found->count++] = (Algorithm){0};
        return BRAZE_OK;
    }
    Geometry geometry;
    braze_status ignored;
    if (direct_geometry(&problem->convolution, &geometry) &&
        propose_for(problem, &geometry, search, found, &ignored) == BRAZE_OK)
        return BRAZE_OK;
    geometry = staged_geometry(&problem->convolution);
    braze_code code = propose_for(problem, &geometry, search, found, status);
    for (Algorithm *algorithm = found->at; algorithm < found->at + found->count; algorithm++) {
        algorithm->staging_bytes = staging_bytes(&problem->convolution.input, &geometry);
        algorithm->workspace_bytes += algorithm->staging_bytes;
    }
    return code;
}

static int stage_input(const GpuConvolution *convolution, char *input, char *copy, void *stream) {
    Geometry geometry = staged_geometry(convolution);
    const int64_t *size = convolution->input.sizes + 2, *copy_size = geometry.input_size;
    int64_t from[SPATIAL], to[SPATIAL], kept[SPATIAL];
    int error = driver.fill(copy, 0, staging_bytes(&convolution->input, &geometry), stream);
    for (int i = 0; i < SPATIAL; i++) {
        to[i] = geometry.shift[i] > 0 ? geometry.shift[i] : 0;
        from[i] = to[i] - geometry.shift[i];
        kept[i] = size[i] - from[i] < copy_size[i] - to[i] ? size[i] - from[i] : copy_size[i] - to[i];
        if (kept[i] <= 0)
            return error;
    }
    // Flat images are the slices of a single box.
    bool flat = size[0] == 1 && copy_size[0] == 1;
    int64_t images = convolution->input.sizes[0];
    int64_t pixel = convolution->input.sizes[1] * tensor_element_bytes(&convolution->input);
    BoxCopy box = {
        .from = {from[2] * pixel, from[1], from[0], .memory = DRIVER_DEVICE_MEMORY, .pitch = size[2] * pixel,
                 .height = size[1]},
        .to = {to[2] * pixel, to[1], to[0], .memory = DRIVER_DEVICE_MEMORY, .pitch = copy_size[2] * pixel,
               .height = copy_size[1]},
        .width_bytes = kept[2] * pixel,
        .height = kept[1],
        .depth = flat ? images : kept[0],
    };
    for (int64_t image = 0; !error && image < (flat ? 1 : images); image++) {
        box.from.device = input + image * size[0] * box.from.height * box.from.pitch;
        box.to.device = copy + image * copy_size[0] * box.to.height * box.to.pitch;
        error = driver.copy_box(&box, stream);
    }
    return error;
}

static braze_code launch(const Problem *problem, const Algorithm *algorithm, void *const *addresses,
                         void *workspace, void *stream, braze_status *status) {
    const GpuConvolution *convolution = &problem->convolution;
    if (!algorithm->plan)
        return driver_check(
            driver.fill(addresses[RESULT], 0, tensor_span_bytes(&convolution->result), stream),
            "clear memory", status);
    void *operands[DNN_MOST_ADDRESSES] = {addresses[RESULT], addresses[INPUT], addresses[WEIGHTS]};
    if (algorithm->staging_bytes) {
        if (driver_check(stage_input(convolution, addresses[INPUT], workspace, stream), "pad an image",
                         status))
            return status->code;
        operands[INPUT] = workspace;
        workspace = (char *)workspace + algorithm->staging_bytes;
    }
    return dnn_launch(problem, algorithm, operands, workspace, stream, status);
}

const Routine convolution_routine = {
    .name = "convolution",
    .parameter_bytes = sizeof(GpuConvolution),
    .first_tensor = offsetof(GpuConvolution, result),
    .tensor_count = 3,
    .tuning = {.wanted = MOST_ALGORITHMS, .workspace_bytes = 256 << 20},
    .open = dnn_open,
    .work = work,
    .propose = propose,
    .launch = launch,
    .save = dnn_save,
    .restore = dnn_restore,
    .destroy = dnn_destroy,
};
