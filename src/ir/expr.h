// Sizes, positions and element values are all expressions. They are immutable and interned, so equal
// means the same pointer, and each constructor returns its result already simplified.
#ifndef BRAZE_IR_EXPR_H
#define BRAZE_IR_EXPR_H

#include "base/map.h"
#include "braze/compiler.h"
#include "ir/scalar.h"

typedef struct Expr Expr;
typedef struct Node Node;

// Where in the captured graph something came from.
typedef struct Origin {
    int32_t call;
    const char *name, *source;
} Origin;

// What a failed check reports.
typedef struct Fault {
    braze_code code;
    const char *message;
    const Origin *origin;
    // It lies in a branch or a loop, so it must not be looked for ahead of the run.
    bool is_conditional;
} Fault;

// All zeros, with `arena` set, is an empty pool.
typedef struct ExprPool {
    Arena *arena;
    Map interned;
    LIST(braze_symbol) symbols;
} ExprPool;

enum { USES_SYMBOL = 1, USES_LATE_SYMBOL = 2, USES_MEMORY = 4, USES_CHECK = 8 };

//   op           payload         arguments
//   OP_CONSTANT  value
//   OP_SYMBOL    number                               an index, or float64 for a real symbol
//   OP_AXIS      number          extent               an index from 0 to extent - 1
//   OP_SUM       constant term   terms                index arithmetic is kept as a sorted sum of products,
//   OP_PRODUCT   coefficient     factors              so add, sub, mul, neg and abs never occur on indices
//   OP_CAST                      value
//   OP_BITCAST                   value
//   OP_SELECT                    condition, yes, no   evaluates both
//   OP_POSITION                  value, size          an int64 as an index: itself if in [0, size), else 0
//   OP_CHECK     fault           value, failed        the value; the run ends in an error if `failed`
//   OP_LOAD      node            guard, indices       an element, or an unspecified value unless `guard`
//   OP_READ      node            guard, offset        the same, once the node has a place in memory
struct Expr {
    Op op;
    Dtype dtype;
    union {
        Scalar value;
        int64_t integer;
        Node *node;
        const Fault *fault;
    };
    int count;
    Expr *const *args;

    ExprPool *pool;
    int id, depth;
    // The axes that occur in it, a bit for each number, and its USES_ flags.
    uint32_t axes, uses;
    // Inclusive bounds of an index. INT64_MIN and INT64_MAX stand for no bound.
    int64_t low, high;
    // See expr_example.
    int64_t example;
};

// Sizes, strides or indices: one expression for each dimension.
typedef struct Dims {
    int rank;
    Expr *at[BRAZE_MAX_RANK];
} Dims;

// ---- leaves ----

Expr *expr_constant(ExprPool *pool, Dtype dtype, Scalar value);
Expr *expr_index(ExprPool *pool, int64_t value);
Expr *expr_bool(ExprPool *pool, bool value);
// `value` cast to `dtype`.
Expr *expr_integer(ExprPool *pool, Dtype dtype, int64_t value);
Expr *expr_real(ExprPool *pool, Dtype dtype, double value);
Expr *expr_symbol(ExprPool *pool, int number);
// An axis of extent 1 is the constant 0.
Expr *expr_axis(int number, Expr *extent);

// ---- operations; operands of the wrong type fail with BRAZE_INTERNAL_ERROR ----

Expr *expr_unary(Op op, Expr *a);
Expr *expr_binary(Op op, Expr *a, Expr *b);
Expr *expr_fma(Expr *a, Expr *b, Expr *addend);
Expr *expr_select(Expr *condition, Expr *yes, Expr *no);
// To any dtype but INDEX, from any.
Expr *expr_cast(Expr *value, Dtype dtype);
// Between dtypes of one width.
Expr *expr_bitcast(Expr *value, Dtype dtype);
// Turns an integer value into an index that is safe to load with, provided that `size` is not zero.
Expr *expr_position(Expr *value, Expr *size);
Expr *expr_check(Expr *value, Expr *failed, const Fault *fault);

Expr *expr_add(Expr *a, Expr *b);
Expr *expr_sub(Expr *a, Expr *b);
Expr *expr_mul(Expr *a, Expr *b);
Expr *expr_and(Expr *a, Expr *b);
// 0 <= index < size.
Expr *expr_within(Expr *index, Expr *size);
// For indices: a / b rounded up.
Expr *expr_ceil_div(Expr *a, Expr *b);

// ---- questions ----

// Whether it is that integer, bool or index constant.
bool expr_is(const Expr *expr, int64_t value);
// An index at the symbols' example values. It may steer speed, never correctness.
int64_t expr_example(const Expr *index);
// Whether a <= b, or a < b, can be proved for two indices.
bool expr_known_at_most(Expr *a, Expr *b);
bool expr_known_less(Expr *a, Expr *b);
// a / b for two indices, or NULL unless the division is provably exact.
Expr *expr_exact_quotient(Expr *a, Expr *b);
// How far `index` moves for one step along axis `number`, or NULL if that varies along the axis.
Expr *expr_stride(Expr *index, int number);

// ---- rewriting ----

// The same operation on other arguments.
Expr *expr_rebuild(Expr *expr, Expr *const *args);
// Rebuilds bottom up, passing each rebuilt subexpression through `rewrite`. `memo` may span several calls.
Expr *expr_rewrite(Expr *expr, Map *memo, Expr *(*rewrite)(Expr *expr, void *context), void *context);
// Replaces every axis by the index with its number. Loads and checks then happen only where `guard`
// holds; NULL means everywhere.
Expr *expr_substitute(Expr *expr, const Dims *indices, Expr *guard);

typedef LIST(Expr *) ExprList;
// Appends each distinct subexpression that is not yet in `seen`, arguments first.
void expr_collect(Expr *expr, Map *seen, ExprList *list);
// Its distinct subexpressions, arguments first.
ExprList expr_parts(Expr *expr);

// ---- lists of dimensions ----

// Fails with BRAZE_UNSUPPORTED past BRAZE_MAX_RANK.
void dims_push(Dims *dims, Expr *expr);
Dims dims_slice(const Dims *dims, int begin, int end);
Dims dims_insert(const Dims *dims, int position, Expr *expr);
bool dims_equal(const Dims *a, const Dims *b);
// Whether one of them is the constant 0.
bool dims_have_zero(const Dims *dims);
Expr *dims_product(ExprPool *pool, const Dims *dims);
// At the symbols' example values, so it may steer speed but never a result.
int64_t dims_example_product(ExprPool *pool, const Dims *dims);
// Axis i for each extent i.
Dims dims_axes(const Dims *extents);
Dims dims_contiguous_strides(const Dims *sizes);
// Dense, with dimension `order[0]` outermost.
Dims dims_strides_in_order(const Dims *sizes, const int *order);
Expr *dims_dot(ExprPool *pool, const Dims *indices, const Dims *strides);
// Between indices and their row-major position.
Expr *dims_flatten(ExprPool *pool, const Dims *indices, const Dims *sizes);
Dims dims_unflatten(Expr *position, const Dims *sizes);

#endif
