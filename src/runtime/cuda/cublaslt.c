#include "runtime/cuda/cublaslt.h"

#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvidia.h"

#include <pthread.h>
#include <string.h>

// ---- the library ----

enum { LT_ALLOCATION_FAILED = 3, LT_NOT_SUPPORTED = 15 };
enum { LT_FLOAT32 = 0, LT_FLOAT64 = 1, LT_FLOAT16 = 2, LT_BFLOAT16 = 14 };
enum { LT_COMPUTE_FLOAT32 = 68, LT_COMPUTE_FLOAT64 = 70, LT_COMPUTE_TF32 = 77 };
enum { LT_LAYOUT_BATCH_COUNT = 5, LT_LAYOUT_BATCH_STRIDE = 6 };
enum { LT_TRANSPOSE_A = 3, LT_TRANSPOSE_B = 4, LT_EPILOGUE = 7, LT_BIAS_POINTER = 8 };
enum { LT_EPILOGUE_NONE = 1, LT_EPILOGUE_RELU = 2, LT_EPILOGUE_BIAS = 4, LT_EPILOGUE_GELU = 32 };
// Those of B, C and D follow the alignment of A.
enum { LT_PREFER_WORKSPACE = 1, LT_PREFER_REDUCTIONS = 3, LT_PREFER_ALIGNMENT_A = 5 };
enum { LT_REDUCE_IN_COMPUTE_TYPE = 2 };

typedef struct LtProposal {
    uint64_t algorithm[8];
    size_t workspace_bytes;
    int error;
    float waves;
    int reserved[4];
} LtProposal;

#define LT_FUNCTIONS(X)                                                                                     \
    X(size_t, cublasLtGetVersion, void)                                                                     \
    X(const char *, cublasLtGetStatusString, int error)                                                     \
    X(int, cublasLtCreate, void **handle)                                                                   \
    X(int, cublasLtMatmulDescCreate, void **operation, int compute_type, int scale_type)                    \
    X(int, cublasLtMatmulDescSetAttribute, void *operation, int name, const void *value, size_t bytes)      \
    X(int, cublasLtMatmulDescDestroy, void *operation)                                                      \
    X(int, cublasLtMatrixLayoutCreate, void **layout, int type, uint64_t rows, uint64_t columns,            \
      int64_t leading)                                                                                      \
    X(int, cublasLtMatrixLayoutSetAttribute, void *layout, int name, const void *value, size_t bytes)       \
    X(int, cublasLtMatrixLayoutDestroy, void *layout)                                                       \
    X(int, cublasLtMatmulPreferenceCreate, void **preference)                                               \
    X(int, cublasLtMatmulPreferenceSetAttribute, void *preference, int name, const void *value,             \
      size_t bytes)                                                                                         \
    X(int, cublasLtMatmulPreferenceDestroy, void *preference)                                               \
    X(int, cublasLtMatmulAlgoGetHeuristic, void *handle, void *operation, void *a, void *b, void *c,        \
      void *d, void *preference, int wanted, LtProposal *proposals, int *count)                             \
    X(int, cublasLtMatmul, void *handle, void *operation, const void *alpha, const void *a, void *a_layout, \
      const void *b, void *b_layout, const void *beta, const void *c, void *c_layout, void *d,              \
      void *d_layout, const void *algorithm, void *workspace, size_t workspace_bytes, void *stream)

static struct { LT_FUNCTIONS(FUNCTION_POINTER) } lt;

// Any number of threads may use one at once.
static void *handles[MOST_DEVICES];

static braze_code check(int error, const char *action, braze_status *status) {
    if (!error)
        return BRAZE_OK;
    return status_set(status,
                      error == LT_ALLOCATION_FAILED ? BRAZE_OUT_OF_MEMORY
                      : error == LT_NOT_SUPPORTED   ? BRAZE_UNSUPPORTED
                                                    : BRAZE_INTERNAL_ERROR,
                      "cuBLASLt could not %s: %s", action, lt.cublasLtGetStatusString(error));
}

braze_code cublaslt_open(int device, int64_t *version, braze_status *status) {
    static const char *const names[] = {LT_FUNCTIONS(FUNCTION_NAME)};
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool is_open;
    pthread_mutex_lock(&lock);
    braze_code code =
        is_open ? BRAZE_OK : nvidia_resolve(NVIDIA_CUBLASLT, names, COUNT_OF(names), (void **)&lt, status);
    is_open = code == BRAZE_OK;
    if (is_open && !handles[device]) {
        void *handle;
        code = check(lt.cublasLtCreate(&handle), "start", status);
        handles[device] = code == BRAZE_OK ? handle : NULL;
    }
    pthread_mutex_unlock(&lock);
    *version = code == BRAZE_OK ? (int64_t)lt.cublasLtGetVersion() : 0;
    return code;
}

// ---- the problem in cuBLASLt's terms: D = op(A) op(B), all stored column by column ----

