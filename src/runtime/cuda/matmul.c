// A matmul step. cuBLASLt is several times slower unless every row starts on 16 bytes and is a multiple of
// them long, so there are two more ways to do one whose rows are not.
#include "runtime/cuda/cublaslt.h"
#include "runtime/cuda/driver.h"

#include <string.h>

typedef enum Method {
    // Every eighth row of a result is aligned alike. So each such set is one matrix of a batch, which starts
    // at a column where it is aligned. Two slim products fill in the edges and the last rows.
    METHOD_STAGGERED,
    METHOD_DIRECT,
    // On copies in the workspace.
    METHOD_PADDED,
    METHOD_COUNT,
} Method;

enum {
    // Each set reads all of the right operand.
    FEWEST_ROWS_IN_A_SET = 64,
    FEWEST_STAGGERED_COLUMNS = 1024,
    MOST_COPY_BYTES = 256 << 20,
    // Less is done before the copies have been launched.
    LEAST_PADDED_WORK = 1 << 27,
};

// The problems' offsets give only the alignment.
typedef struct Call {
    Problem problem;
    // In bytes from the step's tensor or, for a copy, from the start of the workspace.
    int64_t starts[MATMUL_TENSORS];
    bool is_copy[MATMUL_TENSORS];
} Call;

// A method does not apply if it has no calls.
typedef struct Calls {
    Call at[MOST_MATMUL_CALLS];
    int count;
    int64_t copy_bytes;
} Calls;

static double work(const Problem *problem) {
    const int64_t *sizes = problem->matmul.result.sizes;
    return 2.0 * sizes[0] * sizes[1] * sizes[2] * problem->matmul.left.sizes[2];
}

static Call *add_call(Calls *calls, const Problem *problem) {
    Call *call = &calls->at[calls->count++];
    *call = (Call){.problem = *problem};
    return call;
}

static GpuTensor *tensors_of(Call *call) {
    return (GpuTensor *)problem_tensors(&call->problem);
}

// The dimension that a matrix runs along, and the other.
static int inner_of(const GpuTensor *tensor) {
    return lies_by_rows(tensor) ? 2 : 1;
}

static int outer_of(const GpuTensor *tensor) {
    return 3 - inner_of(tensor);
}

static bool has_aligned_lines(const GpuTensor *tensor) {
    int64_t elements = tensor->offset | tensor->sizes[inner_of(tensor)] | tensor->strides[outer_of(tensor)] |
                       (tensor->sizes[0] > 1 ? tensor->strides[0] : 0);
    return elements * tensor_element_bytes(tensor) % GPU_ALIGNMENT == 0;
}

// ---- staggered ----

// A batch of `count` blocks of the result. Each starts `shift` columns after the one before and, if its rows
// are `spacing` apart, one row lower.
typedef struct Blocks {
    int64_t count, first_row, rows, spacing, columns, shift;
} Blocks;

static void add_blocks(Calls *calls, const Problem *problem, Blocks blocks) {
    Call *call = add_call(calls, problem);
    GpuTensor *tensors = tensors_of(call);
    for (int i = RESULT; i <= RIGHT; i++) {
        GpuTensor *tensor = &tensors[i];
        tensor->sizes[0] = blocks.count;
        tensor->strides[0] = 0;
        if (i != RIGHT) {
            tensor->offset += blocks.first_row * tensor->strides[1];
            call->starts[i] = blocks.first_row * tensor->strides[1] * tensor_element_bytes(tensor);
            tensor->sizes[1] = blocks.rows;
            tensor->strides[0] += blocks.spacing > 1 ? tensor->strides[1] : 0;
            tensor->strides[1] *= blocks.spacing;
        }
        if (i != LEFT) {
            tensor->sizes[2] = blocks.columns;
            tensor->strides[0] += blocks.shift * tensor->strides[2];
        }
    }
}

static void stagger(Calls *calls, const Problem *problem) {
    const GpuMatmul *matmul = &problem->matmul;
    const GpuTensor *result = &matmul->result;
    int64_t unit = GPU_ALIGNMENT / tensor_element_bytes(result);
    int64_t rows = result->sizes[1], columns = result->sizes[2], shift = -result->strides[1] & (unit - 1);
    int64_t sets = shift ? unit / (shift & -shift) : 1;
    if (!shift || result->sizes[0] != 1 || result->offset || tensor_is_present(&matmul->bias) ||
        rows < sets * FEWEST_ROWS_IN_A_SET || columns < FEWEST_STAGGERED_COLUMNS || !lies_by_rows(result) ||
        !lies_by_rows(&matmul->left) || lies_by_rows(&matmul->right) || !has_aligned_lines(&matmul->left) ||
        !has_aligned_lines(&matmul->right))
        return;
    int64_t shared = (columns - (sets - 1) * shift) / unit * unit, last = rows % sets;
    add_blocks(calls, problem, (Blocks){sets, 0, rows / sets, sets, shared, shift});
    add_blocks(calls, problem, (Blocks){2, 0, rows - last, 1, columns - shared, shared});
    if (last)
        add_blocks(calls, problem, (Blocks){1, rows - last, last, 1, columns, 0});
}

