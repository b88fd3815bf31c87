// Runs compiled programs. No function here aborts, exits or prints.
#ifndef BRAZE_RUNTIME_H
#define BRAZE_RUNTIME_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define BRAZE_MAX_RANK 16

typedef enum braze_code {
    BRAZE_OK,
    BRAZE_INVALID_ARGUMENT,
    BRAZE_UNSUPPORTED,
    BRAZE_OUT_OF_MEMORY,
    BRAZE_INDEX_OUT_OF_RANGE,
    BRAZE_DIVISION_BY_ZERO,
    BRAZE_ASSERTION_FAILED,
    BRAZE_TOOLCHAIN_FAILED,
    BRAZE_IO_FAILED,
    BRAZE_HOST_FAILED,
    BRAZE_INTERNAL_ERROR,
} braze_code;

// Filled in by any function that returns a code other than BRAZE_OK, and left alone otherwise.
typedef struct braze_status {
    braze_code code;
    // The graph's call that is at fault, or -1.
    int32_t call;
    char message[4096];
} braze_status;

typedef enum braze_dtype {
    BRAZE_BOOL,
    BRAZE_UINT8,
    BRAZE_INT8,
    BRAZE_UINT16,
    BRAZE_INT16,
    BRAZE_UINT32,
    BRAZE_INT32,
    BRAZE_UINT64,
    BRAZE_INT64,
    BRAZE_FLOAT8_E4M3FN,
    BRAZE_FLOAT8_E5M2,
    BRAZE_FLOAT16,
    BRAZE_BFLOAT16,
    BRAZE_FLOAT32,
    BRAZE_FLOAT64,
    // A tensor that only the host can read (complex, sparse, on another device). It has rank 0 here.
    BRAZE_OPAQUE,
} braze_dtype;

// PyTorch's name, such as "float32", and the bytes of one element.
const char *braze_dtype_name(braze_dtype dtype);
int32_t braze_dtype_bytes(braze_dtype dtype);

// Sizes and strides count elements.
typedef struct braze_tensor {
    void *data;
    braze_dtype dtype;
    int32_t rank;
    int64_t sizes[BRAZE_MAX_RANK], strides[BRAZE_MAX_RANK];
} braze_tensor;

// The owner of the tensors that outlive a run or that cross to operators Braze does not implement. It
// keeps them in numbered slots, of which the first hold the inputs. Callbacks run on the calling thread,
// outside any parallel region, and return false to end the run with BRAZE_HOST_FAILED.
typedef struct braze_host {
    void *context;
    // Sets `tensor->data` to the slot's memory, laid out as `tensor` says. If `call` filled the slot, the
    // memory holds that result; otherwise it is new.
    bool (*provide)(void *context, int32_t slot, braze_tensor *tensor);
    // Runs the graph's call number `call`. `operands` are the slots of its tensor arguments, depth first;
    // `results` are the slots to fill, -1 for a result that nothing reads. No result may share memory with
    // an operand. Stores the late symbols that the call defines in `symbols`.
    bool (*call)(void *context, int32_t call, const int32_t *operands, int32_t operand_count,
                 const int32_t *results, int32_t result_count, int64_t *symbols);
    // The slot's tensor is no longer needed.
    void (*release)(void *context, int32_t slot);
    // Output `index` is the slot's tensor or, unless `view` is NULL, a view of it that starts `offset`
    // elements (of the view's dtype) after the tensor does. `view->data` is not set.
    bool (*output)(void *context, int32_t index, int32_t slot, const braze_tensor *view, int64_t offset);
} braze_host;

// Where and how a GPU program runs. All its tensors are in this device's memory.
typedef struct braze_gpu {
    int32_t device;
    // A CUstream. A run enqueues its work there and returns without waiting.
    void *stream;
    // Whether float32 matmuls and convolutions may round their operands to TF32.
    bool tf32_matmul, tf32_convolution;
    // Whether the libraries must give the same bits on every run.
    bool deterministic;
    // Device memory, aligned to 256 bytes, for use on `stream`; NULL when there is none. `free` may be
    // called while work that uses the memory is still queued there, and also from braze_prepared_destroy.
    void *(*allocate)(void *context, int32_t device, void *stream, int64_t bytes);
    void (*free)(void *context, void *memory);
    void *context;
} braze_gpu;

