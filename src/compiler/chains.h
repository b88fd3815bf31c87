#ifndef BRAZE_COMPILER_CHAINS_H
#define BRAZE_COMPILER_CHAINS_H

#include "package/program.h"
#include "schedule/schedule.h"

// Marks the runs of CPU routines that are worth computing a band of rows at a time. The program has a step
// for each of the schedule's kernels.
void mark_chains(Program *program, const Schedule *schedule);

#endif
