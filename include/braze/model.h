// Opens .brz packages and calls their methods. No function here aborts, exits or prints.
// A package holds native code: trust it as you would a library.
//
// In every struct that a caller fills in, all zeros gives the defaults and `reserved` must stay zero.
#ifndef BRAZE_MODEL_H
#define BRAZE_MODEL_H

#include "braze/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// An open package with one set of weights and state. Any number of threads may use it at once.
typedef struct braze_model braze_model;
// One of a model's functions, ready to call. It lives as long as the model. The methods of one model share
// each weight or state buffer that had the same name and value in them when they were packaged.
typedef struct braze_method braze_method;

typedef enum braze_device {
    BRAZE_DEVICE_BEST, // the GPU if one of the method's targets fits it, and otherwise the CPU
    BRAZE_DEVICE_CPU,
    BRAZE_DEVICE_GPU,
} braze_device;

typedef struct braze_model_options {
    braze_device device;
    // Which GPU, as CUDA numbers them.
    int32_t gpu_index;
    // CPU threads for each call. Zero leaves the number to OpenMP.
    int32_t threads;
    // For braze_model_open_memory: the bytes outlive the model and its clones, so they need not be copied.
    // Align them to 64 bytes.
    bool borrow_bytes;
    // For braze_model_open: the path may also be a shared library that a package's CMake project built.
    // Opening that runs its code.
    bool accept_library;
    // Unless zero, the bytes of the device's memory that all methods' weights may take. The rest are
    // streamed: to a GPU from pinned host memory, and on the CPU from the file, which must then stay as it
    // is.
    int64_t weight_budget;
    int64_t reserved[7];
} braze_model_options;

// Reads the package's manifest and no more, so it works whatever the package's targets are. The file may
// then be deleted or replaced, but not written to. `options` may be NULL.
braze_code braze_model_open(const char *path, const braze_model_options *options, braze_model **model,
                            braze_status *status);
braze_code braze_model_open_memory(const void *bytes, size_t length, const braze_model_options *options,
                                   braze_model **model, braze_status *status);

// A file of a package that its CMake project has built into a library. A table of them ends with a NULL name.
typedef struct braze_linked_entry {
    const char *name, *begin, *end;
    // For a program, its kernels by number if they were compiled into the library.
    void (*const *kernels)(void);
} braze_linked_entry;

// What that library's header calls. Nothing is copied, so the library must stay loaded.
braze_code braze_model_open_linked(const braze_linked_entry *entries, const braze_model_options *options,
                                   braze_model **model, braze_status *status);

// A model that starts with the same weights and state, and is independent from then on. Weights that were
// borrowed are copied; all others are shared until one of the two replaces them.
braze_code braze_model_clone(braze_model *model, braze_model **clone, braze_status *status);
// No call may be under way. Outputs stay valid, except for their strings.
void braze_model_destroy(braze_model *model);

// The manifest: JSON, in UTF-8, as docs/format.md describes it. It lives as long as the model.
const char *braze_model_manifest(const braze_model *model);
// Checks every byte of the package against its checksums. Loading a method checks all that the method uses.
braze_code braze_model_verify(braze_model *model, braze_status *status);

// The first time, picks the best target that runs here and loads the method's code and weights. A NULL name
// means the only method, or else "model".
braze_code braze_model_method(braze_model *model, const char *name, braze_method **method,
                              braze_status *status);

// Such as "x86-64-v3" or "sm_90".
const char *braze_method_target(const braze_method *method);
// The GPU that the method runs on, or -1.
int32_t braze_method_gpu(const braze_method *method);
// The method's value for the key, or else the package's, or else NULL.
const char *braze_method_metadata(const braze_method *method, const char *key);

typedef enum braze_item_kind {
    BRAZE_ITEM_TENSOR,  // tensor
    BRAZE_ITEM_NONE,    //
    BRAZE_ITEM_BOOL,    // integer
    BRAZE_ITEM_INTEGER, // integer
    BRAZE_ITEM_REAL,    // real
    BRAZE_ITEM_STRING,  // string
} braze_item_kind;

