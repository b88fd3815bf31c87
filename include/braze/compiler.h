// Builds a graph of ATen operators and compiles it. No function here aborts, exits or prints.
#ifndef BRAZE_COMPILER_H
#define BRAZE_COMPILER_H

#include "braze/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

// The builder functions copy their arguments. The first error sticks to the graph: later builder calls
// return -1 and do nothing, and braze_compile reports it.
typedef struct braze_graph braze_graph;

// Handles into one graph. Tensors, calls and symbols are each numbered from 0 in order of creation.
typedef int32_t braze_size;
typedef int32_t braze_value;

typedef enum braze_size_operator {
    BRAZE_SIZE_ADD,
    BRAZE_SIZE_MULTIPLY,
    BRAZE_SIZE_FLOOR_DIVIDE,
    BRAZE_SIZE_MODULO, // takes the divisor's sign
    BRAZE_SIZE_MINIMUM,
    BRAZE_SIZE_MAXIMUM,
} braze_size_operator;

// A number that is known only when the program runs.
typedef struct braze_symbol {
    // Inclusive bounds that the caller guarantees, and a typical value, which only steers speed.
    int64_t minimum, maximum, example;
    // A double instead of an integer. It can be an argument, but no part of a size.
    bool real;
    // Set by a call while the program runs, instead of by the caller before.
    bool late;
    // For a late one: the call is the next to be added, and Braze may compute the value instead of leaving
    // the call to the host. docs/control-flow.md describes such calls, and branches and loops.
    bool read_back;
} braze_symbol;

// A tensor as eager PyTorch would lay it out.
typedef struct braze_type {
    braze_dtype dtype;
    int32_t rank;
    const braze_size *sizes, *strides;
    // Elements (of this dtype) from the start of the storage.
    braze_size offset;
    // The first tensor that has the same storage, or -1 if this is it.
    braze_value base;
} braze_type;

typedef enum braze_argument_kind {
    BRAZE_ARGUMENT_NONE,
    BRAZE_ARGUMENT_BOOL,    // integer
    BRAZE_ARGUMENT_INTEGER, // integer
    BRAZE_ARGUMENT_REAL,    // real
    BRAZE_ARGUMENT_STRING,  // string; also a device, layout or memory format, by its PyTorch name
    BRAZE_ARGUMENT_DTYPE,   // integer: a braze_dtype
    BRAZE_ARGUMENT_SIZE,    // integer: a braze_size, possibly a real symbol
    BRAZE_ARGUMENT_TENSOR,  // integer: a braze_value
    BRAZE_ARGUMENT_LIST,    // items, count
    BRAZE_ARGUMENT_OPAQUE,  // anything else, which leaves the call to the host
} braze_argument_kind;

typedef struct braze_argument {
    // As in the operator's schema; NULL inside a list.
    const char *name;
    braze_argument_kind kind;
    int32_t count;
    union {
        int64_t integer;
        double real;
        const char *string;
        const struct braze_argument *items;
    };
} braze_argument;

typedef struct braze_operation {
    // Such as "aten.add.Tensor". Calls take effect in order, so an in-place operator such as
    // "aten.add_.Tensor" shows in all tensors with that `base`, and in the caller's memory if that is an
    // input. The host never runs one, except on an opaque input.
    const char *name;
    // Those left at their default may be absent.
    const braze_argument *arguments;
    int32_t argument_count;
    // The tensors returned, lists flattened, with anything that is not a tensor left out.
    const braze_type *results;
    int32_t result_count;
    // Whether the call sets late symbols. That leaves it to the host, unless they are read back.
    bool defines_symbols;
    // Whether eager runs it on a GPU, where a few operators pick other elements than on the CPU.
    bool on_gpu;
    // The user's file and line, for messages. May be NULL.
    const char *source;
} braze_operation;

// Returns NULL when out of memory.
braze_graph *braze_graph_create(void);
void braze_graph_destroy(braze_graph *graph);

