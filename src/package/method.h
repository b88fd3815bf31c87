// A method's signature as data: what a call must bring, what it returns, and the weights that it reads.
// Everything lives in an arena, and all text is UTF-8.
#ifndef BRAZE_PACKAGE_METHOD_H
#define BRAZE_PACKAGE_METHOD_H

#include "base/arena.h"
#include "base/phrase.h"
#include "braze/model.h"

enum { NO_FORMULA = -1, NO_SLOT = -1 };

// Integer arithmetic on a method's symbols. A truth is 0 or 1, so "and" is a minimum, "or" a maximum, and
// "not" a comparison with 0.
typedef enum FormulaKind {
    FORMULA_CONSTANT, // left
    FORMULA_SYMBOL,   // symbol number `left`
    FORMULA_ADD,      // the rest combine two earlier formulas
    FORMULA_MULTIPLY,
    FORMULA_FLOOR_DIVIDE,
    FORMULA_MODULO, // takes the divisor's sign
    FORMULA_MINIMUM,
    FORMULA_MAXIMUM,
    FORMULA_EQUAL,
    FORMULA_LESS,
    FORMULA_KIND_COUNT,
} FormulaKind;

typedef struct Formula {
    FormulaKind kind;
    int64_t left, right;
} Formula;

// Symbol i is the graph's symbol i. A call finds its value in an integer input, or in a size of an input,
// that is the symbol times a constant plus a constant.
typedef struct MethodSymbol {
    const char *name;
    // The values that a call may bring, inclusive, all of which the graph's symbol must allow.
    int64_t minimum, maximum, example;
} MethodSymbol;

// A further condition on a call's symbols.
typedef struct MethodGuard {
    // A formula that must not be zero, and how to say so to the user.
    int32_t holds;
    const char *text;
} MethodGuard;

// One leaf of the arguments or of the results.
typedef struct MethodPort {
    const char *name;
    braze_item_kind kind;

    // A tensor: which of the graph's inputs or outputs it is, counting from 0. So it is for a number that
    // the program returns in a 0-d bool, int64 or float64. NO_SLOT for anything else.
    int32_t slot;
    braze_dtype dtype;
    int32_t rank;
    // Formulas. An input's strides are those that the graph declares, and a call with others is copied. An
    // output's only describe it; its sizes and strides are NO_FORMULA where they depend on data.
    int32_t sizes[BRAZE_MAX_RANK], strides[BRAZE_MAX_RANK];
    // An input that the graph writes to. Packaging works this out.
    bool written;

    // An integer or a bool that varies from call to call, or NO_FORMULA.
    int32_t formula;
    // Otherwise, the value that was fixed at export.
    int64_t integer;
    double real;
    const char *string;
} MethodPort;

// Memory that weights are views of.
typedef struct MethodStorage {
    // NULL for all zeros.
    const char *data;
    int64_t bytes;
    // The entry that `data` is all of, if its checksum has yet to be checked; otherwise NULL.
    const struct ZipEntry *unchecked;
} MethodStorage;

typedef enum WeightKind {
    WEIGHT_PARAMETER,
    WEIGHT_BUFFER,
    // What a state_dict lacks: buffers that are not persistent, tensor attributes and literals. They are
    // packaged even when the weights are left out.
    WEIGHT_CONSTANT,
} WeightKind;

// Tied weights are equal views of one storage.
typedef struct MethodWeight {
    // As in the state_dict. No two of a method's weights have the same.
    const char *name;
    WeightKind kind;
    // Which of the graph's inputs it is, or NO_SLOT if the graph reads it only under another name or not at
    // all. That input has these sizes and strides, and is frozen.
    int32_t slot;
    int32_t storage;
    // Elements from the start of the storage.
    int64_t offset;
    // Its `data` is not used.
    braze_tensor view;
    // Whether calls write to its storage, in this method or one that shares it. Packaging works this out.
    bool is_state;
} MethodWeight;

typedef LIST(MethodPort) MethodPorts;

typedef struct Method {
    const char *name;
    // Whether it was exported with its tensors on a GPU.
    bool exported_on_gpu;
    LIST(MethodSymbol) symbols;
    LIST(Formula) formulas;
    LIST(MethodGuard) guards;
    MethodPorts inputs, outputs;
    // How the leaves nest, as PyTorch serializes a tree spec, and the names of the positional arguments.
    const char *input_tree, *output_tree;
    LIST(const char *) argument_names;
    LIST(MethodStorage) storages;
    LIST(MethodWeight) weights;
    // The graph's input that braze_graph_seed added, or NO_SLOT.
    int32_t seed_slot;
} Method;

// Appends a formula and returns its number. Runs under arena_try.
int32_t method_formula(Arena *arena, Method *method, FormulaKind kind, int64_t left, int64_t right);

// Fills in the value of every formula.
void method_evaluate(const Method *method, const int64_t *symbols, int64_t *values);
// The symbols' example values, followed by zeros up to `count`. Runs under arena_try.
int64_t *method_examples(Arena *arena, const Method *method, int count);
// Sets all of the tensor but its data, from the formulas' values. What has no formula is -1.
void method_port_tensor(const MethodPort *port, const int64_t *values, braze_tensor *tensor);
// The port's value or, with no data, its tensor.
void method_port_item(const MethodPort *port, const int64_t *values, braze_item *item);

// Such as "2*s0 + 1", "float32[s0, 3]" and "float32[8, 3]".
Phrase phrase_of_formula(const Method *method, int32_t formula);
Phrase phrase_of_port(const Method *method, const MethodPort *port);
Phrase phrase_of_tensor(const braze_tensor *tensor);

#endif
