// What a kernel does, in the terms of a profiler.
#ifndef BRAZE_SCHEDULE_SUMMARY_H
#define BRAZE_SCHEDULE_SUMMARY_H

#include "ir/origins.h"
#include "schedule/schedule.h"

typedef struct Summary {
    // Such as "matmul", and the sizes of its operands or of its loop.
    const char *kind, *shape;
    // What a routine multiplies, or what a loop gives.
    Dtype dtype;
    // Floating-point operations, with a multiply-add as two and any function as one.
    Expr *flops;
    // The least that it must read and write, in bytes: each element that it touches, once.
    Expr *traffic;
    Origins origins;
} Summary;

Summary kernel_summary(const Schedule *schedule, const Kernel *kernel);

#endif
