// Sizes and numbers that depend on data. The front end has named them with late symbols; a lowering computes
// each, and the runtime reads it back before anything that needs it.
#ifndef BRAZE_ATEN_LATE_H
#define BRAZE_ATEN_LATE_H

#include "aten/call.h"

// Around each call's lowering. They decline a call whose symbols it cannot set, or has not set.
void late_begin_call(Call *call);
void late_end_call(const Call *call);
// Such a call must be lowered even if its results have no elements.
bool late_sets_symbols(const Call *call);

// `declared`, which the call's results have, comes to `value`. That sets the one symbol in it that the call
// has yet to set. If there is none, the run ends in an error unless the two are equal.
void late_settle(const Call *call, Expr *declared, Expr *value);
// The run ends in that error unless `holds`, which has no axes.
void late_assert(const Call *call, Expr *holds, braze_code code, const char *message);

// For a maximum or the like, which eager refuses to take of no elements. PyTorch has checked any other
// length.
void late_assert_elements(const Call *call, Expr *length);

// A pinned 0-d node.
Node *late_scalar(const Call *call, Expr *value);
// Of a number, or of a tensor with one element.
Expr *late_only_element(const Call *call, const char *name);
// Combines all the elements of `body`, whose axes have these extents.
Expr *late_total(const Call *call, Op combine, const Dims *extents, Expr *body);

#endif
