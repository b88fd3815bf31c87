#include "base/target.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const no_flags[] = {NULL};
static const char *const x86_v3_flags[] = {"-march=x86-64-v3", NULL};
static const char *const x86_v4_flags[] = {"-march=x86-64-v4", "-mprefer-vector-width=512", NULL};
static const char *const aarch64_flags[] = {"-march=armv8-a", NULL};

// Of those that run on one machine, a later one is faster.
static const Target targets[TARGET_COUNT] = {
    {TARGET_PORTABLE, 16, 512 << 10, "portable", no_flags, 0, false},
    {TARGET_X86_V3, 32, 512 << 10, "x86-64-v3", x86_v3_flags, 0, false},
    {TARGET_X86_V4, 64, 1 << 20, "x86-64-v4", x86_v4_flags, 0, false},
    {TARGET_AARCH64, 16, 512 << 10, "aarch64", aarch64_flags, 0, false},
};

const Target *target_get(TargetId id) {
    return &targets[id];
}

bool target_runs_here(const Target *target) {
#if defined(__x86_64__)
    // Feature by feature, because older compilers do not know the levels by name.
    bool v3 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
              __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
    if (target->id == TARGET_X86_V3)
        return v3;
    if (target->id == TARGET_X86_V4)
        return v3 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
               __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512vl");
#elif defined(__aarch64__)
    if (target->id == TARGET_AARCH64)
        return true;
#endif
    return target->id == TARGET_PORTABLE;
}

braze_code target_choose(const char *name, const Target **target, braze_status *status) {
    char choices[TARGET_COUNT * 16] = "";
    size_t length = 0;
    for (int id = TARGET_COUNT - 1; id >= 0; id--) {
        if (!target_runs_here(&targets[id]))
            continue;
        if (!name || strcmp(name, targets[id].name) == 0) {
            *target = &targets[id];
            return BRAZE_OK;
        }
        length += (size_t)snprintf(choices + length, sizeof choices - length, "%s%s", length ? ", " : "",
                                   targets[id].name);
    }
    return status_set(status, BRAZE_INVALID_ARGUMENT,
                      "target '%s' does not run on this machine; choose from %s", name, choices);
}

const Target *target_find(const char *name) {
    for (int id = 0; id < TARGET_COUNT; id++)
        if (strcmp(name, targets[id].name) == 0)
            return &targets[id];
    return NULL;
}

const char *host_machine(void) {
#if defined(__x86_64__)
    return "x86_64";
#elif defined(__aarch64__)
    return "aarch64";
#else
    return "unknown";
#endif
}

const char *target_machine(const Target *target) {
    return target->id == TARGET_PORTABLE  ? host_machine()
           : target->id == TARGET_AARCH64 ? "aarch64"
                                          : "x86_64";
}

bool target_names_gpu(const char *name) {
    return name && (strncmp(name, "sm_", 3) == 0 || strncmp(name, "compute_", 8) == 0);
}

braze_code target_parse_gpu(const char *name, Target *target, braze_status *status) {
    enum { OLDEST = 75, NEWEST = 999, LOAD_BYTES = 16 };
    char *end;
    long capability = strtol(strchr(name, '_') + 1, &end, 10);
    if (*end || capability < OLDEST || capability > NEWEST)
        return status_set(status, BRAZE_INVALID_ARGUMENT, "target '%s' is not an NVIDIA GPU from sm_%d on",
                          name, OLDEST);
    *target =
        (Target){TARGET_CUDA, LOAD_BYTES, 0, name, no_flags, (int)capability, strcmp(name, "sm_90") == 0};
    return BRAZE_OK;
}

int64_t target_panel_width(const Target *target, int element_bytes, int64_t columns, bool depthwise) {
    // Tiles start at multiples of the float32 lanes, whatever their type.
    int64_t unit = target->vector_bytes / 4;
    if (depthwise || columns <= unit)
        return unit;
    // As wide as the register tile allows, then narrowed so that the last panel is nearly full too.
    int tile_vectors = target->id == TARGET_X86_V4 || target->id == TARGET_AARCH64 ? 4 : 2;
    int64_t widest = tile_vectors * 4 / (element_bytes > 4 ? 8 : 4);
    int64_t units = (columns + unit - 1) / unit;
    int64_t panels = (units + widest - 1) / widest;
    return (units + panels - 1) / panels * unit;
}

bool target_shares_vectors(const Target *target, int element_bytes, int64_t group_size) {
    int64_t lanes = target->vector_bytes / 4;
    return element_bytes == 4 && lanes >= 8 && group_size > 1 && group_size < lanes &&
           lanes % group_size == 0;
}
