// Backpropagation through time.
#ifndef BRAZE_ATEN_RECURRENCE_GRADIENT_H
#define BRAZE_ATEN_RECURRENCE_GRADIENT_H

#include "aten/recurrence.h"

// The recurrence with the gradient in place of each tensor that it has. `states` are what it gave, and
// `slopes` their gradients.
Recurrence recurrence_gradient(const Recurrence *recurrence, State states, State slopes);

#endif
