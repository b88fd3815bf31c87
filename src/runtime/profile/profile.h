// The profile that is being taken.
#ifndef BRAZE_RUNTIME_PROFILE_PROFILE_H
#define BRAZE_RUNTIME_PROFILE_PROFILE_H

#include "runtime/execution.h"

// Profiles count from 1. Zero if none is being taken.
int64_t profile_number(void);
// Adds a watched run that has just ended, unless its profile has too.
void profile_add_run(const Execution *execution);

#endif
