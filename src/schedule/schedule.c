#include "schedule/steps.h"

Schedule *schedule_create(Graph *graph) {
    Schedule *schedule = NEW(graph->arena, Schedule);
    schedule->graph = graph;
    // Each mutation may need one more node, which copies its value into place.
    schedule->values = NEW_ARRAY(graph->arena, Value, graph->nodes.count + graph->mutations.count);
    choose_layouts(schedule);
    fuse_kernels(schedule);
    assign_buffers(schedule);
    FOR_EACH (kernel, schedule->kernels)
        if (!(*kernel)->anchor)
            simplify_loops(*kernel);
    return schedule;
}
