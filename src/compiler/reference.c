// Runs a captured graph without compiling it.
#include "aten/aten.h"
#include "compiler/fallback.h"
#include "ir/check.h"
#include "ir/interpret.h"

typedef struct Request {
    Arena arena;
    const braze_graph *graph;
    const braze_options *options;
    const braze_run *run;
} Request;

static void lower_and_interpret(void *context) {
    Request *request = context;
    Graph *graph = aten_lower(request->graph, &request->arena);
    graph_check(graph);
    if (request->options && request->options->forbid_fallback)
        fallback_forbid(graph);
    graph_interpret(graph, request->run);
}

braze_code braze_graph_interpret(braze_graph *graph, const braze_options *options, const braze_run *run,
                                 braze_status *status) {
    braze_code code = aten_status(graph, status);
    if (code != BRAZE_OK)
        return code;
    Request request = {.graph = graph, .options = options, .run = run};
    code = arena_try(&request.arena, status, lower_and_interpret, &request);
    arena_free(&request.arena);
    return code;
}
