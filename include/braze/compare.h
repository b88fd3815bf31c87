// Whether a compiled result is as accurate as eager PyTorch's. No function here aborts, exits or prints.
#ifndef BRAZE_COMPARE_H
#define BRAZE_COMPARE_H

#include "braze/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// Holds `actual` against `expected`, and returns BRAZE_OK, or BRAZE_ASSERTION_FAILED with the difference in
// words. All tensors are in the host's memory, with any strides. `exact` is NULL, or the result of the same
// computation in float64.
//
// Dtypes and sizes must be equal, and so must integers and bools. Floats pass if each is within `tolerance`,
// absolute plus relative, of the expected one. Otherwise their root-mean-square distance from `exact` may be
// 2 to 10 times that of `expected`; docs/debugging.md has the whole rule. A tolerance of zero means 1e-4, or
// without `exact` 2e-3 for float16 and 2e-2 for bfloat16.
braze_code braze_compare(const braze_tensor *actual, const braze_tensor *expected, const braze_tensor *exact,
                         double tolerance, braze_status *status);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
