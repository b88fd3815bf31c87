// The operators that users register.
#ifndef BRAZE_RUNTIME_OPERATORS_H
#define BRAZE_RUNTIME_OPERATORS_H

#include "runtime/execution.h"

// Sets the program's `operators`, or fails and names those that are not registered. Runs under arena_try.
void operators_find(braze_program *loaded);
// The step's buffers have their addresses.
braze_code operator_call(const Execution *execution, int index);

#endif
