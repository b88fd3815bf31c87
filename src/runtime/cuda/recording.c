#include "runtime/cuda/recording.h"

#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

// Launches of one graph wait for each other, so each stream has its own.
typedef struct Conditions {
    void *stream, *library_workspace;
    int64_t settings;
} Conditions;

struct Recording {
    void *graph, *executable;
    Conditions conditions;
    // As the run's.
    void **addresses;
    // By step of the stretch; NULL unless it launches a generated kernel.
    void **nodes;
    int64_t symbols[];
};

static Conditions conditions_of(const GpuRun *run) {
    return (Conditions){run->gpu->stream, run->stretch->fixed_count ? run->library_workspace.data : NULL,
                        gpu_settings(run->gpu)};
}

static size_t symbol_bytes(const GpuRun *run) {
    return (size_t)run->execution->program->header.symbol_count * sizeof(int64_t);
}

static size_t pointer_bytes(int count) {
    return (size_t)count * sizeof(void *);
}

Signature recording_signature(const GpuRun *run) {
    const Stretch *stretch = run->stretch;
    Conditions conditions = conditions_of(run);
    uint64_t fixed = XXH3_64bits(&conditions, sizeof conditions);
    fixed = XXH3_64bits_withSeed(run->execution->symbols, symbol_bytes(run), fixed);
    fixed = XXH3_64bits_withSeed(run->addresses, pointer_bytes(stretch->fixed_count), fixed);
    return (Signature){
        fixed, XXH3_64bits_withSeed(run->addresses + stretch->fixed_count,
                                    pointer_bytes(stretch->buffers.count - stretch->fixed_count), fixed)};
}

static bool capture_steps(Recording *recording, const GpuRun *run, void *stream) {
    for (int step = run->stretch->begin; step < run->stretch->graph_end; step++) {
        braze_status ignored;
        if (steps_launch(run, step, step + 1, stream, &ignored) != BRAZE_OK)
            return false;
        if (!step_launches_kernel(run, step))
            continue;
        int state;
        void *const *last_nodes = NULL;
        size_t count = 0;
        if (driver.inspect_capture(stream, &state, NULL, NULL, &last_nodes, &count) || count != 1)
            return false;
        recording->nodes[step - run->stretch->begin] = last_nodes[0];
    }
    return true;
}

static bool capture(Recording *recording, const GpuRun *run) {
    Card *card = run->instance->card;
    if (!card->capture_stream && driver.create_stream(&card->capture_stream, DRIVER_STREAM_NON_BLOCKING))
        return false;
    if (driver.begin_capture(card->capture_stream, DRIVER_CAPTURE_THREAD_LOCAL))
        return false;
    bool whole = capture_steps(recording, run, card->capture_stream);
    void *graph, *executable;
    if (driver.end_capture(card->capture_stream, &graph))
        return false;
    recording->graph = graph;
    if (!whole || driver.instantiate(&executable, graph, 0))
        return false;
    recording->executable = executable;
    return true;
}

Recording *recording_create(const GpuRun *run) {
    const Stretch *stretch = run->stretch;
    Recording *recording =
        calloc(1, sizeof *recording + symbol_bytes(run) +
                      pointer_bytes(stretch->buffers.count + stretch->end - stretch->begin));
    if (!recording)
        return NULL;
    recording->conditions = conditions_of(run);
    recording->addresses = (void **)(recording->symbols + run->execution->program->header.symbol_count);
    recording->nodes = recording->addresses + stretch->buffers.count;
    memcpy(recording->symbols, run->execution->symbols, symbol_bytes(run));
    memcpy(recording->addresses, run->addresses, pointer_bytes(stretch->buffers.count));

    int mode = card_lock(run->instance->card);
    bool captured = capture(recording, run);
    card_unlock(run->instance->card, mode);
    if (captured)
        return recording;
    recording_destroy(recording);
    return NULL;
}

void recording_destroy(Recording *recording) {
    if (recording && recording->executable)
        driver.destroy_executable(recording->executable);
    if (recording && recording->graph)
        driver.destroy_graph(recording->graph);
    free(recording);
}

int recording_distance(const Recording *recording, const GpuRun *run) {
    const Stretch *stretch = run->stretch;
    Conditions conditions = conditions_of(run);
    if (memcmp(&recording->conditions, &conditions, sizeof conditions) != 0 ||
        memcmp(recording->symbols, run->execution->symbols, symbol_bytes(run)) != 0 ||
        memcmp(recording->addresses, run->addresses, pointer_bytes(stretch->fixed_count)) != 0)
        return -1;
    int moved = 0;
    for (int i = stretch->fixed_count; i < stretch->buffers.count; i++)
        moved += recording->addresses[i] != run->addresses[i];
    return moved;
}

static bool step_has_moved(const Recording *recording, const GpuRun *run, int step) {
    Span words = step_buffers(&run->execution->program->steps.items[step]);
    for (int word = words.first; word < words.first + words.count; word++) {
        int32_t place = run->stretches->places[word];
        if (recording->addresses[place] != run->addresses[place])
            return true;
    }
    return false;
}

bool recording_adapt(Recording *recording, const GpuRun *run) {
    const Stretch *stretch = run->stretch;
    for (int step = stretch->begin; step < stretch->graph_end; step++) {
        void *node = recording->nodes[step - stretch->begin];
        if (!node || !step_has_moved(recording, run, step))
            continue;
        KernelLaunch launch = step_kernel(run, step);
        if (driver.update_node(recording->executable, node, &launch))
            return false;
    }
    memcpy(recording->addresses, run->addresses, pointer_bytes(stretch->buffers.count));
    return true;
}

braze_code recording_launch(const Recording *recording, const GpuRun *run) {
    return driver_check(driver.launch_graph(recording->executable, run->gpu->stream), "launch a graph",
                        run->execution->status);
}
