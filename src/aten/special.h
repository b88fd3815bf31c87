#ifndef BRAZE_ATEN_SPECIAL_H
#define BRAZE_ATEN_SPECIAL_H

#include "ir/expr.h"

// The modified Bessel function of a float64 whose scaled form is OP_I0E or OP_I1E.
Expr *special_bessel_i(Op scaled, Expr *x);

#endif
