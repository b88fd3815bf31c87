// What the functions of ir/special/ need in a CPU kernel, which includes no system header.
#ifndef BRAZE_CODEGEN_CPU_VECTOR_SPECIAL_H
#define BRAZE_CODEGEN_CPU_VECTOR_SPECIAL_H

#include "codegen/cpu/vector_math.h"

// clang-format off
double acosh(double), ceil(double), copysign(double, double), cos(double), cosh(double), erf(double),
    erfc(double), exp(double), fabs(double), floor(double), fma(double, double, double), fmod(double, double),
    j0(double), j1(double), log(double), log1p(double), pow(double, double), rint(double), sin(double),
    sqrt(double), tan(double), y0(double), y1(double);
// clang-format on

#ifndef NAN
#define NAN __builtin_nan("")
#define INFINITY __builtin_inf()
#endif
#define SPECIAL OUTLINE
#define special_lgamma(x) lgamma_r(x, &(int){0})

#define SPECIAL_OF_1(name, R) LANEWISE(name, R, (v##R a), name(a[i]))
#define SPECIAL_OF_2(name, R) LANEWISE(name, R, (v##R a, v##R b), name(a[i], b[i]))

#endif
