// Attention through cuDNN, which recognizes this graph of small operations and compiles one kernel for it.
#include "runtime/cuda/cudnn_attention.h"

#include <math.h>
#include <string.h>

// The batch and the heads each take one of the short dimensions of a grid.
enum { MOST_DEPTH = 256, MOST_BLOCKS = 65535 };

// ---- operations ----

DnnTensor attention_dense(const Problem *problem, int type, int64_t rows, int64_t columns) {
    const int64_t *sizes = problem_tensors(problem)[QUERY].sizes;
    return (DnnTensor){.place = DNN_VIRTUAL,
                       .type = type,
                       .rank = RANK,
                       .alignment = GPU_ALIGNMENT,
                       .sizes = {sizes[BATCH], sizes[HEADS], rows, columns},
                       .strides = {sizes[HEADS] * rows * columns, rows * columns, columns, 1}};
}

Descriptor attention_intermediate(DnnGraph *graph, int type, int64_t columns) {
    DnnTensor tensor = attention_dense(graph->problem, type,
                                       problem_tensors(graph->problem)[QUERY].sizes[POSITIONS], columns);
    return dnn_tensor(graph, &tensor);
}

static Descriptor scores_of(DnnGraph *graph, int type) {
    return attention_intermediate(graph, type, problem_tensors(graph->problem)[KEY].sizes[POSITIONS]);
}

Descriptor attention_number(DnnGraph *graph, int address) {
    return dnn_tensor(
        graph,
        &(DnnTensor){DNN_ON_HOST, address, DNN_DATA_FLOAT, RANK, GPU_ALIGNMENT, {1, 1, 1, 1}, {1, 1, 1, 1}});
}

Descriptor attention_matmul(DnnGraph *graph, Descriptor left, Descriptor right, Descriptor result) {
    Descriptor how = DNN_MAKE(graph, MATMUL, DNN_ENUM(MATMUL_COMP_TYPE, DATA_TYPE, DNN_DATA_FLOAT));
    dnn_add_operation(graph, DNN_MAKE(graph, OPERATION_MATMUL, DNN_LINK(OPERATION_MATMUL_DESC, how),
                                      DNN_LINK(OPERATION_MATMUL_ADESC, left),
                                      DNN_LINK(OPERATION_MATMUL_BDESC, right),
                                      DNN_LINK(OPERATION_MATMUL_CDESC, result)));
    return result;
}

Descriptor attention_pointwise(DnnGraph *graph, Pointwise operation) {
    Descriptor result = operation.result ? operation.result : scores_of(graph, operation.math);
    Descriptor how =
        DNN_MAKE(graph, POINTWISE, DNN_ENUM(POINTWISE_MODE, POINTWISE_MODE, operation.mode),
                 DNN_ENUM(POINTWISE_MATH_PREC, DATA_TYPE, operation.math),
                 DNN_INTEGERS(POINTWISE_AXIS, operation.mode == DNN_POINTWISE_GEN_INDEX, &operation.axis));
    dnn_add_operation(graph,
                      DNN_MAKE(graph, OPERATION_POINTWISE, DNN_LINK(OPERATION_POINTWISE_PW_DESCRIPTOR, how),
                               DNN_LINK(OPERATION_POINTWISE_XDESC, operation.x),
                               DNN_LINK(OPERATION_POINTWISE_BDESC, operation.y),
                               DNN_LINK(OPERATION_POINTWISE_TDESC, operation.condition),
                               DNN_LINK(OPERATION_POINTWISE_YDESC, result)));
    return result;
}

Descriptor attention_reduce_rows(DnnGraph *graph, int combine, Descriptor scores) {
    Descriptor result = attention_intermediate(graph, DNN_DATA_FLOAT, 1);
    Descriptor how =
        DNN_MAKE(graph, REDUCTION, DNN_ENUM(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, combine),
                 DNN_ENUM(REDUCTION_COMP_TYPE, DATA_TYPE, DNN_DATA_FLOAT));
    dnn_add_operation(graph, DNN_MAKE(graph, OPERATION_REDUCTION, DNN_LINK(OPERATION_REDUCTION_DESC, how),
                                      DNN_LINK(OPERATION_REDUCTION_XDESC, scores),
                                      DNN_LINK(OPERATION_REDUCTION_YDESC, result)));
    return result;
}

