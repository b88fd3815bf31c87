#include "compiler/fallback.h"

#include "base/text.h"

#include <string.h>

void fallback_forbid(const Graph *graph) {
    Text list = text_create(graph->arena);
    Map listed = {0};
    const Node *first = NULL;
    FOR_EACH (node, graph->nodes) {
        if (!node_calls_host(*node) || node_is_collective(*node))
            continue;
        const Origin *origin = (*node)->origin;
        void **seen = map_intern(graph->arena, &listed, origin->name, strlen(origin->name));
        if (*seen)
            continue;
        *seen = *node;
        first = first ? first : *node;
        text_print(&list, "\n  %s", origin->name);
        if (origin->source)
            text_print(&list, " at %s", origin->source);
    }
    if (!first)
        return;
    braze_status status;
    status_set(&status, BRAZE_UNSUPPORTED, "fallback is off, and Braze cannot compile these calls itself:%s",
               list.data);
    status.call = first->number;
    arena_rethrow(graph->arena, &status);
}
