// Python's arithmetic on numbers that are known only when the program runs, beyond that of sizes.
#ifndef BRAZE_ATEN_NUMBERS_H
#define BRAZE_ATEN_NUMBERS_H

#include "ir/expr.h"

// The number of the function with SymPy's name and that many operands, or -1.
int number_function_find(const char *name, int count);
// Of three operands, those that the function lacks are NULL.
Expr *number_function_apply(int function, Expr *const *operands);

#endif