// ---- the graph ----

// cuDNN broadcasts a dimension of size 1, whose own stride must still look like that of a real one.
DnnTensor attention_operand(const Problem *problem, int address) {
    DnnTensor tensor = dnn_operand(problem, address, RANK);
    int64_t span = round_up(tensor_span_bytes(&problem_tensors(problem)[address]), GPU_ALIGNMENT) / 2;
    for (int i = 0; i < DEPTH; i++) {
        if (address == MASK && !tensor.strides[i])
            tensor.sizes[i] = 1;
        if (tensor.sizes[i] == 1)
            tensor.strides[i] = span;
    }
    tensor.strides[DEPTH] = 1;
    return tensor;
}

DnnTensor attention_turned(DnnTensor tensor) {
    DnnTensor turned = tensor;
    for (int i = POSITIONS; i < RANK; i++) {
        turned.sizes[i] = tensor.sizes[POSITIONS + DEPTH - i];
        turned.strides[i] = tensor.strides[POSITIONS + DEPTH - i];
    }
    return turned;
}

Descriptor attention_tensor(DnnGraph *graph, int address, bool turned) {
    DnnTensor tensor = attention_operand(graph->problem, address);
    tensor = turned ? attention_turned(tensor) : tensor;
    return dnn_tensor(graph, &tensor);
}

Descriptor attention_hide_later_keys(DnnGraph *graph, Descriptor scores) {
    Descriptor row = POINTWISE(graph, GEN_INDEX, .x = scores, .math = DNN_DATA_INT32, .axis = 2);
    Descriptor column = POINTWISE(graph, GEN_INDEX, .x = scores, .math = DNN_DATA_INT32, .axis = 3);
    Descriptor visible = POINTWISE(graph, CMP_GE, .x = row, .y = column, .math = DNN_DATA_BOOLEAN);
    return POINTWISE(graph, BINARY_SELECT, .x = scores, .y = attention_number(graph, HIDDEN_SCORE),
                     .condition = visible);
}

// cuDNN knows the pattern only with this part, even if nothing reads it.
static void add_logsumexp(DnnGraph *graph, Descriptor largest, Descriptor sum) {
    DnnTensor tensor = dnn_operand(graph->problem, LOGSUMEXP, RANK);
    tensor.sizes[DEPTH] = tensor.strides[DEPTH] = tensor.strides[POSITIONS] = 1;
    tensor.strides[HEADS] = tensor.sizes[POSITIONS];
    tensor.strides[BATCH] = tensor.sizes[HEADS] * tensor.sizes[POSITIONS];
    Descriptor logarithm =
        POINTWISE(graph, LOG, .x = sum, .result = attention_intermediate(graph, DNN_DATA_FLOAT, 1));
    bool is_read = tensor_is_present(&graph->problem->attention.logsumexp);
    POINTWISE(graph, ADD, .x = largest, .y = logarithm,
              .result =
                  is_read ? dnn_tensor(graph, &tensor) : attention_intermediate(graph, DNN_DATA_FLOAT, 1));
}

static void build_forward(DnnGraph *graph) {
    const GpuAttention *attention = &graph->problem->attention;
    Descriptor query = attention_tensor(graph, QUERY, false), key = attention_tensor(graph, KEY, true);
    Descriptor scores = attention_matmul(graph, query, key, scores_of(graph, DNN_DATA_FLOAT));
    scores = POINTWISE(graph, MUL, .x = scores, .y = attention_number(graph, SCALE));
    if (tensor_is_present(&attention->mask))
        scores = POINTWISE(graph, ADD, .x = scores, .y = attention_tensor(graph, MASK, false));
    if (attention->causal)
        scores = attention_hide_later_keys(graph, scores);

    Descriptor largest = attention_reduce_rows(graph, DNN_REDUCE_TENSOR_MAX, scores);
    Descriptor weights = POINTWISE(graph, EXP, .x = POINTWISE(graph, SUB, .x = scores, .y = largest));
    Descriptor sum = attention_reduce_rows(graph, DNN_REDUCE_TENSOR_ADD, weights);
    add_logsumexp(graph, largest, sum);
    weights = POINTWISE(graph, DIV, .x = weights, .y = sum,
                        .result = scores_of(graph, dnn_operand(graph->problem, QUERY, RANK).type));
    Descriptor value = attention_tensor(graph, VALUE, false);
    attention_matmul(graph, weights, value, attention_tensor(graph, RESULT, false));
}