braze_size braze_graph_constant(braze_graph *graph, int64_t value);
braze_size braze_graph_symbol(braze_graph *graph, const braze_symbol *symbol);
braze_size braze_graph_size(braze_graph *graph, braze_size_operator op, braze_size left, braze_size right);
// Numbers that can be arguments, but no part of a size. `function` is SymPy's or PyTorch's name for it, such
// as "LessThan" or "FloatTrueDiv"; an unknown one gives BRAZE_UNSUPPORTED.
braze_size braze_graph_real(braze_graph *graph, double value);
braze_size braze_graph_function(braze_graph *graph, const char *function, const braze_size *operands,
                                int32_t count);

// A frozen input keeps its value from braze_program_prepare on, unless the graph itself writes to it.
braze_value braze_graph_input(braze_graph *graph, const braze_type *type, bool frozen);
// Returns the first result; the others follow it.
braze_value braze_graph_call(braze_graph *graph, const braze_operation *operation);
// Adds an input, a 0-d int64, from which the program makes its random numbers. Returns -1 and adds nothing
// if none of the calls so far could use it. Without a seed, the host runs the random operators.
braze_value braze_graph_seed(braze_graph *graph);
void braze_graph_output(braze_graph *graph, braze_value value);

// Whether Braze lowers the operator itself. It may still leave a call with unusual arguments to the host.
bool braze_operator_is_native(const char *name);

// All zeros gives the defaults.
typedef struct braze_options {
    // Fail with BRAZE_UNSUPPORTED, listing the operators, instead of calling back into the host.
    bool forbid_fallback;
    // "x86-64-v4", "x86-64-v3", "aarch64" or "portable". NULL picks the best that this machine runs.
    // For an NVIDIA GPU, "sm_" and its compute capability, such as "sm_90".
    const char *target;
    // Give up atomic additions on a GPU, whose order varies from run to run.
    bool deterministic;
    // Neither pack nor merge the frozen weights of a matmul, which would take a second copy of them.
    bool single_copy;
    // Unless NULL, called on the compiling thread as each of the phases in braze_metrics ends.
    void (*phase_ended)(void *context, const char *name);
    void *context;
    // Unless NULL, called likewise many times a second while the C compiler runs. Returning true ends that,
    // and the work with BRAZE_HOST_FAILED.
    bool (*is_cancelled)(void *context);
} braze_options;

// What a compilation did. It lives as long as the graph. Later releases may append fields.
typedef struct braze_metrics {
    bool cache_hit;
    // Kernel steps of one run, and those of braze_program_prepare.
    int32_t kernels, prepare_kernels;
    // The calls left to the host, by number.
    const int32_t *fallback_calls;
    int32_t fallback_count;
    // Scratch memory that one run needs at the symbols' example values.
    int64_t scratch_bytes;
    // The phases that ran, in order.
    const char *const *phase_names;
    const double *phase_seconds;
    int32_t phase_count;
    // Those of the kernels that are calls of cuBLASLt or cuDNN.
    int32_t library_calls;
    // At the example values: the most that one run holds at once in scratch memory and the host's tensors,
    // inputs aside, and what braze_program_prepare keeps.
    int64_t peak_bytes, prepared_bytes;
    // NULL after a hit.
    const char *cache_miss_reason;
    const char *target;
    // The example value of each symbol, as braze_program_describe takes them.
    const int64_t *examples;
} braze_metrics;

// Compiles with the C compiler named by $CC (default cc), through the cache in $BRAZE_CACHE_DIR (default
// $XDG_CACHE_HOME/braze). The program does not refer to the graph. `metrics` may be NULL.
braze_code braze_compile(braze_graph *graph, const braze_options *options, braze_program **program,
                         const braze_metrics **metrics, braze_status *status);

typedef enum braze_form {
    BRAZE_FORM_IR,       // after the passes
    BRAZE_FORM_SCHEDULE, // buffers and kernels
    BRAZE_FORM_SOURCE,   // the generated C or CUDA C
    BRAZE_FORM_OBJECTS,  // the size of each object that the source compiles to, which needs no GPU
} braze_form;

