#include "runtime/cuda/shapes.h"

#include "base/cache.h"
#include "base/clock.h"
#include "runtime/cuda/contest.h"

// Seconds for all of a program's kernels.
static const double BUDGET = 0.2;
// In a step's units: about a tenth of a millisecond, and what would take all the time there is.
static const double LONG_WORK = 3e9, MOST_WORK = 3e11;

typedef struct Choosing {
    Arena arena;
    const GpuRun *run;
    int step, count, winner;
    int32_t shapes[MOST_CANDIDATES];
    bool may_time;
} Choosing;

static bool launch(const void *context, int candidate, void *stream) {
    const Choosing *choosing = context;
    KernelLaunch kernel = shaped_kernel(choosing->run, choosing->step, choosing->shapes[candidate]);
    braze_status ignored;
    return driver_launch(&kernel, false, stream, &ignored) == BRAZE_OK;
}

static int time_shapes(const Choosing *choosing) {
    const GpuRun *run = choosing->run;
    const Execution *execution = run->execution;
    double work = (double)execution->sizes[execution->program->steps.items[choosing->step].work];
    if (work > MOST_WORK || run->instance->tuning_seconds >= BUDGET ||
        driver.wait_for_stream(run->gpu->stream))
        return 0;
    double start = clock_seconds();
    int winner = contest_winner(&(Contest){.count = choosing->count,
                                           .launch = launch,
                                           .context = choosing,
                                           .is_long = work > LONG_WORK,
                                           .stream = run->gpu->stream,
                                           .deadline = start + BUDGET - run->instance->tuning_seconds});
    run->instance->tuning_seconds += clock_seconds() - start;
    return winner;
}

static void recall_or_time(void *context) {
    Choosing *choosing = context;
    const GpuRun *run = choosing->run;
    const ProgramShape *shape = &run->execution->program->shapes.items[choosing->shapes[1] - 1];
    char card[256] = "";
    driver.name_device(card, sizeof card, run->gpu->device);
    Text key = text_create(&choosing->arena), saved;
    text_print(&key, "launch shape\n%s\n%llx %lld\n", card, (unsigned long long)shape->recipe,
               (long long)run->execution->sizes[shape->blocks]);
    if (cache_read(&key, &saved) && saved.length == 1 && (uint8_t)*saved.data < choosing->count) {
        choosing->winner = (uint8_t)*saved.data;
    } else if (choosing->may_time) {
        choosing->winner = time_shapes(choosing);
        saved = text_create(&choosing->arena);
        text_append(&saved, &(uint8_t){(uint8_t)choosing->winner}, 1);
        cache_write(&key, &saved);
    }
}

// For good, so that results do not change from one call to the next, and for all steps with this kernel.
static void settle(const GpuRun *run, int step, int32_t winner) {
    const Program *program = run->execution->program;
    const ProgramShape *shapes = program->shapes.items;
    for (int i = 0; i < program->shapes.count; i++) {
        _Atomic int32_t *chosen = &run->instance->shapes[shapes[i].step];
        if (*chosen == SHAPE_OPEN &&
            program->steps.items[shapes[i].step].number == program->steps.items[step].number &&
            (winner == SHAPE_OWN || shapes[i].number == shapes[winner - 1].number))
            *chosen = winner == SHAPE_OWN ? SHAPE_OWN : i + 1;
    }
}

void shape_choose(const GpuRun *run, int step, void *stream) {
    // It also keeps two threads from disturbing each other's timings.
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    const Program *program = run->execution->program;
    Choosing choosing = {.run = run,
                         .step = step,
                         .count = 1,
                         .shapes = {SHAPE_OWN},
                         .may_time =
                             stream == run->gpu->stream && !run->is_capturing && !run->execution->watch};
    for (int i = 0; i < program->shapes.count && choosing.count < MOST_CANDIDATES; i++)
        if (program->shapes.items[i].step == step)
            choosing.shapes[choosing.count++] = i + 1;

    pthread_mutex_lock(&lock);
    // Waiting for a stream would otherwise break a capture by another thread.
    int mode = DRIVER_CAPTURE_RELAXED;
    driver.exchange_capture_mode(&mode);
    braze_status ignored;
    if (run->instance->shapes[step] == SHAPE_OPEN) {
        arena_try(&choosing.arena, &ignored, recall_or_time, &choosing);
        settle(run, step, choosing.shapes[choosing.winner]);
    }
    driver.exchange_capture_mode(&mode);
    pthread_mutex_unlock(&lock);
    arena_free(&choosing.arena);
}
