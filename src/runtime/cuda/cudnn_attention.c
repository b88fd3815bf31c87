// Attention through cuDNN, which recognizes this graph of small operations and compiles one kernel for it.
#include "base/map.h"
#include "runtime/cuda/cudnn_graph.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

enum { RESULT, QUERY, KEY, VALUE, MASK, LOGSUMEXP, SCALE, HIDDEN_SCORE };
enum { BATCH, HEADS, POSITIONS, DEPTH, RANK };
// The batch and the heads each take one of the short dimensions of a grid.
enum { MOST_DEPTH = 256, MOST_BLOCKS = 65535 };

// ---- operations ----

// [batch, heads, queries, columns]
static Descriptor intermediate(DnnGraph *graph, int type, int64_t columns) {
    const int64_t *sizes = graph->problem->attention.query.sizes;
    int64_t matrix = sizes[POSITIONS] * columns;
    return dnn_tensor(graph, &(DnnTensor){.place = DNN_VIRTUAL,
                                          .type = type,
                                          .rank = RANK,
                                          .alignment = GPU_ALIGNMENT,
                                          .sizes = {sizes[BATCH], sizes[HEADS], sizes[POSITIONS], columns},
                                          .strides = {sizes[HEADS] * matrix, matrix, columns, 1}});
}

static Descriptor scores_of(DnnGraph *graph, int type) {
    return intermediate(graph, type, graph->problem->attention.key.sizes[POSITIONS]);
}

static Descriptor number(DnnGraph *graph, int address) {
    return dnn_tensor(
        graph,
        &(DnnTensor){DNN_ON_HOST, address, DNN_DATA_FLOAT, RANK, GPU_ALIGNMENT, {1, 1, 1, 1}, {1, 1, 1, 1}});
}

static Descriptor matmul(DnnGraph *graph, Descriptor left, Descriptor right, Descriptor result) {
    Descriptor how = DNN_MAKE(graph, MATMUL, DNN_ENUM(MATMUL_COMP_TYPE, DATA_TYPE, DNN_DATA_FLOAT));
    dnn_add_operation(graph, DNN_MAKE(graph, OPERATION_MATMUL, DNN_LINK(OPERATION_MATMUL_DESC, how),
                                      DNN_LINK(OPERATION_MATMUL_ADESC, left),
                                      DNN_LINK(OPERATION_MATMUL_BDESC, right),
                                      DNN_LINK(OPERATION_MATMUL_CDESC, result)));
    return result;
}

typedef struct Pointwise {
    int mode;
    Descriptor x, y, condition;
    // Float32 unless set, and a float32 for each score unless set.
    int math;
    Descriptor result;
    int64_t axis;
} Pointwise;

