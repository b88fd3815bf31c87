// The instruction sets that Braze generates code for.
#ifndef BRAZE_BASE_TARGET_H
#define BRAZE_BASE_TARGET_H

#include "base/status.h"

// Stored in programs, so values are only ever appended.
typedef enum TargetId {
    TARGET_PORTABLE,
    TARGET_X86_V3,
    TARGET_X86_V4,
    TARGET_AARCH64,
    TARGET_COUNT, // of CPU targets
    TARGET_CUDA = 64,
} TargetId;

typedef struct Target {
    TargetId id;
    // Of a vector, and of the second-level cache that its processors can be expected to have.
    int vector_bytes, cache_bytes;
    const char *name;
    // What the C compiler needs to be told, ending in NULL.
    const char *const *flags;
    // TARGET_CUDA alone: the compute capability, such as 90.
    int capability;
    // Machine code for Hopper alone, whose tensor cores four warps drive together.
    bool has_warp_groups;
} Target;

// The first GPUs with bfloat16, and with the instructions that generated code uses on tensor cores.
enum { TENSOR_CORE_CAPABILITY = 80 };

const Target *target_get(TargetId id);
bool target_runs_here(const Target *target);
// By name, or the best that runs here for NULL. Fails, listing the choices, on one that does not run here.
braze_code target_choose(const char *name, const Target **target, braze_status *status);
// NULL unless it is a CPU target's name.
const Target *target_find(const char *name);

// As uname names it. A portable target is compiled for this machine's.
const char *host_machine(void);
const char *target_machine(const Target *target);

// For "sm_90" and its like, or "compute_90" for PTX that later cards run too. `target` refers to `name`.
bool target_names_gpu(const char *name);
braze_code target_parse_gpu(const char *name, Target *target, braze_status *status);

// The width of the weight panels that the target's routines want, for `columns` output columns of
// `element_bytes` each. For a depthwise convolution, the columns are its channels.
int64_t target_panel_width(const Target *target, int element_bytes, int64_t columns, bool depthwise);
// Whether several groups of a convolution, each with this many inputs and outputs, lie in one vector.
bool target_shares_vectors(const Target *target, int element_bytes, int64_t group_size);

#endif
