// What a compilation reports about itself.
#ifndef BRAZE_COMPILER_METRICS_H
#define BRAZE_COMPILER_METRICS_H

#include "braze/compiler.h"
#include "package/program.h"

enum { MAX_PHASES = 8 };

typedef struct Recorder {
    double last_time;
    int count;
    const char *names[MAX_PHASES];
    double seconds[MAX_PHASES];
} Recorder;

Recorder recorder_start(void);
// Ends a phase, which began when the last one ended.
void record_phase(Recorder *recorder, const char *name);

// The result lives in the graph.
braze_code metrics_create(braze_graph *graph, const Recorder *recorder, const Program *program,
                          bool cache_hit, const braze_metrics **metrics, braze_status *status);

#endif
