// Writes C for a schedule's kernels.
#ifndef BRAZE_CODEGEN_CPU_GENERATE_H
#define BRAZE_CODEGEN_CPU_GENERATE_H

#include "base/target.h"
#include "schedule/schedule.h"

typedef LIST(const Fault *) FaultList;

typedef struct KernelCode {
    // The function is kernel_<function> in source number `source`. Equal kernels share one.
    int source, function;
    Arguments arguments;
    // What each of its checks reports.
    FaultList faults;
} KernelCode;

typedef struct Code {
    // Each source starts with the prelude, and compiles by itself.
    Text prelude;
    LIST(Text) sources;
    // One for each kernel of the schedule; an extern's is empty.
    KernelCode *kernels;
} Code;

Code generate_cpu_code(const Schedule *schedule, const Target *target);

#endif
