// The interpreter's state, and the evaluation of expressions in it.
#ifndef BRAZE_IR_EVALUATE_H
#define BRAZE_IR_EVALUATE_H

#include "ir/graph.h"

typedef struct Machine {
    Arena *arena;
    int64_t *symbols;
    // By node id.
    braze_tensor *tensors;
    // The node being computed.
    const Node *node;
} Machine;

// Expressions that are evaluated together, each distinct subexpression once.
typedef struct Evaluation {
    struct Instruction *instructions;
    int count;
    Map values;
} Evaluation;

// `expressions` includes every subexpression, arguments first.
Evaluation evaluation_create(Machine *machine, const ExprList *expressions);
// Where each run leaves the value of `expr`.
const Scalar *evaluation_value(const Evaluation *evaluation, const Expr *expr);
// `point` has a value for each axis.
void evaluation_run(Machine *machine, const Evaluation *evaluation, const int64_t *point);

// For expressions without axes.
Scalar evaluate(Machine *machine, Expr *expr);
void evaluate_dims(Machine *machine, const Dims *dims, int64_t *values);

// Fails with BRAZE_INTERNAL_ERROR if `index` is out of bounds.
void *tensor_element(Machine *machine, const braze_tensor *tensor, const int64_t *index);
// Steps to the next point in row-major order. After the last, goes back to zeros and returns false.
bool next_point(int64_t *point, const int64_t *extents, int rank);
int64_t count_points(const int64_t *extents, int rank);

#endif