// What one run works on. Each input has the dtype, sizes and strides that the graph declared.
typedef struct braze_run {
    void *const *inputs;
    // A value for each of the graph's symbols (a double's bits for a real one). Late ones are ignored.
    const int64_t *symbols;
    int32_t threads;
    const braze_host *host;
    // NULL for a CPU program.
    const braze_gpu *gpu;
} braze_run;

// Immutable: any number of threads may run one program at once.
typedef struct braze_program braze_program;
// What a program computes once from its frozen inputs and constants. Immutable.
typedef struct braze_prepared braze_prepared;
// Scratch memory that grows to the largest run it has served. Any program may use it, one run at a time.
typedef struct braze_workspace braze_workspace;

const char *braze_version(void);

// Returns NULL when out of memory.
braze_workspace *braze_workspace_create(void);
void braze_workspace_destroy(braze_workspace *workspace);

// The number of slots that the host must be able to hold.
int32_t braze_program_slot_count(const braze_program *program);

// Packs and folds the frozen inputs. Every run needs a result of this, made from the same frozen values.
braze_code braze_program_prepare(const braze_program *program, braze_workspace *workspace,
                                 const braze_run *run, braze_prepared **prepared, braze_status *status);
void braze_prepared_destroy(braze_prepared *prepared);

// After a failure the program and the workspace stay usable; the host drops what its slots still hold.
braze_code braze_program_run(const braze_program *program, const braze_prepared *prepared,
                             braze_workspace *workspace, const braze_run *run, braze_status *status);
void braze_program_destroy(braze_program *program);

// ---- a user's own operators, for packages on the CPU ----

typedef enum braze_operator_kind {
    BRAZE_OPERATOR_NONE,    //
    BRAZE_OPERATOR_TENSOR,  // tensor
    BRAZE_OPERATOR_BOOL,    // integer
    BRAZE_OPERATOR_INTEGER, // integer; also a dtype, as a braze_dtype
    BRAZE_OPERATOR_REAL,    // real
    BRAZE_OPERATOR_STRING,  // string
    BRAZE_OPERATOR_LIST,    // items, count
} braze_operator_kind;

typedef struct braze_operator_value {
    braze_operator_kind kind;
    // An argument's, as in the schema. Otherwise empty.
    const char *name;
    // Contiguous. Only results, and the arguments that the schema marks as in Tensor(a!), may be written.
    braze_tensor tensor;
    int64_t integer;
    double real;
    const char *string;
    const struct braze_operator_value *items;
    int32_t count;
} braze_operator_value;

// Nothing in it outlives the call. Later releases may append fields.
typedef struct braze_operator_call {
    void *context;
    // All of the schema's, in its order, with the defaults filled in.
    const braze_operator_value *arguments;
    int32_t argument_count;
    // The tensors to fill, lists flattened, with the sizes that the operator's fake implementation gave.
    const braze_operator_value *results;
    int32_t result_count;
    // How many the model may use. The function is called outside any parallel region.
    int32_t threads;
    // Room for the message of a failure.
    char *error;
    size_t error_bytes;
} braze_operator_call;

// A table of them ends with a NULL name.
typedef struct braze_operator {
    // As in the schema, such as "mylib::scale" or, for an overload, "mylib::scale.out".
    const char *name;
    // Returns false to end the model's call with BRAZE_ASSERTION_FAILED. Several threads may call it at once.
    bool (*function)(const braze_operator_call *call);
    void *context;
} braze_operator;

// For the methods that are loaded from now on, in the whole process. A name that is taken gets the new
// function.
braze_code braze_register_operators(const braze_operator *table, braze_status *status);
// Registers the table `braze_operators` of a shared library, which stays loaded. That runs its code.
braze_code braze_load_operators(const char *path, braze_status *status);
// For such a library to define. It need not link Braze.
extern const braze_operator braze_operators[];

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
