// Keeps a set of weights within a budget of device memory, for all the programs that read them.
#ifndef BRAZE_RUNTIME_STREAM_STREAMER_H
#define BRAZE_RUNTIME_STREAM_STREAMER_H

#include "runtime/execution.h"
#include "runtime/stream/carrier.h"

typedef struct Streamer Streamer;

// Takes over the carrier, even if that or the result is NULL. If `watches_sources`, each run waits for its
// stream and then samples its weights, to notice edits that nobody has told of.
Streamer *streamer_create(Carrier *carrier, int64_t budget, bool watches_sources);
void streamer_destroy(Streamer *streamer);
// The next run copies again whatever is on the device. Any thread may call this at any time.
void streamer_refresh(Streamer *streamer);
// Lets go of all sources, so that they can be freed. No run may be under way.
void streamer_forget(Streamer *streamer);
// The itinerary's three totals, in its order.
void streamer_totals(Streamer *streamer, int64_t totals[3]);

// Which of a run's inputs a streamer takes care of.
typedef struct Feeder {
    Streamer *streamer;
    bool (*is_offloaded)(const void *context, int32_t input, const char *address);
    const void *context;
    // Whether the run has the streamer to itself.
    bool is_held;
} Feeder;

// Refuses a budget that is too small for the program, as a run would.
braze_code feeder_check(const Feeder *feeder, const braze_program *loaded, const int64_t *symbols,
                        void *const *inputs, braze_status *status);

// As braze_program_run. Runs that share a streamer take turns, and all must list theirs in the same order.
braze_code program_run_fed(const braze_program *program, const braze_prepared *prepared,
                           braze_workspace *workspace, const braze_run *run, Feeder *feeders, int count,
                           braze_status *status);

// ---- for run.c and the devices ----

// Puts the resident weights in place and sets `is_streaming`. Every beginning needs an end.
braze_code feeders_begin(Execution *execution);
void feeders_end(const Execution *execution);
// If `is_streaming`, these surround each step but externs. The first sets the addresses of its weights.
braze_code feeders_before(const Execution *execution, int step);
braze_code feeders_after(const Execution *execution, int step);
// Follows that, where the run may go on at another step than the following one.
braze_code feeders_jump(const Execution *execution, int step, int next);

#endif
