// One ATen call as its lowering sees it. To add an operator, write a function in its family's file and
// name it in the table at the end of that file.
#ifndef BRAZE_ATEN_CALL_H
#define BRAZE_ATEN_CALL_H

#include "aten/algebra.h"
#include "aten/capture.h"

typedef struct Call Call;

// A tensor of the captured graph: its value, and how eager PyTorch lays it out.
typedef struct Tensor {
    Node *node;
    Dtype dtype;
    Dims sizes, strides;
    Expr *offset;
    // The first tensor with its storage, which may be itself.
    struct Tensor *root;
    // For a view: the tensor that it was taken from and, unless the host took it, by which call.
    struct Tensor *parent;
    const Call *view;
    // Its element as a load from a stand-in for the root, once a write has needed that.
    Expr *place;
    // How many writes to the storage `node` reflects, and for a root the last of them.
    int version;
    const Origin *writer;
    // That of the call that made it.
    Expr *condition;
    // Set for an input.
    Node *input;
    // Its value in memory that the host can see, once anything has needed that.
    Node *pin;
    // Set when it is `unpadded` with zeros around it, `padding` of them before each dimension.
    Node *unpadded;
    const Dims *padding;
    // Set when its sums along `summed_dimension` are known without adding it up.
    Node *sums;
    int summed_dimension;
    // Set when the random call that reads it is to repeat a draw: the seed and the draw's number.
    Node *draw;
} Tensor;

// Whether an operator's results have the storage of its first operand.
typedef enum Sharing {
    SHARES_NOTHING,
    SHARES_ALWAYS,
    SHARES_IF_VIEWABLE,   // reshape
    SHARES_IF_UNCHANGED,  // contiguous, to
    SHARES_UNLESS_RANDOM, // dropout
    SHARES_EACH,          // each result with the operand at its position
} Sharing;

// Exactly one of the two functions is set.
typedef struct Lowering {
    // Without "aten.", and with the overloads unless only "default" is meant: "add.Tensor,Scalar".
    // It also serves the in-place operator with the same overload, such as "add_.Tensor".
    const char *name;
    // For an operator with one result: its element at call->index, which the driver casts and maps.
    Expr *(*element)(Call *call);
    // Hands each result to call_return.
    void (*lower)(Call *call);
    // Tells apart the operators that share a function.
    int variant;
    Sharing shares;
    // The result depends on where `self` lies in its storage, so a copy of `self` cannot stand in for it.
    bool reads_storage;
    // It has a use for the graph's seed: always, or unless "dropout_p" is zero.
    bool is_random, has_dropout;
    // It is no operator of PyTorch, so the host cannot run it, and it is lowered even if its results are
    // empty.
    bool steers;
} Lowering;

typedef struct Randomness {
    // A 0-d int64, or NULL.
    Node *seed;
    // Counted apart from the calls, so that a function draws the same with and without its gradients.
    int draws;
    // The `draw` of an operand of the call being lowered, or NULL.
    Node *repeated;
} Randomness;

struct Call {
    Graph *graph;
    ExprPool *pool;
    const braze_operation *operation;
    const Lowering *lowering;
    int variant;
    // The tensor arguments, depth first.
    const ValueList *operands;
    // Inside a branch: a bool that tells whether the branch is taken. Otherwise NULL.
    Expr *condition;
    // By handle.
    Expr **size_table;
    Tensor *tensor_table;
    Randomness *randomness;
    // See aten/flow.h.
    struct Flow *flow;

    Tensor *results;
    int result_count;
    // Of the first result: its dtype, the dtype to compute it in, its sizes, and an axis for each.
    Dtype dtype, math;
    Dims sizes, index;
    // Set by a lowering whose arguments tell that eager gives a view of the first operand.
    bool gives_view;
};

// As aten_lower, but shows `watch` the tensors after each call. It may give the call's results other nodes.
typedef void Watcher(void *context, Tensor *tensors, const CapturedCall *call);
Graph *aten_lower_watched(const braze_graph *captured, Arena *arena, Watcher *watch, void *context);