// ---- padded ----

static bool is_batch(const GpuTensor *tensor) {
    return tensor->sizes[0] > 1 && tensor->strides[0];
}

// A bias becomes a matrix of one row, whose columns are the result's.
static GpuTensor as_matrix(const GpuTensor *tensors, int number) {
    GpuTensor tensor = tensors[number];
    int64_t columns = tensor.sizes[0];
    return number != BIAS
               ? tensor
               : (GpuTensor){.dtype = tensor.dtype, .sizes = {1, 1, columns}, .strides = {0, columns, 1}};
}

// The driver copies a batch only if its matrices are a whole number of lines apart.
static bool can_be_copied(const GpuTensor *tensor) {
    int64_t pitch = tensor->strides[outer_of(tensor)];
    return !is_batch(tensor) ||
           (tensor->strides[0] % pitch == 0 && tensor->strides[0] / pitch >= tensor->sizes[outer_of(tensor)]);
}

static void pad(Calls *calls, const Problem *problem) {
    enum { ROWS, COLUMNS, TERMS };
    static const int extent_of[][3] = {[RESULT] = {0, ROWS, COLUMNS}, {0, ROWS, TERMS}, {0, TERMS, COLUMNS}};
    const GpuTensor *tensors = problem_tensors(problem);
    int64_t extents[] = {tensors[RESULT].sizes[1], tensors[RESULT].sizes[2], tensors[LEFT].sizes[2]};
    if (work(problem) < LEAST_PADDED_WORK || extents[ROWS] == 1 || extents[COLUMNS] == 1 ||
        extents[TERMS] == 1)
        return;
    for (int i = RESULT; i <= RIGHT; i++) {
        int64_t *extent = &extents[extent_of[i][inner_of(&tensors[i])]];
        *extent = round_up(*extent, GPU_ALIGNMENT / tensor_element_bytes(&tensors[LEFT]));
    }
    Call *call = add_call(calls, problem);
    bool possible = true;
    for (int i = 0; i < MATMUL_TENSORS && tensor_is_present(&tensors[i]); i++) {
        GpuTensor *copy = &tensors_of(call)[i];
        if (i == BIAS) {
            copy->sizes[0] = extents[COLUMNS];
        } else {
            copy->sizes[1] = extents[extent_of[i][1]];
            copy->sizes[2] = extents[extent_of[i][2]];
        }
        if (!memcmp(copy, &tensors[i], sizeof *copy) && (i == BIAS ? !copy->offset : has_aligned_lines(copy)))
            continue;
        copy->offset = 0;
        if (i != BIAS) {
            possible &= can_be_copied(&tensors[i]);
            copy->strides[outer_of(&tensors[i])] = copy->sizes[inner_of(&tensors[i])];
            copy->strides[0] = is_batch(copy) ? copy->sizes[1] * copy->sizes[2] : 0;
        }
        call->is_copy[i] = true;
        call->starts[i] = calls->copy_bytes;
        calls->copy_bytes += round_up(tensor_span_bytes(copy), WORKSPACE_ALIGNMENT);
    }
    calls->count = possible && calls->copy_bytes && calls->copy_bytes <= MOST_COPY_BYTES;
}

static CopySide side_of(const GpuTensor *matrix, int outer, void *address) {
    return (CopySide){.memory = DRIVER_DEVICE_MEMORY,
                      .device = address,
                      .pitch = matrix->strides[outer] * tensor_element_bytes(matrix),
                      .height = is_batch(matrix) ? matrix->strides[0] / matrix->strides[outer]
                                                 : matrix->sizes[outer]};
}

// Into an operand's copy, or out of the result's. Only added terms reach the result, so only they need zeros.
static braze_code transfer(const Problem *problem, const Call *call, int number, void *address,
                           void *copy_address, void *stream, braze_status *status) {
    GpuTensor own = as_matrix(problem_tensors(problem), number);
    GpuTensor copy = as_matrix(problem_tensors(&call->problem), number);
    int outer = outer_of(&own), error = 0;
    CopySide sides[] = {side_of(&own, outer, address), side_of(&copy, outer, copy_address)};
    BoxCopy box = {.from = sides[number == RESULT],
                   .to = sides[number != RESULT],
                   .width_bytes = own.sizes[inner_of(&own)] * tensor_element_bytes(&own),
                   .height = own.sizes[outer],
                   .depth = is_batch(&own) ? own.sizes[0] : 1};
    if ((number == LEFT || number == RIGHT) &&
        call->problem.matmul.left.sizes[2] > problem->matmul.left.sizes[2])
        error = driver.fill(copy_address, 0, tensor_span_bytes(&copy), stream);
    return driver_check(error ? error : driver.copy_box(&box, stream), "copy a matrix", status);
}

