// An optimizer updates hundreds of tensors in place, each with a loop of its own. A gang runs such loops as
// one step, whatever their sizes.
#include "schedule/steps.h"

// A GPU kernel's parameters may take 4 KB.
enum { MAX_BUFFERS = 400 };

static bool updates_an_input(const Schedule *schedule, const Kernel *kernel) {
    if (kernel->anchor || kernel->constant || kernel->parallel < kernel->domain.rank)
        return false;
    bool updates = false;
    FOR_EACH (stage, kernel->stages) {
        if (stage->node->kind != NODE_MAP || stage->body->uses & USES_CHECK)
            return false;
        updates |= stage->stored && schedule->values[stage->node->id].buffer->storage == STORAGE_INPUT;
    }
    return updates;
}

static void add_part(const Schedule *schedule, Kernel *gang, const Kernel *kernel) {
    Arena *arena = schedule->graph->arena;
    PUSH(arena, gang->parts, arena_copy(arena, kernel, sizeof *kernel));
    FOR_EACH (stage, kernel->stages)
        PUSH(arena, gang->stages, *stage);
    gang->domain.at[0] = expr_add(gang->domain.at[0], dims_product(schedule->graph->pool, &kernel->domain));
    gang->part_buffers += kernel_arguments(schedule, kernel).buffers.count;
}

bool gang_join(const Schedule *schedule, Kernel *host, const Kernel *guest) {
    if (!updates_an_input(schedule, guest) || !(host->parts.count || updates_an_input(schedule, host)))
        return false;
    int buffers = host->parts.count ? host->part_buffers : kernel_arguments(schedule, host).buffers.count;
    if (buffers + kernel_arguments(schedule, guest).buffers.count > MAX_BUFFERS)
        return false;
    if (!host->parts.count) {
        Kernel first = *host;
        *host = (Kernel){
            .domain = {1, {expr_index(schedule->graph->pool, 0)}}, .parallel = 1, .position = first.position};
        add_part(schedule, host, &first);
    }
    add_part(schedule, host, guest);
    return true;
}
