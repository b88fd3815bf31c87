// What a compilation reports about itself.
#ifndef BRAZE_COMPILER_METRICS_H
#define BRAZE_COMPILER_METRICS_H

#include "braze/compiler.h"
#include "package/program.h"

enum { MAX_PHASES = 8 };

typedef struct Recorder {
    const braze_options *options;
    double last_time;
    int count;
    const char *names[MAX_PHASES];
    double seconds[MAX_PHASES];
} Recorder;

Recorder recorder_start(const braze_options *options);
// Ends a phase, which began when the last one ended.
void record_phase(Recorder *recorder, const char *name);

// `miss_reason` is a constant, or NULL if the program came from the cache. The result lives in the graph.
braze_code metrics_create(braze_graph *graph, const Recorder *recorder, const Program *program,
                          const char *miss_reason, const braze_metrics **metrics, braze_status *status);

#endif
