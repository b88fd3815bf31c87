// Choosing the algorithms of a program's library steps takes about as long as compiling its kernels, and
// needs none of them. So the two overlap, and the first run finds the choices made.
#ifndef BRAZE_COMPILER_PLAN_AHEAD_H
#define BRAZE_COMPILER_PLAN_AHEAD_H

#include "braze/compiler.h"
#include "package/program.h"

// Plans for the symbols' examples. The program needs no objects yet. This cannot fail: whatever it leaves
// open the first run settles, or reports.
void plan_ahead(const Program *program, const braze_symbol *symbols, const braze_gpu *gpu);

#endif
