// The memory plan: buffers that are never needed at the same time share memory. It is made when the
// sizes are known, so it is as tight for symbolic sizes as for fixed ones.
#ifndef BRAZE_RUNTIME_PLAN_H
#define BRAZE_RUNTIME_PLAN_H

#include "package/program.h"

enum { BUFFER_ALIGNMENT = 64, GPU_BUFFER_ALIGNMENT = 256, NO_BUFFER = -1 };

typedef struct Placement {
    int64_t offset;
    // A scratch buffer that lies in the lender instead of the workspace.
    bool borrowed;
    // While planning: the next live buffer in its region, by offset.
    int32_t next;
} Placement;

typedef struct Plan {
    // By buffer; meaningful for scratch and prepared ones.
    const Placement *placements;
    // The largest hosted buffer, whose memory is free until its first step, or NO_BUFFER.
    int32_t lender;
    int64_t scratch_bytes, prepared_bytes;
} Plan;

// `placements` has room for every buffer.
Plan plan_memory(const Program *program, const int64_t *sizes, Placement *placements);

#endif
