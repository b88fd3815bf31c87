#include "runtime/cuda/replay.h"

#include "base/clock.h"
#include "runtime/cuda/recording.h"

#include <stdlib.h>

enum {
    // Fewer steps are launched as soon one by one.
    FEWEST_STEPS = 3,
    // A stretch keeps graphs of about this many steps in all. A short one may serve each layer of a model.
    STEP_BUDGET = 4096,
    FEWEST_GRAPHS = 8,
    MOST_GRAPHS = 128,
    // A graph makes way only after this many runs, for each that is kept, have passed it by. So when more
    // recur than fit, few runs pay for a capture.
    PATIENCE = 8,
    // Following this many buffers costs too little to be worth another graph.
    FEW_MOVES = 4,
    RUNS_AFTER_FAILURE = 256,
};

static const double QUIET_SECONDS = 0.25;

typedef struct Entry {
    // NULL while the entry is free.
    Recording *recording;
    uint64_t fixed_hash;
    int64_t last_run;
} Entry;

struct Replay {
    // Counts the runs, and the first that may capture again.
    int64_t run, next_capture;
    pthread_t thread;
    double quiet_time;
    // The latest runs that found no graph for just their addresses, as a ring.
    Signature *misses;
    int64_t miss_count;
    int capacity;
    Entry entries[];
};

static int ring_length(int capacity) {
    return 2 * capacity;
}

static Replay *create_replay(int steps) {
    int capacity = STEP_BUDGET / steps;
    capacity = capacity < FEWEST_GRAPHS ? FEWEST_GRAPHS : capacity > MOST_GRAPHS ? MOST_GRAPHS : capacity;
    Replay *replay = calloc(1, sizeof *replay + (size_t)capacity * sizeof(Entry) +
                                   (size_t)ring_length(capacity) * sizeof(Signature));
    if (replay)
        *replay = (Replay){.thread = pthread_self(),
                           .misses = (Signature *)(replay->entries + capacity),
                           .capacity = capacity};
    return replay;
}

static void clear_entry(Entry *entry) {
    recording_destroy(entry->recording);
    *entry = (Entry){0};
}

void replay_destroy(Replay *replay) {
    for (int i = 0; replay && i < replay->capacity; i++)
        clear_entry(&replay->entries[i]);
    free(replay);
}

// CUDA fails any thread that waits for the whole GPU during a capture. So there are none while threads
// take turns at a program.
static void note_thread(Replay *replay) {
    if (pthread_equal(replay->thread, pthread_self()))
        return;
    replay->thread = pthread_self();
    replay->quiet_time = clock_seconds() + QUIET_SECONDS;
}

static Entry *find_nearest(Replay *replay, const GpuRun *run, Signature signature, int *distance) {
    Entry *nearest = NULL;
    for (Entry *entry = replay->entries; entry < replay->entries + replay->capacity; entry++) {
        int moved = entry->recording && entry->fixed_hash == signature.fixed
                        ? recording_distance(entry->recording, run)
                        : -1;
        if (moved < 0 || (nearest && moved >= *distance))
            continue;
        nearest = entry;
        *distance = moved;
        if (!moved)
            break;
    }
    return nearest;
}

// Notes a miss, and says whether there was one like it lately.
static bool recurs(Replay *replay, Signature signature, bool exactly) {
    bool found = false;
    int length = ring_length(replay->capacity);
    for (int i = 0; i < length && !found; i++)
        found =
            exactly ? replay->misses[i].whole == signature.whole : replay->misses[i].fixed == signature.fixed;
    replay->misses[replay->miss_count++ % length] = signature;
    return found;
}

// Returns NULL if this is no time to capture.
static Entry *record(Replay *replay, const GpuRun *run, Signature signature) {
    Entry *oldest = replay->entries;
    for (int i = 1; i < replay->capacity; i++)
        if (replay->entries[i].last_run < oldest->last_run)
            oldest = &replay->entries[i];
    if ((oldest->recording && replay->run - oldest->last_run < PATIENCE * replay->capacity) ||
        replay->run < replay->next_capture || clock_seconds() < replay->quiet_time)
        return NULL;
    Recording *recording = recording_create(run);
    if (!recording) {
        replay->next_capture = replay->run + RUNS_AFTER_FAILURE;
        return NULL;
    }
    clear_entry(oldest);
    *oldest = (Entry){.recording = recording, .fixed_hash = signature.fixed};
    return oldest;
}

// A graph that is ready for this run, or NULL.
static Entry *choose_entry(Replay *replay, const GpuRun *run) {
    replay->run++;
    note_thread(replay);
    Signature signature = recording_signature(run);
    int distance = 0;
    Entry *nearest = find_nearest(replay, run, signature, &distance);
    if ((!nearest || distance > FEW_MOVES) && recurs(replay, signature, nearest != NULL)) {
        Entry *fresh = record(replay, run, signature);
        if (fresh)
            return fresh;
    }
    if (nearest && distance && !recording_adapt(nearest->recording, run)) {
        clear_entry(nearest);
        replay->next_capture = replay->run + RUNS_AFTER_FAILURE;
        return NULL;
    }
    return nearest;
}

braze_code replay_stretch(const GpuRun *run) {
    const Stretch *stretch = run->stretch;
    Instance *instance = run->instance;
    int next = stretch->begin, steps = stretch->graph_end - stretch->begin;
    braze_code code = BRAZE_OK;
    if (steps >= FEWEST_STEPS && !run->is_capturing && !run->execution->is_preparing &&
        !run->execution->is_streaming) {
        pthread_mutex_lock(&instance->lock);
        Replay **replay = &instance->replays.items[stretch - run->stretches->all.items];
        if (!*replay)
            *replay = create_replay(steps);
        Entry *entry = *replay ? choose_entry(*replay, run) : NULL;
        if (entry) {
            entry->last_run = (*replay)->run;
            code = recording_launch(entry->recording, run);
            next = stretch->graph_end;
        }
        pthread_mutex_unlock(&instance->lock);
    }
    return code == BRAZE_OK ? steps_launch(run, next, stretch->end, run->gpu->stream, run->execution->status)
                            : code;
}
