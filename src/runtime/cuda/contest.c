#include "runtime/cuda/contest.h"

#include "base/clock.h"
#include "runtime/cuda/driver.h"

#include <math.h>

enum { ROUNDS = 3, REPEATS = 4 };

// A later candidate must beat an earlier one by more than the noise.
static const float MARGIN = 0.98F;

typedef struct Trial {
    // A CUDA graph of a few launches, so that the time is the device's and not the library's on the host.
    void *replay;
    void *start, *end;
    float milliseconds;
} Trial;

// The first launch, which loads the kernels, is made outside the capture.
static void prepare_trial(const Contest *contest, int candidate, void *capturing_stream, Trial *trial) {
    if (!contest->launch(contest->context, candidate, contest->stream) ||
        driver.create_event(&trial->start, 0) || driver.create_event(&trial->end, 0) ||
        driver.begin_capture(capturing_stream, DRIVER_CAPTURE_RELAXED))
        return;
    bool launched = true;
    for (int i = 0; launched && i < (contest->is_long ? 1 : REPEATS); i++)
        launched = contest->launch(contest->context, candidate, capturing_stream);
    void *graph = NULL;
    if (driver.end_capture(capturing_stream, &graph))
        return;
    if (launched && driver.instantiate(&trial->replay, graph, 0))
        trial->replay = NULL;
    driver.destroy_graph(graph);
    driver.wait_for_stream(contest->stream);
}

static void end_trial(const Trial *trial) {
    if (trial->replay)
        driver.destroy_executable(trial->replay);
    if (trial->start)
        driver.destroy_event(trial->start);
    if (trial->end)
        driver.destroy_event(trial->end);
}

// Taking turns spreads any drift of the clocks evenly.
static void run_round(const Contest *contest, Trial *trials, int count) {
    // Keeps the device busy until the host is ahead of it.
    int error = driver.launch_graph(trials->replay, contest->stream);
    for (const Trial *trial = trials; !error && trial < trials + count; trial++)
        error = trial->replay && (driver.record_event(trial->start, contest->stream) ||
                                  driver.launch_graph(trial->replay, contest->stream) ||
                                  driver.record_event(trial->end, contest->stream));
    if (driver.wait_for_stream(contest->stream) || error)
        return;
    for (Trial *trial = trials; trial < trials + count; trial++) {
        float milliseconds;
        if (trial->replay && !driver.time_between(&milliseconds, trial->start, trial->end))
            trial->milliseconds = fminf(trial->milliseconds, milliseconds);
    }
}

int contest_winner(const Contest *contest) {
    void *capturing_stream;
    if (driver.create_stream(&capturing_stream, DRIVER_STREAM_NON_BLOCKING))
        return 0;
    Trial trials[MOST_CANDIDATES] = {0};
    int count = 0, best = 0;
    for (; count < contest->count && clock_seconds() < contest->deadline; count++) {
        trials[count].milliseconds = INFINITY;
        prepare_trial(contest, count, capturing_stream, &trials[count]);
    }
    driver.destroy_stream(capturing_stream);
    for (int round = 0; count > 1 && trials->replay && round < ROUNDS; round++)
        if (!round || clock_seconds() < contest->deadline)
            run_round(contest, trials, count);
    for (int i = 0; i < count; i++) {
        if (trials[i].milliseconds < MARGIN * trials[best].milliseconds)
            best = i;
        end_trial(&trials[i]);
    }
    return best;
}
