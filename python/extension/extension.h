// What the files of braze._native share. _native.pyi describes each function as Python sees it.
#ifndef BRAZE_EXTENSION_H
#define BRAZE_EXTENSION_H

#include <Python.h>

#include "braze/compiler.h"
#include "braze/offload.h"

// Native objects cross to Python as capsules with these names.
#define GRAPH_CAPSULE "braze.graph"
#define PROGRAM_CAPSULE "braze.program"
#define PREPARED_CAPSULE "braze.prepared"
#define PLAN_CAPSULE "braze.plan"

#define EACH_NAME(X)  \
    X(_version)       \
    X(alias)          \
    X(allocate)       \
    X(check_disjoint) \
    X(data_ptr)       \
    X(dtypes) X(extent) X(find_prepared) X(keep_prepared) X(lay_out) X(prepared) X(thread_count) X(view)

// Interned, so that looking one up allocates nothing.
typedef struct Names {
#define DECLARE(name) PyObject *name;
    EACH_NAME(DECLARE)
#undef DECLARE
} Names;
extern Names names;

enum InputFlag {
    INPUT_OPAQUE = 1,    // has no address
    INPUT_MUTATED = 2,   // must overlap no other input
    INPUT_FROZEN = 4,    // selects the prepared data
    INPUT_VERSIONED = 8, // and has a version counter
};

// An extent that varies with the symbols, and one that may vary without them.
enum { EXTENT_SYMBOLIC = -1, EXTENT_UNGUARDED = -2 };

typedef struct Input {
    int flags;
    // Bytes from its first element to the end of its last, or one of the above.
    int64_t extent;
} Input;

// All that stays the same from one run to the next.
typedef struct Plan {
    // The capsule that holds `program`, or else `graph`, which is then interpreted.
    PyObject *owner;
    const braze_program *program;
    braze_graph *graph;
    braze_options options;
    PyObject *symbol_names;
    int32_t input_count, output_count, slot_count, symbol_count, frozen_count;
    bool mutates;
    // The addresses and symbols of the last call whose inputs did not overlap, or NULL. The GIL guards it.
    char *disjoint_call;
    Input inputs[];
} Plan;

typedef struct Slot {
    PyObject *tensor;
    // A fallback call filled it, in whatever layout PyTorch chose.
    bool is_result;
} Slot;

// One run. The callbacks of its braze_host take the GIL back from `thread` for as long as they need it.
typedef struct Frame {
    const Plan *plan;
    PyObject *host, *values, *outputs;
    // NULL on the CPU.
    const braze_gpu *gpu;
    Slot *slots;
    // Those that hold any of its inputs.
    braze_offload **offloads;
    int32_t offload_count;
    PyThreadState *thread;
} Frame;

// A converter for PyArg_ParseTuple's "O&".
int parse_graph(PyObject *object, void *graph);
// Raises the exception that `owner.explain` makes of the status, unless a callback has raised one.
PyObject *raise_status(PyObject *owner, const braze_status *status);
// The same, for a status that is about no call of a graph.
PyObject *raise_plain_status(const braze_status *status);

PyObject *native_graph_create(PyObject *module, PyObject *unused);
PyObject *native_graph_constant(PyObject *module, PyObject *args);
PyObject *native_graph_symbol(PyObject *module, PyObject *args);
PyObject *native_graph_size(PyObject *module, PyObject *args);
PyObject *native_graph_real(PyObject *module, PyObject *args);
PyObject *native_graph_function(PyObject *module, PyObject *args);
PyObject *native_graph_input(PyObject *module, PyObject *args);
PyObject *native_graph_call(PyObject *module, PyObject *args);
PyObject *native_graph_seed(PyObject *module, PyObject *args);
PyObject *native_graph_output(PyObject *module, PyObject *args);

PyObject *native_graph_cut(PyObject *module, PyObject *args);
PyObject *native_graph_release_inputs(PyObject *module, PyObject *object);
PyObject *native_graph_keep_sum_order(PyObject *module, PyObject *object);
PyObject *native_graph_compile(PyObject *module, PyObject *args);
PyObject *native_graph_describe(PyObject *module, PyObject *args);
PyObject *native_plan_create(PyObject *module, PyObject *args);
PyObject *native_plan_run(PyObject *module, PyObject *args);
PyObject *native_gpu_use_allocator(PyObject *module, PyObject *args);

PyObject *native_profile_start(PyObject *module, PyObject *unused);
PyObject *native_profile_stop(PyObject *module, PyObject *wanted);
PyObject *native_observe_steps(PyObject *module, PyObject *args);
PyObject *native_compare(PyObject *module, PyObject *args);
// JSON, as bytes.
PyObject *describe_program(const braze_program *program, const int64_t *symbols);

// These return false with an exception set.
bool read_gpu(PyObject *settings, braze_gpu *gpu);
bool read_view(PyObject *view, braze_tensor *tensor, bool *on_gpu);
bool read_address(PyObject *tensor, void **address);
// Copies the symbols that have a value so far out of the frame's `values`.
bool read_symbols(const Frame *frame, int64_t *symbols);
// Asks the host about each mutated input whose bytes may also be another input's.
bool check_overlap(const Frame *frame, PyObject *inputs, void *const *addresses, const int64_t *symbols);

// Sets the frame's offloads, and tells them of weights that have changed.
bool find_offloads(Frame *frame, PyObject *inputs, void *const *addresses);
bool add_offload_functions(PyObject *module);

// The tensor's version counter, or -1 if it has none.
int64_t read_version(PyObject *tensor);

braze_host frame_host(Frame *frame);

#endif
