// Takes the nodes in order and offers each to the kernels that make or also read its sources. A stage may
// join a kernel that runs after all its other sources are ready, or one that can still be moved to the end
// because nothing reads it yet. Neither can close a cycle, so fusion needs no search and takes linear time.
#include "ir/analysis.h"
#include "schedule/steps.h"

#include <stdlib.h>

// Sharing a read with a kernel further back than this would keep the result in memory for too long.
enum { SIBLING_DISTANCE = 8, MAX_CANDIDATES = 8 };

typedef struct Fuser {
    Schedule *schedule;
    // By node id: the last kernel that read it.
    Kernel **last_reader;
    // By node id: whether it replaces an input, and so takes no memory however early it is made.
    bool *replaces_input;
    int next_position;
    // No work moves before the last extern that defined a size.
    int sizes_known_at;
    // Nor does any cross the last mark of a branch or a loop, in either direction.
    int marked_at;
} Fuser;

typedef LIST(Kernel *) KernelList;

static Kernel *producer(const Fuser *fuser, const Node *node) {
    return fuser->schedule->values[node->id].kernel;
}

// The prepare program comes first.
static int compare_places(const void *left, const void *right) {
    const Kernel *a = *(Kernel *const *)left;
    const Kernel *b = *(Kernel *const *)right;
    return a->constant != b->constant ? b->constant - a->constant : a->position - b->position;
}

// Siblings, then producers, each in order: the best come last.
static KernelList find_candidates(const Fuser *fuser, const NodeList *sources, const Kernel *newcomer) {
    bool constant = newcomer->constant,
         any_distance = fuser->replaces_input[newcomer->stages.items->node->id];
    KernelList candidates = {0};
    for (int producers = 0; producers < 2; producers++) {
        int first = candidates.count;
        FOR_EACH (source, *sources) {
            Kernel *kernel = producers ? producer(fuser, *source) : fuser->last_reader[(*source)->id];
            if (kernel && kernel->constant == constant && (constant || kernel->position > fuser->marked_at) &&
                (producers || any_distance || fuser->next_position - kernel->position <= SIBLING_DISTANCE))
                PUSH(fuser->schedule->graph->arena, candidates, kernel);
        }
        if (candidates.count > first)
            qsort((void *)(candidates.items + first), (size_t)(candidates.count - first), sizeof(Kernel *),
                  compare_places);
    }
    return candidates;
}

static bool runs_after_sources(const Fuser *fuser, const Kernel *kernel, const NodeList *sources) {
    FOR_EACH (source, *sources) {
        const Kernel *other = producer(fuser, *source);
        if (other && compare_places((const void *)&other, (const void *)&kernel) > 0)
            return false;
    }
    return kernel->position > fuser->sizes_known_at;
}

static Kernel *find_host(Fuser *fuser, const Kernel *newcomer, const NodeList *sources) {
    KernelList candidates = find_candidates(fuser, sources, newcomer);
    int tried = 0;
    for (int i = candidates.count - 1; i >= 0 && tried < MAX_CANDIDATES; i--) {
        Kernel *kernel = candidates.items[i];
        if (i + 1 < candidates.count && kernel == candidates.items[i + 1])
            continue;
        tried++;
        bool in_order = runs_after_sources(fuser, kernel, sources);
        if ((in_order || !kernel->has_readers) && kernel_absorb(kernel, newcomer)) {
            if (!in_order)
                kernel->position = fuser->next_position++;
            return kernel;
        }
    }
    return NULL;
}

static void place(Fuser *fuser, Node *node, bool constant) {
    Schedule *schedule = fuser->schedule;
    Kernel *newcomer = kernel_create(schedule, node);
    newcomer->constant = constant;
    NodeList sources = kernel_sources(newcomer);
    Kernel *kernel = newcomer->anchor ? NULL : find_host(fuser, newcomer, &sources);
    if (!kernel) {
        kernel = newcomer;
        kernel->position = fuser->next_position++;
        PUSH(schedule->graph->arena, schedule->kernels, kernel);
    }
    if (node->defines_symbols)
        fuser->sizes_known_at = kernel->position;
    if (node_is_mark(node))
        fuser->marked_at = kernel->position;
    schedule->values[node->id].kernel = kernel;
    FOR_EACH (source, sources) {
        Kernel *other = producer(fuser, *source);
        if (other && other != kernel)
            other->has_readers = true;
        if (!kernel->anchor)
            fuser->last_reader[(*source)->id] = kernel;
    }
}

void fuse_kernels(Schedule *schedule) {
    const Graph *graph = schedule->graph;
    const bool *constant = graph_constant_nodes(graph);
    Fuser fuser = {.schedule = schedule,
                   .last_reader = NEW_ARRAY(graph->arena, Kernel *, graph->nodes.count),
                   .replaces_input = NEW_ARRAY(graph->arena, bool, graph->nodes.count),
                   .sizes_known_at = -1,
                   .marked_at = -1};
    FOR_EACH (mutation, graph->mutations)
        fuser.replaces_input[mutation->value->id] = true;
    FOR_EACH (at, graph->nodes) {
        Node *node = *at;
        Value *value = &schedule->values[node->id];
        if (node->kind == NODE_RESULT) {
            value->kernel = producer(&fuser, node->operands[0]);
            PUSH(graph->arena, value->kernel->results, node);
        } else if (node->kind != NODE_INPUT && node->kind != NODE_EMPTY && !value->is_virtual) {
            place(&fuser, node, constant[node->id]);
        }
    }
    if (schedule->kernels.count)
        qsort((void *)schedule->kernels.items, (size_t)schedule->kernels.count, sizeof(Kernel *),
              compare_places);
}
