// A program that is ready to run.
#ifndef BRAZE_RUNTIME_LOADED_H
#define BRAZE_RUNTIME_LOADED_H

#include "package/program.h"
#include "runtime/plan.h"

typedef struct Device Device;

struct braze_program {
    Arena arena;
    Program program;
    // No other program of the process has had it.
    int64_t id;
    const Device *device;
    // See program_has_flow.
    bool has_flow;
    // By step, if it has flow: the registered operator that it calls.
    braze_operator *operators;
    // Kernels by number that stand in for the objects, or NULL.
    void (*const *linked)(void);
    // What the device made of the objects and steps.
    void *code;
    // Worked out once if the program has no symbols, and otherwise NULL.
    int64_t *sizes;
    Plan plan;
};

braze_code program_load(const char *encoded, size_t length, braze_program **loaded, braze_status *status);
// The same for a program from a package, which it checks first.
braze_code program_load_stored(const char *encoded, size_t length, void (*const *linked)(void),
                               braze_program **loaded, braze_status *status);

#endif