// The graph at one stage of compilation, as text that lives as long as the graph.
braze_code braze_graph_describe(braze_graph *graph, const braze_options *options, braze_form form,
                                const char **text, braze_status *status);

// Runs the graph in the slow reference interpreter, which needs no C compiler. The host needs
// braze_graph_slot_count slots. Of the options, only `forbid_fallback` matters.
braze_code braze_graph_interpret(braze_graph *graph, const braze_options *options, const braze_run *run,
                                 braze_status *status);
int32_t braze_graph_slot_count(const braze_graph *graph);

// ---- packages, which braze/model.h runs. In these structs `reserved` must stay zero. ----

typedef struct braze_metadata {
    const char *key, *value;
} braze_metadata;

// A file that torch.export.save wrote.
typedef struct braze_source {
    // Its path, or else its bytes. With bytes, `path` may say what messages call them.
    const char *path;
    const void *bytes;
    size_t length;
    // The name of the method that its one program becomes. With NULL each of its programs keeps its own
    // name, which torch.export.save makes "model".
    const char *method;
    // Unless there are none, these stand in for the package's targets.
    const char *const *targets;
    int32_t target_count;
    // For its methods alone, beside the package's.
    const braze_metadata *metadata;
    int32_t metadata_count;
    int64_t reserved[4];
} braze_source;

// A CMake project inside a package, which builds it as a library. All zeros gives the defaults.
typedef struct braze_project {
    // What the library is called and whether it is static, unless its build says otherwise. The name is an
    // identifier of C, by default "model".
    const char *name;
    bool is_static;
    // Where in the package it lies, as words joined by '/'. The default is the top.
    const char *folder;
} braze_project;

// All zeros gives the defaults. All text is UTF-8.
typedef struct braze_package_options {
    // As in braze_options, but they need not run here, and "compute_90" and its like give PTX for that card
    // and all later ones. With none, a method is compiled for this machine's CPU, or for its first GPU if it
    // was exported on one.
    const char *const *targets;
    int32_t target_count;
    const braze_metadata *metadata;
    int32_t metadata_count;
    // Leave out the state_dict, for braze_method_set_weights to supply.
    bool omit_weights;
    // As in braze_options.
    bool deterministic;
    // Called on the calling thread as each stage ("reading", "compiling", "writing") advances, and again
    // while the C compiler runs. Returning false ends the work with BRAZE_HOST_FAILED.
    bool (*progress)(void *context, const char *stage, int64_t done, int64_t total);
    void *context;
    // With NULL the package has none.
    const braze_project *project;
    // Unless NULL, gets `context` and one line of JSON for each program, as docs/metrics.md describes it. It
    // is called on the calling thread when the work has ended, even by a failure.
    void (*record)(void *context, const char *json);
    // "int8" quantizes the weights of linear layers, with a scale for each output. NULL leaves them.
    const char *quantize;
    // As in braze_options, so that methods for any number of rows share their weights.
    bool single_copy;
    // The schemas of the operators that braze_register_operators will supply when the package runs, such as
    // "mylib::scale(Tensor x, float by=2.) -> Tensor", followed by NULL.
    const char *const *operators;
    int64_t reserved[3];
} braze_package_options;

// Compiles each source into a method of a .brz package. The file appears whole or not at all, and equal
// input gives equal bytes. Fails with BRAZE_UNSUPPORTED, listing them all, on operators that Braze does not
// lower. `options` may be NULL.
braze_code braze_package(const braze_source *sources, int32_t source_count,
                         const braze_package_options *options, const char *path, braze_status *status);

// Takes the next bytes of a package. Returning false ends the work with BRAZE_HOST_FAILED.
typedef bool braze_write_function(void *context, const void *bytes, size_t length);

// As braze_package. Nothing is written until the whole package has been made.
braze_code braze_package_write(const braze_source *sources, int32_t source_count,
                               const braze_package_options *options, braze_write_function *write,
                               void *context, braze_status *status);

#ifdef __cplusplus
}
#endif

#endif
