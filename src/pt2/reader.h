// What the parts of the reader share. Nothing in the file is trusted.
#ifndef BRAZE_PT2_READER_H
#define BRAZE_PT2_READER_H

#include "aten/algebra.h"
#include "aten/aten.h"
#include "package/json.h"
#include "pt2/pt2.h"

// A node of a tree spec. The root of the arguments has a child for each, positional or not.
typedef struct Tree {
    // Its key in its parent: a name, or a position as text.
    const char *key;
    LIST(struct Tree *) children;
    Map by_key;
    // Which leaf it is, or -1.
    int leaf;
} Tree;

typedef struct Layout {
    Dtype dtype;
    Dims sizes, strides;
    Expr *offset;
    bool on_gpu;
} Layout;

typedef enum ValueKind {
    VALUE_MISSING, // it follows from a call that was refused
    VALUE_TENSOR,
    VALUE_SIZE,   // an integer or a truth that follows from symbols
    VALUE_NUMBER, // any other number that varies, held in a 0-d tensor
    VALUE_LITERAL,
    VALUE_LIST,
} ValueKind;

typedef struct Value {
    ValueKind kind;
    braze_value handle;
    const Layout *layout;
    Expr *size;
    bool is_truth, follows_data;
    braze_argument literal;
    LIST(struct Value) items;
} Value;

typedef struct Reader {
    Arena *arena;
    ZipFile *zip;
    const char *name;
    json_t *program, *module;
    Method *method;
    braze_graph *graph;
    const Pt2Options *options;
    // Whether the program may read sizes back and jump, and whether it has a cond that jumps.
    bool has_flow, has_cond;
    // Only the CPU calls registered operators. `has_flow` follows from these two: see pt2_read.
    bool is_for_cpu_alone, is_second_attempt;

    ExprPool *pool;
    // Symbols by name, and sizes by their text.
    Map symbols, parsed;
    // The names of the late symbols that have been set.
    LIST(const char *) late_names;
    // By expression: its handle in the graph, its formula in the method, and whether it is a guard.
    Map handles, formulas, guards;

    Tree *arguments;
    // One for each leaf of the arguments.
    LIST(Value) leaves;
    // Whether an input had gaps or overlaps at export, which its declared layout lacks.
    bool has_compacted_input;

    // Storages by their entry, and values by the weight's name and by its place in its storage.
    Map storages, weights, views;
    // For each of the graph's inputs, the storage that it is a view of, or -1.
    LIST(int) input_storages;
    // For each storage, whether it is one input of which the weights are views. NULL means none is.
    const bool *merged;

    LIST(Refusal) refusals;
    int call_count;
    // Of the node being read.
    const char *source;
} Reader;

// The program's graph, or that of a region in it.
typedef struct Scope {
    Reader *reader;
    json_t *graph;
    Map values;
    int depth;
    bool autocasts;
    // Inside a branch, the 0-d bool tensor that tells whether it is taken. Otherwise -1.
    braze_value condition;
    // Inside a branch or a loop that the program jumps over.
    bool may_be_skipped;
} Scope;

// ---- fields.c ----

// The message follows the archive's name.
_Noreturn void reader_fail(const Reader *reader, braze_code code, const char *format, ...) PRINTF_LIKE(3);
#define reader_damaged(reader, ...) reader_fail(reader, BRAZE_INVALID_ARGUMENT, __VA_ARGS__)
#define reader_unsupported(reader, ...) reader_fail(reader, BRAZE_UNSUPPORTED, __VA_ARGS__)
// These fail unless the field is there and has that type.
json_t *field_object(const Reader *reader, json_t *object, const char *key);
json_t *field_array(const Reader *reader, json_t *object, const char *key);
const char *field_string(const Reader *reader, json_t *object, const char *key);
int64_t field_integer(const Reader *reader, json_t *object, const char *key);
// A union is an object with one key. Returns the key, and sets its value.
const char *field_choice(const Reader *reader, json_t *choice, json_t **value);
Dtype field_dtype(json_t *code);

// ---- archive.c ----

// Parses the file in `folder` that has the program's name and `suffix`. NULL if there is none.
json_t *archive_json(const Reader *reader, const char *folder, const char *suffix);
void archive_read_program(Reader *reader);

// ---- expression.c ----

// Reads Python text or sympy's constructors as an index, with 0 and 1 for truths. If Braze cannot compute
// it from the symbols, returns NULL. If `declares`, an unknown symbol is added, with an example of zero.
Expr *expression_parse(Reader *reader, const char *text, bool declares);

// ---- sizes.c ----

Expr *size_add_symbol(Reader *reader, const char *name, braze_symbol symbol);
// Declares in the graph a symbol that the pool has.
void size_share_symbol(Reader *reader, Expr *symbol);
// Finds the symbols in the sizes of the user's inputs.
void size_declare_symbols(Reader *reader, json_t *graph, json_t *specs);
// A SymInt or a SymBool. NULL if it does not follow from the symbols.
Expr *size_read(Reader *reader, json_t *size);
braze_size size_handle(Reader *reader, Expr *size);
int32_t size_formula(Reader *reader, Expr *size);
// Each call is refused unless `truth` holds.
void size_require(Reader *reader, Expr *truth, const char *text);
// Those of range_constraints and guards_code.
void size_add_conditions(Reader *reader);

// ---- layouts.c ----