typedef struct Matrix {
    // Which of the step's tensors it is.
    int tensor;
    int type;
    // As stored, before `transposed` applies.
    int64_t rows, columns, leading, batch_stride;
    int32_t transposed;
    uint32_t alignment;
} Matrix;

enum { A, B, D, MATRIX_COUNT };

typedef struct Product {
    Matrix matrices[MATRIX_COUNT];
    int32_t batch;
    // A sum of no terms is taken as one of a single term, read from this many zeros in the workspace.
    int64_t zero_bytes;
    void *operation, *layouts[MATRIX_COUNT];
} Product;

static int type_of(const GpuTensor *tensor) {
    return tensor->dtype == BRAZE_FLOAT16    ? LT_FLOAT16
           : tensor->dtype == BRAZE_BFLOAT16 ? LT_BFLOAT16
           : tensor->dtype == BRAZE_FLOAT32  ? LT_FLOAT32
                                             : LT_FLOAT64;
}

// The stride of a dimension of size 1 means nothing, so a vector counts as lying along its length if it can.
bool lies_by_rows(const GpuTensor *tensor) {
    if (tensor->sizes[2] == 1)
        return tensor->sizes[1] == 1 || tensor->strides[1] != 1;
    return tensor->strides[2] == 1;
}

// `flipped` asks for the tensor's transpose.
static Matrix matrix_of(const GpuTensor *tensor, int number, bool by_rows, bool flipped) {
    int inner = by_rows ? 2 : 1, outer = by_rows ? 1 : 2;
    Matrix matrix = {
        .tensor = number,
        .type = type_of(tensor),
        .rows = tensor->sizes[inner],
        .columns = tensor->sizes[outer],
        .leading = tensor->sizes[outer] == 1 ? tensor->sizes[inner] : tensor->strides[outer],
        .batch_stride = tensor->sizes[0] == 1 ? 0 : tensor->strides[0],
        .transposed = by_rows != flipped,
    };
    int64_t bits =
        tensor_alignment(tensor) | (matrix.leading | matrix.batch_stride) * tensor_element_bytes(tensor);
    matrix.alignment = (uint32_t)(bits & -bits);
    return matrix;
}

static Product product_of(const GpuMatmul *matmul) {
    GpuTensor left = matmul->left, right = matmul->right;
    int64_t rows = matmul->result.sizes[1], columns = matmul->result.sizes[2];
    Product product = {.batch = (int32_t)matmul->result.sizes[0]};
    if (!left.sizes[2]) {
        left = (GpuTensor){.dtype = left.dtype, .sizes = {1, rows, 1}, .strides = {0, 1, 1}};
        right = (GpuTensor){.dtype = left.dtype, .sizes = {1, 1, columns}, .strides = {0, 1, 1}};
        product.zero_bytes =
            round_up((rows > columns ? rows : columns) * tensor_element_bytes(&left), WORKSPACE_ALIGNMENT);
    }
    // A result that lies by rows is the transposed product, whose bias runs down the columns as it must.
    bool flipped = tensor_is_present(&matmul->bias) || lies_by_rows(&matmul->result);
    product.matrices[flipped ? B : A] = matrix_of(&left, LEFT, lies_by_rows(&left), flipped);
    product.matrices[flipped ? A : B] = matrix_of(&right, RIGHT, lies_by_rows(&right), flipped);
    product.matrices[D] = matrix_of(&matmul->result, RESULT, flipped, flipped);
    return product;
}

static uint32_t epilogue_of(const GpuMatmul *matmul) {
    uint32_t epilogue = (tensor_is_present(&matmul->bias) ? LT_EPILOGUE_BIAS : 0) |
                        (matmul->activation == GPU_RELU ? LT_EPILOGUE_RELU : 0) |
                        (matmul->activation == GPU_GELU_TANH ? LT_EPILOGUE_GELU : 0);
    return epilogue ? epilogue : LT_EPILOGUE_NONE;
}