// ---- the routine ----

static void list_calls(Calls *calls, const Problem *problem, Method method) {
    calls->count = 0;
    calls->copy_bytes = 0;
    if (method == METHOD_DIRECT)
        add_call(calls, problem);
    else if (work(problem) > 0 && (tensor_element_bytes(&problem->matmul.left) == 2 || problem->tf32))
        (method == METHOD_STAGGERED ? stagger : pad)(calls, problem);
}

// Only the first call is worth a choice of algorithms.
static braze_code propose_for(const Calls *calls, Method method, Search search, Algorithms *found,
                              braze_status *status) {
    LtAlgorithms proposals[MOST_MATMUL_CALLS] = {0};
    for (int i = 0; i < calls->count; i++, search.wanted = 1)
        if (cublaslt_propose(&calls->at[i].problem, search, &proposals[i], status) != BRAZE_OK)
            return status->code;
    for (int i = 0; i < proposals->count; i++) {
        Algorithm *algorithm = &found->at[found->count++];
        *algorithm = (Algorithm){.method = method};
        for (int j = 0; j < calls->count; j++) {
            algorithm->calls[j] = proposals[j].at[j ? 0 : i];
            if (algorithm->workspace_bytes < calls->copy_bytes + algorithm->calls[j].workspace_bytes)
                algorithm->workspace_bytes = calls->copy_bytes + algorithm->calls[j].workspace_bytes;
        }
    }
    return BRAZE_OK;
}

// The methods share the places, in their order. So copies, which cost memory, are made only if they win.
static braze_code propose(const Problem *problem, Search search, Algorithms *found, braze_status *status) {
    Calls calls[METHOD_COUNT];
    int left = 0;
    for (Method method = 0; method < METHOD_COUNT; method++) {
        list_calls(&calls[method], problem, method);
        left += calls[method].count > 0;
    }
    for (Method method = 0; method < METHOD_COUNT && found->count < search.wanted; method++) {
        if (!calls[method].count)
            continue;
        Search share = {(search.wanted - found->count + left - 1) / left, search.workspace_bytes};
        braze_code code = propose_for(&calls[method], method, share, found, status);
        if (code != BRAZE_OK && method == METHOD_DIRECT && !found->count)
            return code;
        left--;
    }
    return BRAZE_OK;
}

static braze_code launch(const Problem *problem, const Algorithm *algorithm, void *const *addresses,
                         void *workspace, void *stream, braze_status *status) {
    Calls calls;
    list_calls(&calls, problem, (Method)algorithm->method);
    braze_code code = BRAZE_OK;
    for (int number = 0; code == BRAZE_OK && number < calls.count; number++) {
        const Call *call = &calls.at[number];
        void *places[MATMUL_TENSORS] = {0};
        for (int i = 0; code == BRAZE_OK && i < MATMUL_TENSORS; i++) {
            char *base = call->is_copy[i] ? workspace : addresses[i];
            places[i] = base ? base + call->starts[i] : NULL;
            if (call->is_copy[i] && i != RESULT)
                code = transfer(problem, call, i, addresses[i], places[i], stream, status);
        }
        if (code == BRAZE_OK)
            code = cublaslt_launch(&call->problem, &algorithm->calls[number], places,
                                   calls.copy_bytes ? (char *)workspace + calls.copy_bytes : workspace,
                                   stream, status);
        if (code == BRAZE_OK && call->is_copy[RESULT])
            code = transfer(problem, call, RESULT, addresses[RESULT], places[RESULT], stream, status);
    }
    return code;
}

static bool save(const Algorithm *algorithm, Text *text) {
    text_append(text, algorithm, sizeof *algorithm);
    return true;
}

static bool restore(const Problem *problem, const Text *text, Algorithm *algorithm) {
    (void)problem;
    if (text->length != sizeof *algorithm)
        return false;
    memcpy(algorithm, text->data, sizeof *algorithm);
    return true;
}

static void destroy(Algorithm *algorithm) {
    *algorithm = (Algorithm){0};
}

const Routine matmul_routine = {
    .name = "matmul",
    .parameter_bytes = sizeof(GpuMatmul),
    .first_tensor = offsetof(GpuMatmul, result),
    .tensor_count = MATMUL_TENSORS,
    .tuning = {.wanted = MOST_ALGORITHMS, .workspace_bytes = 32 << 20},
    .open = cublaslt_open,
    .work = work,
    .propose = propose,
    .launch = launch,
    .save = save,
    .restore = restore,
    .destroy = destroy,
};
