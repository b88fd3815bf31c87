// Shows what programs do and where their time goes. No function here aborts, exits or prints.
// The JSON is described in docs/metrics.md. Later releases may add members to its objects.
#ifndef BRAZE_PROFILE_H
#define BRAZE_PROFILE_H

#include "braze/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

// The program's steps, generated code and memory plan at these values of its symbols. Free `*json` with free.
braze_code braze_program_describe(const braze_program *program, const int64_t *symbols, char **json,
                                  braze_status *status);

// The "id" in the program's JSON, which no other program of this process has had.
int64_t braze_program_id(const braze_program *program);

// Times each step of every run that begins from now on, on any thread. Such runs are a little slower, and on
// a GPU they wait for their work. One profile can be taken at a time.
braze_code braze_profile_start(braze_status *status);
// Ends the profile, measures the ceilings of the devices that it saw, and describes each program that ran,
// with its steps' mean times. Free `*json` with free. With NULL for `json` the profile is dropped.
braze_code braze_profile_stop(char **json, braze_status *status);

// Gets a step's name before the step runs, or on a GPU is enqueued, and NULL after.
typedef void braze_step_observer(void *context, const char *name);
// Observes the runs that this thread begins from now on, until it is called with NULL.
void braze_observe_steps(braze_step_observer *observer, void *context);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