// Reads a TensorMeta. If Braze cannot hold such a tensor, returns NULL and says why.
const Layout *layout_read(Reader *reader, json_t *meta, const char **obstacle);
// With no gaps or overlaps, and the dimensions in the same order.
const Layout *layout_compact(Reader *reader, const Layout *layout);
const Layout *layout_scalar(Reader *reader, Dtype dtype);
braze_type layout_type(Reader *reader, const Layout *layout);

// ---- trees.c ----

typedef LIST(const char *) LeafNames;

// Reads the tree specs into the method, and names the leaves after their paths.
void tree_read_specs(Reader *reader, LeafNames *inputs, LeafNames *outputs);
// NULL if there is none.
const Tree *tree_child(const Tree *tree, const char *key);

// ---- values.c ----

// Where a node's output or a graph's input goes.
typedef struct Place {
    // NULL for a literal.
    const char *name;
    // Such as "tensor" or "sym_int".
    const char *kind;
} Place;

typedef LIST(Place) Places;

void scope_define(Scope *scope, const char *name, Value value);
// Reads an Argument.
Value scope_read(Scope *scope, json_t *argument);
// The places in a list of Arguments, depth first.
Places scope_places(const Scope *scope, json_t *arguments);
// Gives them the items of `list`. With NULL, all are missing.
void scope_bind(Scope *scope, json_t *arguments, const Value *list);
const Layout *scope_layout(Scope *scope, const char *name, const char **obstacle);
// Appends a value, or the items of a list.
void value_flatten(Arena *arena, Value value, Value *list);
bool value_is_missing(const Value *value);
// An integer that is fixed or follows from sizes. Otherwise NULL.
Expr *value_size(const Reader *reader, const Value *value);
braze_argument value_argument(Reader *reader, const char *name, const Value *value);

// ---- calls.c ----

typedef struct Named {
    const char *name;
    Value value;
} Named;

// A node of the graph, with its inputs read.
typedef struct Step {
    // Without "torch.ops.".
    const char *target;
    LIST(Named) inputs;
    json_t *outputs;
    // How many of the last outputs are not its results, but copies that it writes to.
    int copy_count;
} Step;

// Without "torch.ops.".
const char *step_target(const char *target);
// NULL if it is absent or None.
const Value *step_input(const Step *step, const char *name);
// Whether it is an overload of one of these ATen operators, which spaces separate.
bool step_is_one_of(const Step *step, const char *packets);
// Adds an input, which is frozen if it is a view of a storage. For the user's, `storage` is -1.
Value reader_input(Reader *reader, const Layout *layout, int storage);
typedef LIST(const Layout *) Layouts;
// Adds a call, and returns the list of its results.
Value reader_call_many(Reader *reader, const char *name, const Named *inputs, int count,
                       const Layouts *results);
// Adds a call with one result.
Value reader_call(Reader *reader, const char *name, const Named *inputs, int count, const Layout *result);
Value reader_cast(Reader *reader, Value value, Dtype dtype);
// The elements that lie at `view` in the storage of `base`.
Value reader_view(Reader *reader, Value base, const Layout *view);
// Notes that the step cannot be compiled, and goes on without its outputs.
void scope_refuse(Scope *scope, const Step *step, const char *reason);
// Reads the graph's nodes, and returns the list of its outputs.
Value scope_run(Scope *scope);

// ---- signature.c ----

// Both fill in the method's ports, which take their names from the leaves. `results` is the graph's list.
void signature_read_inputs(Scope *scope, json_t *specs, const LeafNames *names);
void signature_read_outputs(Scope *scope, json_t *specs, Value *results, const LeafNames *names);

// ---- late.c ----

// Declares the symbols for data in a tensor's sizes and offset that are new. The next call must set them.
// Returns whether there were any.
bool late_declare_tensor(Scope *scope, const char *name);
// Forgets all but the first `kept`, as at the end of a branch.
void late_forget(Reader *reader, int kept);
// The integer `place` as a size, which the program reads back from a number or from a tensor's only element.
Value late_read(Scope *scope, const Place *place, Value source);
// As size_require, but checked during the run if it depends on data or the scope may be skipped.
void late_require(const Scope *scope, Expr *truth, const char *text);

// ---- numbers.c, regions.c, flow.c, functionalized.c, assumptions.c, weights.c, refusals.c ----

// The size or the fixed float that the graph's tables give a number. Otherwise it is missing.
Value number_from_table(Scope *scope, const Place *place);
// These return false if the step is not of their kind.
bool number_step(Scope *scope, const Step *step);
bool region_step(Scope *scope, const Step *step, json_t *inputs);
bool flow_step(Scope *scope, const Step *step, json_t *inputs);
// If the step wraps a call of a custom operator, makes it that call.
void functionalized_unwrap(Scope *scope, Step *step, json_t *inputs);
// NULL unless that input is a graph.
json_t *region_graph(const Reader *reader, json_t *inputs, int position);
// The positional inputs from `first` on, as one list.
Value region_operands(Arena *arena, const Step *step, int first);
// Returns the list of its outputs. `inner` is the outer scope with what the region changes.
Value region_run(Scope inner, json_t *graph, const Value *operands);
// Requires what a step's recorded sizes took for granted.
void assumptions_require(const Scope *scope, const Step *step, const Layout *result);

// Lists the weights in the method, and gives those that the graph reads their values.
void weights_read(Scope *scope, json_t *specs);
// Fails, listing them all, if calls cannot be lowered. Otherwise tells which of the graph's inputs are
// written.
const bool *reader_finish(Reader *reader);

#endif