// NULL if Braze does not lower the operator.
const Lowering *lowering_find(const char *name);
// Whether the operator changes the elements of its first operand, which it returns.
bool lowering_writes(const char *name);

// Gives each result its node.
void call_lower(Call *call);

// The call as if its first result had these sizes.
Call call_with_sizes(const Call *call, const Dims *sizes);
// A call of the operator `name`, such as "aten.add.Tensor", that does part of this one's work.
Call call_part(const Call *call, const char *name, const braze_operation *operation, Tensor *result);

// Leaves the call to the host.
_Noreturn void call_decline(const Call *call, const char *reason);
void call_require(const Call *call, bool condition, const char *reason);

// Result `number` is `node`, cast to eager's dtype and reshaped to eager's sizes. One that the operator lacks
// is dropped, so that a function can serve the operator that returns only the first.
void call_return(Call *call, int number, Node *node);
// Result `number` has call->sizes, and `element` at call->index.
void call_return_element(Call *call, int number, Expr *element);
// `value`, but the run ends in that error if `failed`.
Expr *call_check(const Call *call, Expr *value, Expr *failed, braze_code code, const char *message);

// The next random draw, as 64 bits for each element of `sizes`.
Node *call_random_bits(const Call *call, const Dims *sizes);

// ---- arguments, by their names in the schema; one of an unexpected kind declines the call ----

// Whether it is there and not None. Where it is not, `absent` is the answer.
bool call_has(const Call *call, const char *name);
bool call_flag(const Call *call, const char *name, bool absent);
int64_t call_integer(const Call *call, const char *name, int64_t absent);
const char *call_string(const Call *call, const char *name, const char *absent);
// An index, possibly symbolic.
Expr *call_size(const Call *call, const char *name, int64_t absent);
// A Scalar argument, cast to `dtype`. A 0-d tensor may stand for a number that is computed.
Expr *call_number(const Call *call, const char *name, Dtype dtype, double absent);
bool call_is_number(const Call *call, const char *name);
// Whether it is a Python integer or bool, or a size. An absent one counts as such.
bool call_is_integer(const Call *call, const char *name);
// A dimension of a tensor of that rank, counted from the front. A 0-d tensor has dimension 0.
int call_dimension(const Call *call, const char *name, int rank, int absent);
// A bit for each dimension listed; none if the list is empty or absent.
uint32_t call_dimension_set(const Call *call, const char *name, int rank);

// A single value counts as a list of one, and an absent one as empty.
int call_length(const Call *call, const char *name);
// Item `position` of a list. A list of one item repeats it, and an empty one gives `absent`.
Expr *call_size_at(const Call *call, const char *name, int position, int64_t absent);
int64_t call_integer_at(const Call *call, const char *name, int position, int64_t absent);
int call_dimension_at(const Call *call, const char *name, int position, int rank);
Expr *call_number_at(const Call *call, const char *name, int position, Dtype dtype);
// NULL for None.
Node *call_node_at(const Call *call, const char *name, int position);
// The same, where None is not allowed.
Node *call_node_in(const Call *call, const char *name, int position);

Tensor *call_tensor(const Call *call, const char *name);
// A number gives a 0-d tensor of bool, int64 or float64.
Node *call_node(const Call *call, const char *name);
Node *call_node_of_rank(const Call *call, const char *name, int lowest, int highest);
// The element that broadcasts to call->index, in its own dtype.
Expr *call_element(const Call *call, const char *name);
// The same, rounded to the result's dtype and ready for arithmetic.
Expr *call_operand(const Call *call, const char *name);
// The dtype that holds both.
Dtype promote_dtypes(Dtype a, Dtype b);
// The dtype that PyTorch's promotion rules give two tensors or numbers.
Dtype call_common_dtype(const Call *call, const char *first, const char *second);

#endif
