// Runs a stretch of kernel steps on a team of threads.
#ifndef BRAZE_RUNTIME_CPU_TEAM_H
#define BRAZE_RUNTIME_CPU_TEAM_H

#include "braze/kernel.h"
#include "runtime/plan.h"
#include "runtime/workspace.h"

#include <stdalign.h>

// What the threads share about one step. It has a cache line to itself, and starts as zeros.
typedef struct StepState {
    alignas(BUFFER_ALIGNMENT) int64_t finished;
    int32_t fault;
} StepState;

typedef struct Team {
    const Program *program;
    const braze_routines *routines;
    // By step.
    braze_kernel *const *kernels;
    braze_workspace *workspace;
    int threads;
    const int64_t *symbols, *sizes;
    // The address of each buffer that `words` names.
    void **arguments;
    StepState *states;
    // Two sets of one for each thread, which the shared steps use in turn.
    braze_claims *claims;
    bool failed;
} Team;

// Stops at the first step that fails.
braze_code team_run(Team *team, int begin, int end, braze_status *status);

#endif
