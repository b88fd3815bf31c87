#ifndef BRAZE_RUNTIME_CPU_VARIANT_MATMUL_H
#define BRAZE_RUNTIME_CPU_VARIANT_MATMUL_H

#include "runtime/cpu/variant/variant.h"

#define matmul_blocked OWN_NAME(matmul_blocked)
#define matmul_thin OWN_NAME(matmul_thin)

// Any product with a result that is not empty. Unless NULL, `panels` is the packed right operand of the
// whole batch, and `matmul->right` is ignored.
void matmul_blocked(const braze_call *call, const braze_matmul *matmul, const real *panels);

// Runs, as dot products, a product with a few rows or columns whose large operand is contiguous along k.
// Returns false, having done nothing, for any other.
bool matmul_thin(const braze_call *call, const braze_matmul *matmul);

#endif
