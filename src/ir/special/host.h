// The functions in this folder are scalar float64 code that the interpreter and the kernels of both devices
// all compile. Each of those defines SPECIAL, which begins a function, and special_lgamma, and provides
// libm, NAN and INFINITY. This file does so for the interpreter.
#ifndef BRAZE_IR_SPECIAL_HOST_H
#define BRAZE_IR_SPECIAL_HOST_H

#include <math.h>
#include <stdint.h>

#define SPECIAL static inline
#define special_lgamma(x) lgamma_r(x, &(int){0})

#endif
