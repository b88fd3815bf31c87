#include "training/pauses.h"

#include "aten/aten.h"

// Each pause wakes the threads once more, or launches one more CUDA graph.
enum { MOST_PAUSES = 12, WORTH_A_PAUSE = 4 << 20 };

void add_pauses(Program *program, const braze_graph *captured, const Graph *graph) {
    if (!aten_releases_inputs(captured) || program_has_flow(program))
        return;
    int64_t *done_after = NEW_ARRAY(graph->arena, int64_t, program->steps.count + 1), total = 0;
    for (int i = 0; i < graph->inputs.count; i++) {
        const Node *input = graph->inputs.items[i];
        int64_t bytes = dims_example_product(graph->pool, &input->sizes) * dtype_bytes(input->dtype);
        done_after[program->buffers.items[i].last_step] += bytes;
        total += bytes;
    }
    int64_t waiting = 0;
    for (int step = program->header.prepare_steps; step < program->steps.count - 1; step++) {
        waiting += done_after[step];
        if (waiting >= WORTH_A_PAUSE && waiting >= total / MOST_PAUSES) {
            program->steps.items[step].releases_inputs = true;
            waiting = 0;
        }
    }
}
