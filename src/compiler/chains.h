#ifndef BRAZE_COMPILER_CHAINS_H
#define BRAZE_COMPILER_CHAINS_H

#include "package/program.h"
#include "schedule/schedule.h"

// Marks the runs of CPU routines that are worth computing a band of rows at a time. `step_kernels` has
// the number of each step's kernel in the schedule.
void mark_chains(Program *program, const Schedule *schedule, const int *step_kernels);

#endif