// ---- the routine ----

float attention_scale(int64_t bits) {
    double scale;
    memcpy(&scale, &bits, sizeof scale);
    return (float)scale;
}

// The kernels move 16 bytes at a time, and cuDNN does not always check that they can.
bool attention_is_aligned(const Problem *problem, int address) {
    DnnTensor tensor = attention_operand(problem, address);
    for (int i = 0; i < DEPTH; i++)
        if (tensor.strides[i] <= 0 || tensor.strides[i] * 2 % GPU_ALIGNMENT)
            return false;
    return tensor.alignment == GPU_ALIGNMENT;
}

static bool is_usual_depth(int64_t depth) {
    return depth > 0 && depth <= MOST_DEPTH && depth * 2 % GPU_ALIGNMENT == 0;
}

bool attention_is_suitable(const Problem *problem, int64_t scale, bool causal) {
    const GpuTensor *tensors = problem_tensors(problem);
    for (int address = RESULT; address <= VALUE; address++)
        if (!attention_is_aligned(problem, address))
            return false;
    if (tensor_is_present(&tensors[MASK]) &&
        (tensors[MASK].strides[DEPTH] != 1 || !attention_is_aligned(problem, MASK)))
        return false;
    // cuDNN accepts more than this, such as a scale that is not positive, which could unhide a score.
    const int64_t *query = tensors[QUERY].sizes, *value = tensors[VALUE].sizes;
    return is_usual_depth(query[DEPTH]) && is_usual_depth(value[DEPTH]) && value[POSITIONS] > 1 &&
           (query[POSITIONS] > 1 || !causal) && query[BATCH] <= MOST_BLOCKS && query[HEADS] <= MOST_BLOCKS &&
           attention_scale(scale) > 0;
}

static double work(const Problem *problem) {
    const int64_t *query = problem_tensors(problem)[QUERY].sizes,
                  *value = problem_tensors(problem)[VALUE].sizes;
    return 2.0 * query[BATCH] * query[HEADS] * query[POSITIONS] * value[POSITIONS] *
           (query[DEPTH] + value[DEPTH]);
}

braze_code attention_propose(const Problem *problem, void (*build)(DnnGraph *graph), Search search,
                             Algorithms *found, braze_status *status) {
    // Each set of sizes gets a kernel of its own. One that cuDNN 9.19 reuses through its kernel cache gives
    // wrong results.
    DnnGraph graph = {.problem = problem};
    build(&graph);
    return dnn_propose(&graph, search, found, status);
}

static braze_code propose(const Problem *problem, Search search, Algorithms *found, braze_status *status) {
    if (!attention_is_suitable(problem, problem->attention.scale, problem->attention.causal))
        return status_set(status, BRAZE_UNSUPPORTED, "cuDNN cannot read the operands of this attention");
    return attention_propose(problem, build_forward, search, found, status);
}

static braze_code launch(const Problem *problem, const Algorithm *algorithm, void *const *addresses,
                         void *workspace, void *stream, braze_status *status) {
    float scale = attention_scale(problem->attention.scale), hidden = -INFINITY;
    void *operands[DNN_MOST_ADDRESSES] = {
        [SCALE] = &scale, [HIDDEN_SCORE] = problem->attention.causal ? &hidden : NULL};
    memcpy(operands, addresses, MOST_TENSORS * sizeof *addresses);
    return dnn_launch(problem, algorithm, operands, workspace, stream, status);
}

const Routine attention_routine = {
    .name = "attention",
    .parameter_bytes = sizeof(GpuAttention),
    .first_tensor = offsetof(GpuAttention, result),
    .tensor_count = ONE_PAST_LOGSUMEXP,
    // Each further algorithm would be another kernel to compile.
    .tuning = {.wanted = 1, .workspace_bytes = 256 << 20},
    .optional = true,
    .open = dnn_open,
    .work = work,
    .propose = propose,
    .launch = launch,
    .save = dnn_save,
    .restore = dnn_restore,
    .destroy = dnn_destroy,
};
