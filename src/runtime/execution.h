// One run of a program, and the part of it that each kind of device does in its own way.
#ifndef BRAZE_RUNTIME_EXECUTION_H
#define BRAZE_RUNTIME_EXECUTION_H

#include "runtime/loaded.h"
#include "runtime/workspace.h"

#include <stdatomic.h>

struct braze_prepared {
    const Device *device;
    Block block;
    // Unless NULL, each prepared buffer lies at its own address, which this lists by buffer, and not in the
    // block.
    char *const *addresses;
    // On a GPU: where the block came from, and whether any other stream has read it.
    braze_gpu owner;
    atomic_bool shared;
};

typedef struct Execution {
    const braze_program *loaded;
    const Program *program;
    const braze_run *run;
    braze_workspace *workspace;
    braze_status *status;
    // The prepare program fills it, and the rest only reads its block.
    braze_prepared *prepared;
    bool is_preparing;
    int64_t *symbols, *sizes;
    Plan plan;
    char *scratch;
    // By buffer. Those before `next_buffer` are known.
    char **addresses;
    int32_t next_buffer;
    // The device's own.
    void *state;
    // NULL unless the run is being profiled or observed.
    struct Watch *watch;
    // What brings offloaded inputs to the device, and whether any arrive while the steps run.
    struct Feeder *feeders;
    int feeder_count;
    bool is_streaming;
} Execution;

struct Device {
    // Sets the program's `code`, under arena_try. `unload` also gets a program that failed to load.
    void (*load)(braze_program *loaded);
    void (*unload)(braze_program *loaded);
    // Sets `scratch` and `state`, and when preparing the prepared block.
    braze_code (*begin)(Execution *execution);
    // Runs the steps between two that the host or the runtime performs, whose buffers all have their
    // addresses.
    braze_code (*run)(Execution *execution, int begin, int end);
    // Follows every `begin` that succeeded. Returns `code` unless that is BRAZE_OK.
    braze_code (*end)(Execution *execution, braze_code code);
    void (*free_prepared)(braze_prepared *prepared);
};

extern const Device cpu_device, cuda_device;

// A way to prepare into the caller's own memory.
typedef struct PrepareGuide {
    // By buffer.
    char *const *addresses;
    // By step, whether it runs. With NULL all do, at once, as they must on a GPU.
    const bool *wanted;
    // Follows each step that is wanted.
    void (*step_done)(void *context, int step);
    void *context;
} PrepareGuide;

braze_code program_prepare_guided(const braze_program *program, braze_workspace *workspace,
                                  const braze_run *run, const PrepareGuide *guide, braze_status *status);

// These set the execution's status if they fail.
braze_code execution_out_of_memory(const Execution *execution, int64_t bytes);
// Sets the address of a buffer that is neither an input nor late.
braze_code execution_locate(const Execution *execution, int32_t slot);
// Runs an extern, whose results then have yet to be located.
braze_code execution_call_host(Execution *execution, int index);

// With no data.
braze_tensor execution_describe(const Execution *execution, const ProgramLayout *layout);

#endif
