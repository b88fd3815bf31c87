// A model and its methods, as the files of this folder see them.
#ifndef BRAZE_RUNTIME_MODEL_MODEL_H
#define BRAZE_RUNTIME_MODEL_MODEL_H

#include "runtime/model/memory.h"
#include "runtime/model/package.h"
#include "runtime/model/tokens.h"
#include "runtime/stream/streamer.h"
#include "runtime/workspace.h"

// What a storage holds now.
typedef struct Variable {
    // NULL while it is as the package has it. Only state changes in place.
    Memory *value;
    // Whether all of it has a value, although the package left it out.
    bool is_filled;
} Variable;

// What the caller has supplied for one view of a storage.
typedef struct Supply {
    bool is_given, is_borrowed, on_gpu;
    braze_tensor borrowed;
} Supply;

// What one call at a time works with. It only grows, and is kept for the next.
typedef struct Lane {
    struct Lane *next;
    braze_workspace *workspace;
    Block tables, staging;
    // NULL until a call on a GPU brings none.
    void *stream;
} Lane;

struct braze_model {
    Package *package;
    braze_model_options options;
    // As the manifest lists them.
    braze_method *methods;

    // Calls share it, unless they use state. It guards the next group, and each method's binding.
    pthread_rwlock_t lock;
    // By storage, and by the package's number for a view.
    Variable *variables;
    Supply *supplies;
    // Counts the changes to both.
    int64_t generation;
    // Whether a call that did not wait may still be using state, and its stream.
    bool state_is_busy;
    void *state_stream;
    // With a weight budget: for the methods on the CPU, and for those on the GPU.
    Streamer *streamers[2];

    pthread_mutex_t lane_lock;
    Lane *idle_lanes;

    // Held for all the calls of one generation. It guards the tokens.
    pthread_mutex_t generating;
    Tokens tokens;
};

// The size or integer that a symbol's value is read from: scale * symbol + shift.
typedef struct SymbolSource {
    // -1 if there is none, and for the dimension of an integer.
    int32_t input, dimension;
    int64_t scale, shift;
} SymbolSource;

// A method's program with the model's weights at one moment.
typedef struct Binding {
    Arena arena;
    int64_t generation;
    const PackageProgram *code;
    // By buffer, for weights and prepared buffers. Memory that is mapped or borrowed is not held.
    char **addresses;
    Memory **held;
    braze_prepared *prepared;
    // Borrowed weights that the program cannot read as they lie, so that each call copies them.
    LIST(const MethodWeight *) copied;
    // It has no streamer unless weights are streamed.
    Feeder feeder;
} Binding;

struct braze_method {
    braze_model *model;
    const ManifestMethod *stored;
    const Method *signature;
    // By weight.
    const int32_t *views;

    // The rest is set before this is.
    atomic_bool is_loaded;
    Arena arena;
    const ManifestProgram *target;
    int32_t gpu;
    const PackageProgram *frozen;
    // By braze_role.
    braze_port *ports[BRAZE_WEIGHTS + 1];
    Map weights_by_name;
    SymbolSource *sources;
    int varying_inputs;
    bool uses_state;

    // NULL while a weight has no value.
    Binding *binding;
};

static inline Supply *supply_of(const braze_method *method, const MethodWeight *weight) {
    return &method->model->supplies[method->views[weight - method->signature->weights.items]];
}

// ---- model.c ----

// `wanted` may be zero.
int model_threads(const braze_model *model, int32_t wanted);

// ---- variables.c. These need the model's lock for writing. ----

// What names a storage's contents, unless it is state.
Hash variable_identity(const braze_model *model, int32_t storage);
// New memory with the storage's contents, which are zeros if it has none.
braze_code variable_copy(const braze_model *model, int32_t storage, int32_t gpu, Memory **copy,
                         braze_status *status);
// Sets the binding's address for a weight that is not borrowed, and holds its memory.
braze_code variable_bind(braze_method *method, Binding *binding, const MethodWeight *weight,
                         braze_status *status);
bool weight_has_value(const braze_method *method, const MethodWeight *weight);

// ---- binding.c and prepare.c. These too need the model's lock for writing. ----

// Brings the method's binding up to date. If a weight has no value it has none, which fails only if
// `required`.
braze_code method_bind(braze_method *method, bool required, braze_status *status);
void binding_destroy(Binding *binding);
// Finds or computes the prepared buffers, under arena_try on the binding's arena.
void binding_prepare(braze_method *method, Binding *binding);
// Whether a program on this device can use the tensor where it wants one laid out as `wanted`.
bool lies_as_wanted(Placed given, const braze_tensor *wanted, int32_t gpu);

// ---- budget.c ----

// Where the method wants a storage: its device, or with a budget perhaps pinned memory.
int32_t budget_place(const braze_method *method, int32_t storage);
// These two run under arena_try, and need the model's lock for writing. The first comes before any reading of
// the file's mapping. The second sets the feeder of a binding that has its addresses.
void budget_check_file(Arena *arena, const braze_method *method);
void budget_bind(const braze_method *method, Binding *binding);

// ---- weights.c ----

// Replaces each weight that the method has borrowed by a copy. Needs the model's lock for writing.
braze_code method_keep_borrowed(braze_method *method, braze_status *status);

// ---- arguments.c ----

// Runs under arena_try.
SymbolSource *find_symbol_sources(Arena *arena, const Method *method);
static inline bool port_is_fixed(const MethodPort *port) {
    return port->kind != BRAZE_ITEM_TENSOR && port->formula == NO_FORMULA && port->slot == NO_SLOT;
}

// A call's inputs by port, with NULL for a fixed one that was left out, and what follows from them.
typedef struct Arguments {
    const braze_item **inputs;
    int64_t *symbols, *values;
} Arguments;

// Fills in the arguments' arrays.
braze_code arguments_check(const braze_method *method, const braze_item *inputs, int32_t count,
                           const Arguments *arguments, braze_status *status);

// ---- call.c ----

void lanes_destroy(braze_model *model, const Session *session);

#endif