// Evaluates to the first error so far.
#define SET(error, kind, object, name, value) \
    ((error) = (error) ? (error) : lt.cublasLt##kind##SetAttribute(object, name, &(value), sizeof(value)))

// Descriptors cost far less than a launch, so each launch makes its own and a plan holds none.
static int describe(const Problem *problem, const void *bias, Product *product) {
    bool is_double = problem->matmul.result.dtype == BRAZE_FLOAT64;
    int error = lt.cublasLtMatmulDescCreate(&product->operation,
                                            is_double       ? LT_COMPUTE_FLOAT64
                                            : problem->tf32 ? LT_COMPUTE_TF32
                                                            : LT_COMPUTE_FLOAT32,
                                            is_double ? LT_FLOAT64 : LT_FLOAT32);
    uint32_t epilogue = epilogue_of(&problem->matmul);
    SET(error, MatmulDesc, product->operation, LT_TRANSPOSE_A, product->matrices[A].transposed);
    SET(error, MatmulDesc, product->operation, LT_TRANSPOSE_B, product->matrices[B].transposed);
    SET(error, MatmulDesc, product->operation, LT_EPILOGUE, epilogue);
    SET(error, MatmulDesc, product->operation, LT_BIAS_POINTER, bias);
    for (int i = 0; !error && i < MATRIX_COUNT; i++) {
        const Matrix *matrix = &product->matrices[i];
        error = lt.cublasLtMatrixLayoutCreate(&product->layouts[i], matrix->type, matrix->rows,
                                              matrix->columns, matrix->leading);
        SET(error, MatrixLayout, product->layouts[i], LT_LAYOUT_BATCH_COUNT, product->batch);
        SET(error, MatrixLayout, product->layouts[i], LT_LAYOUT_BATCH_STRIDE, matrix->batch_stride);
    }
    return error;
}

static void forget(const Product *product) {
    if (product->operation)
        lt.cublasLtMatmulDescDestroy(product->operation);
    for (int i = 0; i < MATRIX_COUNT; i++)
        if (product->layouts[i])
            lt.cublasLtMatrixLayoutDestroy(product->layouts[i]);
}

// ---- planning and launching ----

static int ask_heuristics(const Problem *problem, const Product *product, Search search,
                          LtProposal *proposals, int *count) {
    void *preference, *const *layouts = product->layouts;
    int error = lt.cublasLtMatmulPreferenceCreate(&preference);
    if (error)
        return error;
    // The other ways to split a sum round its parts to the result's type, or add them in any order.
    uint32_t reductions = LT_REDUCE_IN_COMPUTE_TYPE;
    SET(error, MatmulPreference, preference, LT_PREFER_REDUCTIONS, reductions);
    SET(error, MatmulPreference, preference, LT_PREFER_WORKSPACE, search.workspace_bytes);
    for (int i = 0; i < 4; i++)
        SET(error, MatmulPreference, preference, LT_PREFER_ALIGNMENT_A + i,
            product->matrices[i < D ? i : D].alignment);
    if (!error)
        error = lt.cublasLtMatmulAlgoGetHeuristic(handles[problem->device], product->operation, layouts[A],
                                                  layouts[B], layouts[D], layouts[D], preference,
                                                  search.wanted, proposals, count);
    lt.cublasLtMatmulPreferenceDestroy(preference);
    return error ? error : *count ? 0 : LT_NOT_SUPPORTED;
}

braze_code cublaslt_propose(const Problem *problem, Search search, LtAlgorithms *found,
                            braze_status *status) {
    const GpuMatmul *matmul = &problem->matmul;
    const int64_t *sizes = matmul->result.sizes;
    if ((sizes[0] | sizes[1] | sizes[2] | matmul->left.sizes[2]) > INT32_MAX)
        return status_set(status, BRAZE_UNSUPPORTED, "each size of a matmul on a GPU must be below 2^31");
    Product product = product_of(matmul);
    LtProposal proposals[MOST_ALGORITHMS];
    // The heuristics look only at the alignment of this address.
    const void *bias = tensor_is_present(&matmul->bias) ? (void *)tensor_alignment(&matmul->bias) : NULL;
    int count = 0, error = describe(problem, bias, &product);
    if (!error)
        error = ask_heuristics(problem, &product, search, proposals, &count);
    forget(&product);
    for (int i = 0; !error && i < count; i++) {
        LtAlgorithm *algorithm = &found->at[found->count++];
        algorithm->workspace_bytes = product.zero_bytes + (int64_t)proposals[i].workspace_bytes;
        memcpy(algorithm->words, proposals[i].algorithm, sizeof algorithm->words);
    }
    return check(error, "plan a matmul", status);
}

braze_code cublaslt_launch(const Problem *problem, const LtAlgorithm *algorithm, void *const *addresses,
                           void *workspace, void *stream, braze_status *status) {
    static const float single_factors[] = {1, 0};
    static const double double_factors[] = {1, 0};
    bool is_double = problem->matmul.result.dtype == BRAZE_FLOAT64;
    const void *one = is_double ? (const void *)&double_factors[0] : &single_factors[0];
    const void *zero = is_double ? (const void *)&double_factors[1] : &single_factors[1];

    Product product = product_of(&problem->matmul);
    void *a = addresses[product.matrices[A].tensor], *b = addresses[product.matrices[B].tensor];
    if (product.zero_bytes) {
        if (driver_check(driver.fill(workspace, 0, product.zero_bytes, stream), "clear memory", status))
            return status->code;
        a = b = workspace;
        workspace = (char *)workspace + product.zero_bytes;
    }
    void *const *layouts = product.layouts;
    int error = describe(problem, addresses[BIAS], &product);
    if (!error)
        error = lt.cublasLtMatmul(handles[problem->device], product.operation, one, a, layouts[A], b,
                                  layouts[B], zero, addresses[RESULT], layouts[D], addresses[RESULT],
                                  layouts[D], algorithm->words, workspace,
                                  algorithm->workspace_bytes - product.zero_bytes, stream);
    forget(&product);
    return check(error, "run a matmul", status);
}
