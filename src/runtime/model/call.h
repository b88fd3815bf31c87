// One call of a method, from its checked inputs to its outputs.
#ifndef BRAZE_RUNTIME_MODEL_CALL_H
#define BRAZE_RUNTIME_MODEL_CALL_H

#include "runtime/model/model.h"

// A caller's tensor that the program cannot use as it lies, and the copy that it uses instead.
typedef struct Staged {
    Placed given;
    braze_tensor copy;
    int32_t slot;
    bool is_written;
} Staged;

typedef struct Call {
    braze_method *method;
    const Binding *binding;
    const braze_call_options *options;
    Lane *lane;
    Session session;
    braze_status *status;
    // Whether it returns only when the GPU has finished.
    bool waits;

    // These are in the lane's tables.
    Arguments arguments;
    // By the program's input.
    void **addresses;
    Staged *staged;
    int staged_count;
    // The tensors that the program asked for, and by buffer the place of each among them.
    braze_item *hosted;
    int32_t *places;
    int hosted_count;
    // By the program's output. They hold no references.
    braze_item *results;

    int64_t seed;
    braze_tensor seed_tensor;
    // Whether the program has described an output that cannot be.
    bool is_damaged;
} Call;

// ---- staging.c ----

// Sets the addresses of all inputs of the program.
braze_code call_stage_inputs(Call *call);
// Copies what the program wrote back to the caller's tensors.
braze_code call_write_back(const Call *call);
void call_free_staged(const Call *call);

// ---- outputs.c ----

// Gives the program memory for its results, and notes which they are.
braze_host call_host(Call *call);
// The caller releases those that have been filled in, whatever it returns.
braze_code call_deliver(const Call *call, braze_item *outputs);

#endif
