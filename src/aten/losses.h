// What the losses share.
#ifndef BRAZE_ATEN_LOSSES_H
#define BRAZE_ATEN_LOSSES_H

#include "aten/call.h"

enum { REDUCTION_NONE, REDUCTION_MEAN, REDUCTION_SUM };

// Returns the losses, their mean or their sum, as "reduction" says. `loss` uses the axes of `sizes`.
void loss_return(Call *call, const Dims *sizes, Expr *loss);

#endif