static Descriptor pointwise(DnnGraph *graph, Pointwise operation) {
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

#define POINTWISE(graph, name, ...) pointwise(graph, (Pointwise){.mode = DNN_POINTWISE_##name, __VA_ARGS__})

static Descriptor reduce_rows(DnnGraph *graph, int operator, Descriptor scores) {
    Descriptor result = intermediate(graph, DNN_DATA_FLOAT, 1);
    Descriptor how =
        DNN_MAKE(graph, REDUCTION, DNN_ENUM(REDUCTION_OPERATOR, REDUCTION_OPERATOR_TYPE, operator),
                 DNN_ENUM(REDUCTION_COMP_TYPE, DATA_TYPE, DNN_DATA_FLOAT));
    dnn_add_operation(graph, DNN_MAKE(graph, OPERATION_REDUCTION, DNN_LINK(OPERATION_REDUCTION_DESC, how),
                                      DNN_LINK(OPERATION_REDUCTION_XDESC, scores),
                                      DNN_LINK(OPERATION_REDUCTION_YDESC, result)));
    return result;
}

// ---- the graph ----

// cuDNN broadcasts a dimension of size 1, whose own stride must still look like that of a real one.
static DnnTensor operand(const Problem *problem, int address) {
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

static Descriptor operand_of(DnnGraph *graph, int address) {
    DnnTensor tensor = operand(graph->problem, address);
    if (address == KEY) {
        DnnTensor stored = tensor;
        for (int i = POSITIONS; i < RANK; i++) {
            tensor.sizes[i] = stored.sizes[POSITIONS + DEPTH - i];
            tensor.strides[i] = stored.strides[POSITIONS + DEPTH - i];
        }
    }
    return dnn_tensor(graph, &tensor);
}

static Descriptor hide_later_keys(DnnGraph *graph, Descriptor scores) {
    Descriptor row = POINTWISE(graph, GEN_INDEX, .x = scores, .math = DNN_DATA_INT32, .axis = 2);
    Descriptor column = POINTWISE(graph, GEN_INDEX, .x = scores, .math = DNN_DATA_INT32, .axis = 3);
    Descriptor visible = POINTWISE(graph, CMP_GE, .x = row, .y = column, .math = DNN_DATA_BOOLEAN);
    return POINTWISE(graph, BINARY_SELECT, .x = scores, .y = number(graph, HIDDEN_SCORE),
                     .condition = visible);
}

// cuDNN knows the pattern only with this part, even if nothing reads it.
static void add_logsumexp(DnnGraph *graph, Descriptor largest, Descriptor sum) {
    DnnTensor tensor = dnn_operand(graph->problem, LOGSUMEXP, RANK);
    tensor.sizes[DEPTH] = tensor.strides[DEPTH] = tensor.strides[POSITIONS] = 1;
    tensor.strides[HEADS] = tensor.sizes[POSITIONS];
    tensor.strides[BATCH] = tensor.sizes[HEADS] * tensor.sizes[POSITIONS];
    Descriptor logarithm = POINTWISE(graph, LOG, .x = sum, .result = intermediate(graph, DNN_DATA_FLOAT, 1));
    bool is_read = tensor_is_present(&graph->problem->attention.logsumexp);
    POINTWISE(graph, ADD, .x = largest, .y = logarithm,
              .result = is_read ? dnn_tensor(graph, &tensor) : intermediate(graph, DNN_DATA_FLOAT, 1));
}

static void build(DnnGraph *graph) {
    const GpuAttention *attention = &graph->problem->attention;
    Descriptor query = operand_of(graph, QUERY), key = operand_of(graph, KEY);
    Descriptor scores = matmul(graph, query, key, scores_of(graph, DNN_DATA_FLOAT));
    scores = POINTWISE(graph, MUL, .x = scores, .y = number(graph, SCALE));
    if (tensor_is_present(&attention->mask))
        scores = POINTWISE(graph, ADD, .x = scores, .y = operand_of(graph, MASK));
    if (attention->causal)
        scores = hide_later_keys(graph, scores);

    Descriptor largest = reduce_rows(graph, DNN_REDUCE_TENSOR_MAX, scores);
    Descriptor weights = POINTWISE(graph, EXP, .x = POINTWISE(graph, SUB, .x = scores, .y = largest));
    Descriptor sum = reduce_rows(graph, DNN_REDUCE_TENSOR_ADD, weights);
    add_logsumexp(graph, largest, sum);
    weights = POINTWISE(graph, DIV, .x = weights, .y = sum,
                        .result = scores_of(graph, dnn_operand(graph->problem, QUERY, RANK).type));
    Descriptor value = operand_of(graph, VALUE);
    matmul(graph, weights, value, operand_of(graph, RESULT));
}

// ---- kernels for any size ----

// Compiling a kernel takes half a second. The first problem of a family gets one made for its sizes, and the
// later ones share one that takes its sizes as arguments.
typedef struct Family {
    int members;
    Descriptor kernel_cache;
} Family;

static struct {
    pthread_mutex_t lock;
    Arena arena;
    Map by_problem;
} families = {.lock = PTHREAD_MUTEX_INITIALIZER};

typedef struct Membership {
    const Problem *problem;
    Family *family;
} Membership;

// A family agrees in all but the batch, the positions and the strides. Sizes of 1 and broadcasts count.
static void join_family(void *context) {
    Membership *membership = context;
    Problem outline = *membership->problem;
    GpuTensor *tensors = (GpuTensor *)problem_tensors(&outline);
    for (int address = 0; address < MOST_TENSORS; address++)
        for (int i = 0; i < RANK; i++) {
            tensors[address].strides[i] = tensors[address].strides[i] != 0;
            if (i == BATCH || i == POSITIONS || address == MASK)
                tensors[address].sizes[i] = tensors[address].sizes[i] > 1;
        }
    void **family = map_intern(&families.arena, &families.by_problem, &outline, sizeof outline);
    if (!*family)
        *family = NEW(&families.arena, Family);
    membership->family = *family;
}

static bool propose_shared(const Problem *problem, Search search, Algorithms *found) {
    Membership membership = {.problem = problem};
    braze_status ignored;
    pthread_mutex_lock(&families.lock);
    if (arena_try(&families.arena, &ignored, join_family, &membership) == BRAZE_OK &&
        membership.family->members++) {
        DnnGraph graph = {.problem = problem, .kernel_cache = &membership.family->kernel_cache};
        build(&graph);
        dnn_propose(&graph, search, found, &ignored);
    }
    pthread_mutex_unlock(&families.lock);
    return found->count;
}

// ---- the routine ----

static double scale_of(const GpuAttention *attention) {
    double scale;
    memcpy(&scale, &attention->scale, sizeof scale);
    return scale;
}

// The kernels move 16 bytes at a time, and cuDNN does not always check that they can.
static bool is_aligned(const Problem *problem, int address) {
    DnnTensor tensor = operand(problem, address);
    for (int i = 0; i < DEPTH; i++)
        if (tensor.strides[i] <= 0 || tensor.strides[i] * 2 % GPU_ALIGNMENT)
            return false;
    return tensor.alignment == GPU_ALIGNMENT;
}

static bool is_usual_depth(int64_t depth) {
    return depth > 0 && depth <= MOST_DEPTH && depth * 2 % GPU_ALIGNMENT == 0;
}

static bool is_suitable(const Problem *problem) {
    const GpuAttention *attention = &problem->attention;
    for (int address = RESULT; address <= VALUE; address++)
        if (!is_aligned(problem, address))
            return false;
    if (tensor_is_present(&attention->mask) &&
        (attention->mask.strides[DEPTH] != 1 || !is_aligned(problem, MASK)))
        return false;
    // cuDNN accepts more than this, such as a scale that is not positive, which could unhide a score.
    const int64_t *query = attention->query.sizes, *value = attention->value.sizes;
    return is_usual_depth(query[DEPTH]) && is_usual_depth(value[DEPTH]) && value[POSITIONS] > 1 &&
           (query[POSITIONS] > 1 || !attention->causal) && query[BATCH] <= MOST_BLOCKS &&
           query[HEADS] <= MOST_BLOCKS && (float)scale_of(attention) > 0;
}

static double work(const Problem *problem) {
    const int64_t *query = problem->attention.query.sizes, *value = problem->attention.value.sizes;
    return 2.0 * query[BATCH] * query[HEADS] * query[POSITIONS] * value[POSITIONS] *
           (query[DEPTH] + value[DEPTH]);
}

static braze_code propose(const Problem *problem, Search search, Algorithms *found, braze_status *status) {
    if (!is_suitable(problem))
        return status_set(status, BRAZE_UNSUPPORTED, "cuDNN cannot read the operands of this attention");
    if (propose_shared(problem, search, found))
        return BRAZE_OK;
    DnnGraph graph = {.problem = problem};
    build(&graph);
    return dnn_propose(&graph, search, found, status);
}

static braze_code launch(const Problem *problem, const Algorithm *algorithm, void *const *addresses,
                         void *workspace, void *stream, braze_status *status) {
    float scale = (float)scale_of(&problem->attention), hidden = -INFINITY;
    void *operands[DNN_MOST_ADDRESSES] = {
        [SCALE] = &scale, [HIDDEN_SCORE] = problem->attention.causal ? &hidden : NULL};
    memcpy(operands, addresses, MOST_TENSORS * sizeof *addresses);
    return dnn_launch(problem, algorithm, operands, workspace, stream, status);
}

const Routine attention_routine = {
    .name = "attention",
    .parameter_bytes = sizeof(GpuAttention),
    .first_tensor = offsetof(GpuAttention, result),
    .tensor_count = MOST_TENSORS,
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
