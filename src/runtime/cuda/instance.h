// A program as loaded on one GPU.
#ifndef BRAZE_RUNTIME_CUDA_INSTANCE_H
#define BRAZE_RUNTIME_CUDA_INSTANCE_H

#include "runtime/cuda/card.h"
#include "runtime/cuda/stretch.h"

enum { PLAN_SETS = 256 };
enum { SHAPE_OPEN = -1, SHAPE_OWN };

typedef struct Instance {
    Arena arena;
    Card *card;
    // The card's next instance, and the program's.
    struct Instance *next_on_card, *next_of_program;
    LIST(void *) modules;
    // By step; NULL where it has none.
    void **functions;
    int32_t **fault_words;
    // By step: one of the above, or else which of the program's shapes it is launched in, from 1.
    _Atomic int32_t *shapes;
    void **shape_functions;
    // Guarded by the lock in shapes.c.
    double tuning_seconds;
    // Whether a run has ended, whether a caller has captured one, and whether the program is gone.
    atomic_bool has_run, was_captured, is_retired;

    // Guards the rest. It is never held during a call into the host, nor taken under the card's lock.
    pthread_mutex_t lock;
    // By the hash of their keys. Each is one allocation.
    struct PlanSet *plan_sets[PLAN_SETS];
    // By stretch; NULL until it runs.
    LIST(struct Replay *) replays;
} Instance;

typedef struct GpuCode {
    Stretches stretches;
    Instance *_Atomic instances;
} GpuCode;

// Loads the program's objects if this is its first run on the card, whose context is current.
braze_code instance_find(GpuCode *code, const Program *program, Card *card, bool is_capturing,
                         Instance **instance, braze_status *status);
// A program may be destroyed in the middle of a capture, at exit or after a fork, where the driver must not
// be called. So this only marks its instances, and the next program to be loaded on their card frees them.
void instances_retire(GpuCode *code);

#endif
