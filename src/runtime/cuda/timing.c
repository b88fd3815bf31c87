#include "runtime/cuda/timing.h"

#include "runtime/profile/watch.h"

#include <string.h>
#include <unistd.h>

// Few enough steps to fit the driver's queue, and the most that the host takes to enqueue one.
enum { BATCH = 64, ENQUEUE_MICROSECONDS = 50 };

static bool is_timed(const GpuRun *run) {
    return run->execution->watch->profile && !run->is_capturing;
}

static braze_code launch_one(const GpuRun *run, int step) {
    watch_step_begins(run->execution, step);
    braze_code code = steps_launch(run, step, step + 1, run->gpu->stream, run->execution->status);
    watch_step_ends(run->execution, step);
    return code;
}

static void pause_stream(void *steps) {
    usleep((useconds_t)(uintptr_t)steps * ENQUEUE_MICROSECONDS);
}

// The stream pauses while the steps are enqueued, so that their times are the GPU's and not the host's.
static braze_code time_batch(const GpuRun *run, int begin, int count, void *const *events) {
    void *stream = run->gpu->stream;
    // A loop's steps have times from its earlier trips.
    double *seconds = run->execution->watch->seconds + begin, earlier[BATCH];
    memcpy(earlier, seconds, (size_t)count * sizeof *seconds);
    int error = driver.call_on_host(stream, pause_stream, (void *)(uintptr_t)count);
    error = error ? error : driver.record_event(events[0], stream);
    for (int i = 0; !error && i < count; i++) {
        braze_code code = launch_one(run, begin + i);
        if (code != BRAZE_OK)
            return code;
        error = driver.record_event(events[i + 1], stream);
    }
    error = error ? error : driver.wait_for_stream(stream);
    for (int i = 0; !error && i < count; i++) {
        float milliseconds = 0;
        error = driver.time_between(&milliseconds, events[i], events[i + 1]);
        seconds[i] = earlier[i] + 1e-3 * milliseconds;
    }
    return driver_check(error, "time the steps", run->execution->status);
}

static braze_code time_stretch(const GpuRun *run) {
    const Stretch *stretch = run->stretch;
    void *events[BATCH + 1] = {0};
    braze_code code = BRAZE_OK;
    for (int i = 0; code == BRAZE_OK && i <= BATCH && i <= stretch->end - stretch->begin; i++)
        code = driver_check(driver.create_event(&events[i], 0), "create an event", run->execution->status);
    for (int step = stretch->begin; code == BRAZE_OK && step < stretch->end; step += BATCH)
        code = time_batch(run, step, stretch->end - step < BATCH ? stretch->end - step : BATCH, events);
    for (int i = 0; i <= BATCH && events[i]; i++)
        driver.destroy_event(events[i]);
    return code;
}

braze_code launch_watched(const GpuRun *run) {
    if (is_timed(run))
        return time_stretch(run);
    braze_code code = BRAZE_OK;
    for (int step = run->stretch->begin; code == BRAZE_OK && step < run->stretch->end; step++)
        code = launch_one(run, step);
    return code;
}

void finish_watched_extern(const Execution *execution) {
    const GpuRun *run = execution->state;
    braze_status ignored;
    if (!is_timed(run) || card_enter(run->instance->card, &ignored) != BRAZE_OK)
        return;
    // A failure shows in the next step, or in the caller's next use of the stream.
    driver.wait_for_stream(run->gpu->stream);
    card_leave();
}
