// Writes C or CUDA C for a schedule's kernels.
#ifndef BRAZE_CODEGEN_GENERATE_H
#define BRAZE_CODEGEN_GENERATE_H

#include "base/target.h"
#include "package/hash.h"
#include "package/program.h"
#include "schedule/schedule.h"

typedef LIST(const Fault *) FaultList;

typedef struct KernelCode {
    StepKind kind;
    // The function is kernel_<function> in source number `source`. Equal kernels share one.
    int source, function;
    // NULL for a step that needs no code.
    const Text *text;
    // Of that text before it has a name, so the same in any program.
    Hash hash;
    Arguments arguments;
    // What each of its checks reports.
    FaultList faults;
    // On a GPU: the fields of the step's struct in package/gpu_steps.h.
    ExprList parameters;
    // On a GPU: the same kernel in another shape of launch, for the runtime to time. It may have one in turn.
    struct KernelCode *alternative;
    // In an alternative: the threads that share a row.
    int team;
} KernelCode;

typedef struct Code {
    // Each compiles by itself: the prelude, and then its share of `functions`.
    Text prelude, functions;
    LIST(Text) sources;
    int function_count;
    // One for each kernel of the schedule; an extern's is empty.
    KernelCode *kernels;
} Code;

// Unless `deterministic`, a GPU's scatters combine with atomics, and if `tunable` its kernels may have
// alternatives.
Code generate_code(const Schedule *schedule, const Target *target, bool deterministic, bool tunable);

#endif
