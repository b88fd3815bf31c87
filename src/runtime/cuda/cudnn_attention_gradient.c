// Attention's gradient through cuDNN, which recognizes this graph as it does the forward one.
#include "runtime/cuda/cudnn_attention.h"

#include <math.h>
#include <string.h>

enum { OUTPUT_GRADIENT = ONE_PAST_LOGSUMEXP, QUERY_GRADIENT, KEY_GRADIENT, VALUE_GRADIENT, TENSORS };
enum { ONE = HIDDEN_SCORE + 1, EXPECTED, QUERY_SUMS };

// Up to this version cuDNN gives wrong gradients unless the positions fill whole tiles.
enum { LAST_WITH_WHOLE_TILES = 91500, WHOLE_TILE = 128 };

// What lies at the start of the workspace: cuDNN's two float32 intermediates, and gradients that it writes
// although nothing reads them. Returns its size.
static int64_t stage(const Problem *problem, int64_t offsets[DNN_MOST_ADDRESSES]) {
    const GpuTensor *tensors = problem_tensors(problem);
    const int64_t *query = tensors[QUERY].sizes;
    int64_t heads = query[BATCH] * query[HEADS], end = 0, bytes[DNN_MOST_ADDRESSES] = {0};
    bytes[EXPECTED] = heads * query[POSITIONS] * (int64_t)sizeof(float);
    bytes[QUERY_SUMS] = bytes[EXPECTED] * query[DEPTH];
    for (int i = KEY_GRADIENT; i <= VALUE_GRADIENT; i++) {
        const int64_t *sizes = tensors[i - KEY_GRADIENT + KEY].sizes;
        bytes[i] = tensor_is_present(&tensors[i]) ? 0 : heads * sizes[POSITIONS] * sizes[DEPTH] * 2;
    }
    for (int i = 0; i < DNN_MOST_ADDRESSES; i++) {
        offsets[i] = bytes[i] ? end : -1;
        end += round_up(bytes[i], WORKSPACE_ALIGNMENT);
    }
    return end;
}

static Descriptor in_memory(DnnGraph *graph, int address, int type, int64_t rows, int64_t columns) {
    DnnTensor tensor = attention_dense(graph->problem, type, rows, columns);
    tensor.place = DNN_ON_DEVICE;
    tensor.number = address;
    return dnn_tensor(graph, &tensor);
}

static Descriptor gradient_of(DnnGraph *graph, int address) {
    const Problem *problem = graph->problem;
    DnnTensor tensor = attention_operand(problem, address - KEY_GRADIENT + KEY);
    if (!tensor_is_present(&problem_tensors(problem)[address]))
        return in_memory(graph, address, tensor.type, tensor.sizes[POSITIONS], tensor.sizes[DEPTH]);
    return attention_tensor(graph, address, false);
}

// cuDNN's reshape with other strides is a transposition.
static Descriptor reshape(DnnGraph *graph, Descriptor from, DnnTensor to) {
    to.place = DNN_VIRTUAL;
    Descriptor result = dnn_tensor(graph, &to);
    dnn_add_operation(graph, DNN_MAKE(graph, OPERATION_RESHAPE, DNN_LINK(OPERATION_RESHAPE_XDESC, from),
                                      DNN_LINK(OPERATION_RESHAPE_YDESC, result)));
    return result;
}

static void build(DnnGraph *graph) {
    const Problem *problem = graph->problem;
    const GpuAttentionGradient *step = &problem->attention_gradient;
    int64_t queries = step->query.sizes[POSITIONS], keys = step->key.sizes[POSITIONS];
    DnnTensor turned =
        attention_turned(attention_dense(problem, attention_operand(problem, QUERY).type, queries, keys));
    Descriptor query = attention_tensor(graph, QUERY, false), key = attention_tensor(graph, KEY, true);
    Descriptor gradient = attention_tensor(graph, OUTPUT_GRADIENT, false),
               scale = attention_number(graph, SCALE);

    Descriptor products =
        POINTWISE(graph, MUL, .x = gradient, .y = attention_tensor(graph, RESULT, false),
                  .result = attention_intermediate(graph, DNN_DATA_FLOAT, step->value.sizes[DEPTH]));
    Descriptor expected = POINTWISE(
        graph, MUL, .x = attention_reduce_rows(graph, DNN_REDUCE_TENSOR_ADD, products),
        .y = attention_number(graph, ONE), .result = in_memory(graph, EXPECTED, DNN_DATA_FLOAT, queries, 1));

    Descriptor scores =
        attention_matmul(graph, query, key, attention_intermediate(graph, DNN_DATA_FLOAT, keys));
    scores = POINTWISE(graph, MUL, .x = scores, .y = scale);
    if (tensor_is_present(&step->mask))
        scores = POINTWISE(graph, ADD, .x = scores, .y = attention_tensor(graph, MASK, false));
    scores = POINTWISE(graph, SUB, .x = scores, .y = in_memory(graph, LOGSUMEXP, DNN_DATA_FLOAT, queries, 1));
    Descriptor weights =
        POINTWISE(graph, EXP, .x = step->causal ? attention_hide_later_keys(graph, scores) : scores);
    attention_matmul(graph, reshape(graph, weights, turned), gradient, gradient_of(graph, VALUE_GRADIENT));

    Descriptor slopes = attention_matmul(graph, gradient, attention_tensor(graph, VALUE, true),
                                         attention_intermediate(graph, DNN_DATA_FLOAT, keys));
    slopes = POINTWISE(graph, SUB, .x = slopes, .y = expected);
    slopes = POINTWISE(graph, MUL, .x = slopes, .y = weights);
    slopes = POINTWISE(graph, MUL, .x = slopes, .y = scale);
    attention_matmul(graph, reshape(graph, slopes, turned), query, gradient_of(graph, KEY_GRADIENT));
    Descriptor sums =
        attention_matmul(graph, slopes, reshape(graph, key, attention_operand(problem, KEY)),
                         in_memory(graph, QUERY_SUMS, DNN_DATA_FLOAT, queries, step->query.sizes[DEPTH]));
    POINTWISE(graph, IDENTITY, .x = sums, .result = attention_tensor(graph, QUERY_GRADIENT, false));
}