// One leaf of a method's arguments or results.
typedef struct braze_item {
    braze_item_kind kind;
    // Whether the tensor is in the memory of the method's GPU.
    bool on_gpu;
    // Any strides are accepted, and any alignment.
    braze_tensor tensor;
    int64_t integer;
    double real;
    const char *string;
    // What keeps an output's memory, for braze_items_release.
    void *owner;
} braze_item;

typedef enum braze_role { BRAZE_INPUTS, BRAZE_OUTPUTS, BRAZE_WEIGHTS } braze_role;

// What a method says about one input, output or weight. Later releases may append fields.
typedef struct braze_port {
    const char *name;
    // As at export: its kind and value, or its dtype, sizes and strides with no data. Sizes and strides that
    // depend on data are -1, and such numbers are 0.
    braze_item example;
    // Whether it must equal the example. A tensor is never fixed.
    bool fixed;
    // Whether calls write to it. Such a weight is state.
    bool written;
} braze_port;

// Inputs and outputs are the leaves of the exported function's arguments and results, depth first. Weights
// go by their state_dict names. A port lives as long as the model; past the last one comes NULL.
int32_t braze_method_count(const braze_method *method, braze_role role);
const braze_port *braze_method_port(const braze_method *method, braze_role role, int32_t index);

typedef struct braze_call_options {
    // Overrides the model's number of CPU threads.
    int32_t threads;
    // For a method on a GPU: leave the outputs in its memory instead of copying them to the host's.
    bool outputs_on_gpu;
    // For a method on a GPU: the caller's stream and precision and, unless `allocate` is NULL, its allocator.
    // If no tensor is in the host's memory, the call then returns without waiting, and an error inside a
    // kernel may be reported by a later call. With NULL the call uses a stream of its own, and waits for it.
    // Outputs that stay on the GPU are freed in the order of this stream, which must outlive them.
    const braze_gpu *gpu;
    int64_t reserved[4];
} braze_call_options;

// `inputs` has an item for each input, or for each that is not fixed. All are checked before anything runs.
// `outputs` gets an item for each output, laid out as a clone of eager PyTorch's would be, in memory that no
// input or weight shares; after a failure there is nothing to release. Calls that use state take turns, and
// all others run side by side. An error inside a kernel, such as a bad index, may leave state partly written.
// `options` may be NULL.
braze_code braze_method_call(braze_method *method, const braze_item *inputs, int32_t input_count,
                             braze_item *outputs, int32_t output_count, const braze_call_options *options,
                             braze_status *status);
// Frees outputs, together or one at a time, on any thread. Items with no owner are left alone.
void braze_items_release(braze_item *items, int32_t count);

typedef struct braze_weight {
    const char *name;
    braze_tensor tensor;
    bool on_gpu;
} braze_weight;

enum {
    // Refuse unless every parameter of the method, and all else that has no value yet, is given. One name is
    // enough for tied weights.
    BRAZE_WEIGHTS_COMPLETE = 1,
    // Do not copy: each call reads the caller's memory, which must stay valid until the weight is replaced
    // or the model is destroyed.
    BRAZE_WEIGHTS_BORROW = 2,
};

// Replaces weights or state, after the calls under way have ended. After a failure, such as an unknown name
// or a wrong dtype or size, nothing has been replaced or borrowed.
braze_code braze_method_set_weights(braze_method *method, const braze_weight *weights, int32_t count,
                                    uint32_t flags, braze_status *status);

// A tensor whose last dimension is innermost and that has no gaps. `rank` is at most BRAZE_MAX_RANK.
braze_tensor braze_tensor_contiguous(void *data, braze_dtype dtype, int32_t rank, const int64_t *sizes);
// Both are in the host's memory, have the dtype and sizes of `from`, and do not overlap.
void braze_tensor_copy(const braze_tensor *to, const braze_tensor *from);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
