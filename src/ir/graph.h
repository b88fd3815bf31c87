// The tensor IR: a pure graph in which each node is one tensor. Nodes are immutable and interned, so
// common subexpressions never arise, and they come after all that they read.
#ifndef BRAZE_IR_GRAPH_H
#define BRAZE_IR_GRAPH_H

#include "ir/expr.h"

typedef enum NodeKind {
    NODE_INPUT,
    NODE_EMPTY, // unspecified contents, for scatters to fill
    NODE_MAP,
    NODE_REDUCE,
    NODE_SCAN,
    NODE_SCATTER,
    NODE_SORT,
    NODE_MATMUL,
    NODE_CONVOLUTION,
    NODE_ATTENTION,
    NODE_DROPOUT_ATTENTION, // these three are in ir/gradients.h
    NODE_ATTENTION_GRADIENT,
    NODE_WEIGHT_GRADIENT,
    NODE_EXTERN, // an Action, between kernels; it has no value itself
    NODE_RESULT, // a tensor that an extern returns, or a further one of a routine
} NodeKind;

// What map, reduce, scan and scatter share. At each point of `domain`, whose axes the expressions use,
// `body` goes to the element at `index`. Points that differ in one of the first `parallel` axes never
// meet in an element; the remaining axes run in row-major order.
typedef struct Loop {
    Dims domain;
    int parallel;
    Expr *body;
    Dims index;
    // Scatter alone: points where it is false write nothing.
    Expr *guard;
    // OP_ADD, OP_MUL, OP_MIN or OP_MAX, on a dtype that the operation accepts.
    Op combine;
    // Scatter alone: replace the element instead of combining with it.
    bool overwrite;
} Loop;

// As braze_convolution describes them, for three spatial dimensions.
typedef struct Window {
    int64_t stride[3], padding[3], dilation[3];
    bool transposed;
} Window;

// Attention with at most this many queries is decoding, and its cost is that of reading the keys.
enum { FEW_QUERIES = 4 };

// How much of the result a block of a `reads_int8` matmul makes, and how many weights a thread loads at once.
enum { INT8_TILE_ROWS = 64, INT8_TILE_COLUMNS = 128, INT8_DEPTH_UNIT = 16 };

typedef enum Activation { ACTIVATION_NONE, ACTIVATION_GELU_TANH } Activation;

// What an extern does. Branches and loops are runs of nodes between these marks, and nest:
//
//   IF(condition) ... ELSE(values) ... END_IF(values)     The results are the values of the branch taken.
//   LOOP(values) ... WHILE(condition) ... REPEAT(values, rows)
//
// LOOP's results are its values, and from the second trip on those of REPEAT. REPEAT's results are its rows
// from all trips, stacked. No other node of a branch or a loop is read after its end, unless it is constant.
typedef enum Action {
    ACTION_HOST,     // call `number` of the captured graph
    ACTION_OPERATOR, // a function that the user registers, which `signature` describes
    ACTION_READ,     // gives symbol `number` the value of its operand
    ACTION_BARRIER,  // nothing after it starts before the checks in its operand have passed
    ACTION_IF,
    ACTION_ELSE,
    ACTION_END_IF,
    ACTION_LOOP,
    ACTION_WHILE,
    ACTION_REPEAT,
} Action;

struct Node {
    NodeKind kind;
    Dtype dtype;
    Dims sizes;
    // A pinned node lies in memory of its own with these strides. Others get a layout from the schedule.
    bool pinned;
    Dims strides;
    // Never merged with an equal node, nor seen through: a scatter is going to write into its memory.
    bool distinct;
    // A map that the matmul, convolution or attention that has it as an operand computes as it goes.
    bool prologue;

    Loop loop;
    // Read whole. A scatter's is the tensor that it starts from.
    Node *const *operands;
    int operand_count;
    // Which input, which result of the operand, which call of the captured graph, or which roles.
    int number;
    bool frozen;          // input
    Action action;        // extern
    bool defines_symbols; // extern: nothing that follows it may move before it
    int result_count;     // extern
    Window window;        // convolution
    int64_t panel;        // matmul and convolution: unless zero, operand 1 is a view of panels this wide
    Expr *scale;          // attention: a float64 without axes or loads
    Expr *dropout;        // likewise, or NULL
    bool causal;          // attention
    bool spans_groups;    // convolution: a panel holds the weights of several groups

    // Attention on a GPU: the last batch dimension counts equal pieces of the keys, and each sees only its
    // own. The logsumexp is then minus infinity for a row with no visible key.
    bool in_pieces;

    // A matmul or a convolution of 16-bit floats that a GPU does in generated code, so that it takes an
    // epilogue.
    bool generated;
    // Such a one that copies its operands through shared memory, and so takes no prologue.
    bool staged;

    // A routine as a GPU's library does it: from memory to memory, rounding the result to `dtype`. A matmul
    // then adds operand 2, if there is one, to every row, and applies the activation.
    bool library;
    Activation activation;
    // Such a matmul, with no bias or activation, that is generated code if it can read operand 1 as int8.
    bool reads_int8;

    const struct Signature *signature;

    struct Graph *graph;
    // How many marks of branches and loops come before it. Only the nodes of one region are merged or fused.
    int region;
    // The position in graph->nodes.
    int id;
    const Origin *origin;
};

// X(word, member of Node): its flags, which end its line of text in this order.
#define NODE_FLAGS(X)                     \
    X("frozen", frozen)                   \
    X("transposed", window.transposed)    \
    X("spans groups", spans_groups)       \
    X("causal", causal)                   \
    X("defines symbols", defines_symbols) \
    X("in pieces", in_pieces)             \
    X("library", library)                 \
    X("reads int8", reads_int8)           \
    X("gelu", activation)                 \
    X("distinct", distinct)               \
    X("generated", generated)             \
    X("staged", staged)                   \
    X("prologue", prologue)

