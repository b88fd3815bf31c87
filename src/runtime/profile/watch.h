// A run that a profile or an observer is watching. Its steps then run one at a time.
#ifndef BRAZE_RUNTIME_PROFILE_WATCH_H
#define BRAZE_RUNTIME_PROFILE_WATCH_H

#include "braze/profile.h"
#include "runtime/execution.h"

typedef struct Watch {
    braze_step_observer *observer;
    void *context;
    // The number of the profile that was being taken when the run began, or zero.
    int64_t profile;
    double step_start;
    // By step: how many times it ran, and the seconds of them all.
    int64_t *times;
    double seconds[];
} Watch;

// How many profiles and observers there are. All that an ordinary run pays is a look at this.
extern atomic_int watchers;

// NULL if nothing watches this thread, or if there is no memory to.
Watch *watch_create(const Program *program);
// Frees the execution's watch. A run that succeeded goes into the profile.
void watch_finish(Execution *execution, braze_code code);

// Around a step, on the calling thread. They note its time by the host's clock.
void watch_step_begins(const Execution *execution, int step);
void watch_step_ends(const Execution *execution, int step);

#endif
