// Lets the lowering of a composite operator use the lowerings of its parts.
#ifndef BRAZE_ATEN_COMPOSE_H
#define BRAZE_ATEN_COMPOSE_H

#include "aten/call.h"

// An argument by its name in the schema. With none of the others it is None.
typedef struct Operand {
    const char *name;
    Node *node;
    // An index or a float64. It also stands for a list that repeats it.
    Expr *number;
    const char *text;
} Operand;

// The first result of the operator `name`, such as "aten.linear.default", which has call->dtype and `sizes`.
// The operands end in one without a name.
Node *compose(const Call *call, const char *name, const Dims *sizes, const Operand *operands);

// input @ weight^T + bias, which may be NULL.
Node *compose_linear(const Call *call, Node *input, Node *weight, Node *bias);
// The norm of that order, a float64, along the last dimension.
Node *compose_norm(const Call *call, Node *vectors, Expr *order);

#endif