// A pinned node, or a view of its memory.
typedef struct Output {
    Node *node;
    bool is_view;
    Dtype dtype;
    Dims sizes, strides;
    // Elements of `dtype` from the node's first.
    Expr *offset;
} Output;

// When the run ends, `input` holds `value`, which is pinned to the input's strides.
typedef struct Mutation {
    Node *input, *value;
} Mutation;

typedef LIST(Node *) NodeList;

typedef struct Graph {
    Arena *arena;
    ExprPool *pool;
    NodeList nodes, inputs;
    LIST(Output) outputs;
    LIST(Mutation) mutations;
    // Pinned nodes that are computed only for the checks in them.
    NodeList assertions;
    // Given to new nodes.
    const Origin *origin;
    int region;
    Map interned;
    // See ir/origins.h.
    Map origins;
} Graph;

Graph *graph_create(ExprPool *pool);

// ---- reading elements ----

// A view is a map whose body is one load. Loads see through views and constant fills, so these cost nothing.
Expr *node_load(Node *node, const Dims *index);
// `index` need be in bounds only where `guard` holds. Elsewhere the value is unspecified.
Expr *node_load_if(Node *node, const Dims *index, Expr *guard);
// The element at dims_axes of its sizes.
Expr *node_element(Node *node);
// For the schedule: the element at `offset` in the node's memory.
Expr *node_read(Node *node, Expr *offset, Expr *guard);
Dims load_indices(const Expr *load);
// What a load of a map computes: the map's body at the load's indices.
Expr *load_expand(const Expr *load);

// ---- making nodes ----

Node *graph_input(Graph *graph, Dtype dtype, const Dims *sizes, const Dims *strides, bool frozen);
Node *graph_empty(Graph *graph, Dtype dtype, const Dims *sizes);
// `body` uses dims_axes(sizes).
Node *graph_map(Graph *graph, const Dims *sizes, Expr *body);
Node *graph_zeros(Graph *graph, Dtype dtype, const Dims *sizes);
// Combines along all axes but the first `parallel`, which are the result's. Over no points it gives the
// identity. The order is unspecified; float sums are accumulated in blocks.
Node *graph_reduce(Graph *graph, Op combine, const Dims *domain, int parallel, Expr *body);
// The inclusive running combination along `axis`, in order. It also takes OP_LOGADDEXP.
Node *graph_scan(Graph *graph, Op combine, const Dims *sizes, int axis, Expr *body);
// `base` with some elements changed. A NULL guard is true.
Node *graph_scatter(Graph *graph, Node *base, const Loop *loop);
// The int64 positions of the `keep` smallest int64 keys along the last dimension, ascending and stable.
Node *graph_sort(Graph *graph, Node *keys, Expr *keep);

// The next three take operands of one float dtype, and give its dtype_for_arithmetic.

// [batch..., m, k] and [batch..., k, n], with equal batch sizes.
Node *graph_matmul(Graph *graph, Node *left, Node *right);
// Input [images, channels, d, h, w] and weights [groups, group outputs, group inputs, d, h, w] give
// `sizes`: [images, channels, d, h, w]. The padding after the input is whatever `sizes` implies.
Node *graph_convolution(Graph *graph, Node *input, Node *weights, const Window *window, const Dims *sizes);
// [batch..., queries, depth], [batch..., keys, depth] and [batch..., keys, value depth], with equal batch
// sizes. `mask` is NULL, or [batch..., queries, keys] of any float dtype, added to the scaled scores.
Node *graph_attention(Graph *graph, Node *query, Node *key, Node *value, Node *mask, Expr *scale,
                      bool causal);
// [batch..., queries].
Node *graph_logsumexp(Graph *graph, Node *attention);

// Call number `call`, on pinned operands. Externs are never merged, reordered or dropped.
Node *graph_extern(Graph *graph, int call, const NodeList *operands, int result_count, bool defines_symbols);
// An extern of the runtime's own.
Node *graph_action(Graph *graph, Action action, int number, const NodeList *operands, int result_count);
Node *graph_extern_result(Graph *graph, Node *call, int number, Dtype dtype, const Dims *sizes,
                          const Dims *strides);

// A new pinned copy, distinct from every other node.
Node *graph_pin(Graph *graph, Node *node, const Dims *strides);
Node *graph_pin_contiguous(Graph *graph, Node *node);

// ---- for passes ----

// Adds a node like `prototype`, or returns an equal one.
Node *graph_add(Graph *graph, const Node *prototype);
bool node_has_loop(const Node *node);
// A matmul, convolution or attention, or a gradient of one.
bool node_is_routine(const Node *node);
// Whether it is a routine on tensors of [images, channels, d, h, w].
bool node_has_window(const Node *node);
// How many products each element of a matmul or a convolution sums. For an attention: its number of keys.
Expr *node_depth(const Node *product);
bool node_calls_host(const Node *node);
// An extern that begins, divides or ends a branch or a loop.
bool node_is_mark(const Node *node);
// An extern that starts, or waits for, an exchange among processes. It is no fallback.
bool node_is_collective(const Node *node);
bool node_is_wait(const Node *node);
bool node_is_view(const Node *node);
// The distinct subexpressions of a node's body, index and guard, arguments first.
ExprList node_expressions(const Node *node);
// The nodes that it reads, operands first. One that is loaded at several indices occurs several times.
NodeList node_sources(const Node *node);

#endif