static bool is_dense_logsumexp(const GpuTensor *tensor) {
    const int64_t *sizes = tensor->sizes;
    return tensor_alignment(tensor) == GPU_ALIGNMENT &&
           (sizes[HEADS] == 1 || tensor->strides[HEADS] == sizes[DEPTH]) &&
           (sizes[BATCH] == 1 || tensor->strides[BATCH] == sizes[HEADS] * sizes[DEPTH]);
}

// The sums for the queries are atomic, and so come in any order.
static bool is_suitable(const Problem *problem, int64_t version) {
    enum { MOST_DEPTH = 128 };
    const GpuAttentionGradient *step = &problem->attention_gradient;
    for (int address = OUTPUT_GRADIENT; address < TENSORS; address++)
        if (tensor_is_present(&problem_tensors(problem)[address]) && !attention_is_aligned(problem, address))
            return false;
    const int64_t *query = step->query.sizes, *value = step->value.sizes;
    bool whole = query[POSITIONS] % WHOLE_TILE == 0 && value[POSITIONS] % WHOLE_TILE == 0;
    return attention_is_suitable(problem, step->scale, step->causal) &&
           is_dense_logsumexp(&step->logsumexp) && !problem->deterministic && query[POSITIONS] > 1 &&
           query[DEPTH] <= MOST_DEPTH && value[DEPTH] <= MOST_DEPTH &&
           (whole || version > LAST_WITH_WHOLE_TILES);
}

static double work(const Problem *problem) {
    return 2.5 * attention_routine.work(problem);
}

static braze_code propose(const Problem *problem, Search search, Algorithms *found, braze_status *status) {
    int64_t version, offsets[DNN_MOST_ADDRESSES];
    if (dnn_open((int)problem->device, &version, status) != BRAZE_OK || !is_suitable(problem, version))
        return status_set(status, BRAZE_UNSUPPORTED, "cuDNN cannot take this attention's gradient");
    braze_code code = attention_propose(problem, build, search, found, status);
    for (Algorithm *algorithm = found->at; algorithm < found->at + found->count; algorithm++) {
        algorithm->staging_bytes = stage(problem, offsets);
        algorithm->workspace_bytes += algorithm->staging_bytes;
    }
    return code;
}

static braze_code launch(const Problem *problem, const Algorithm *algorithm, void *const *addresses,
                         void *workspace, void *stream, braze_status *status) {
    const GpuAttentionGradient *step = &problem->attention_gradient;
    float scale = attention_scale(step->scale), hidden = -INFINITY, one = 1;
    void *operands[DNN_MOST_ADDRESSES] = {
        [SCALE] = &scale, [HIDDEN_SCORE] = step->causal ? &hidden : NULL, [ONE] = &one};
    memcpy((void *)operands, (const void *)addresses, TENSORS * sizeof *addresses);
    int64_t offsets[DNN_MOST_ADDRESSES], staged = stage(problem, offsets);
    for (int i = 0; i < DNN_MOST_ADDRESSES; i++)
        if (offsets[i] >= 0)
            operands[i] = (char *)workspace + offsets[i];
    return dnn_launch(problem, algorithm, operands, (char *)workspace + staged, stream, status);
}

const Routine attention_gradient_routine = {
    .name = "attention gradient",
    .parameter_bytes = sizeof(GpuAttentionGradient),
    .first_tensor = offsetof(GpuAttentionGradient, output),
    .tensor_count = TENSORS,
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
