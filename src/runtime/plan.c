#include "runtime/plan.h"

#include "base/target.h"

// Sums of sizes stay far from overflow, and far above anything that can be allocated.
static const int64_t TOO_LARGE = INT64_MAX / 4;

typedef struct Planner {
    const ProgramBuffer *buffers;
    const int64_t *sizes;
    Placement *placements;
    // A power of two.
    int64_t alignment;
} Planner;

static int64_t padded_bytes(const Planner *planner, int32_t buffer) {
    int64_t bytes = planner->sizes[planner->buffers[buffer].bytes];
    if (bytes >= TOO_LARGE)
        return TOO_LARGE;
    return bytes <= 0 ? 0 : (bytes + planner->alignment - 1) & -planner->alignment;
}

// Puts the buffer in the tightest gap between the region's live buffers, or else after them, unless it
// would then pass `capacity`. Returns where it ends, or -1.
static int64_t place(const Planner *planner, int32_t *live, int32_t buffer, int64_t capacity) {
    Placement *placements = planner->placements;
    int64_t bytes = padded_bytes(planner, buffer);
    int32_t *best = NULL;
    int64_t best_offset = 0;
    int64_t best_gap = INT64_MAX;
    int64_t end = 0;
    int32_t *link = live;
    while (*link != NO_BUFFER) {
        Placement *other = &placements[*link];
        if (planner->buffers[*link].last_step < planner->buffers[buffer].first_step) {
            *link = other->next;
            continue;
        }
        int64_t gap = other->offset - end;
        if (gap >= bytes && gap < best_gap) {
            best = link;
            best_offset = end;
            best_gap = gap;
        }
        end = other->offset + padded_bytes(planner, *link);
        link = &other->next;
    }
    if (!best) {
        if (end + bytes > capacity)
            return -1;
        best = link;
        best_offset = end;
    }
    placements[buffer] = (Placement){.offset = best_offset, .next = *best};
    *best = buffer;
    return best_offset + bytes;
}

// Without externs, flow or pauses, the host allocates all its buffers before the first step.
static int32_t choose_lender(const Program *program, const int64_t *sizes) {
    FOR_EACH (step, program->steps)
        if (step->kind == STEP_EXTERN || step_kind_is_flow(step->kind) || step->releases_inputs)
            return NO_BUFFER;
    int32_t lender = NO_BUFFER;
    int64_t most = 0;
    for (int32_t i = 0; i < program->buffers.count; i++) {
        const ProgramBuffer *buffer = &program->buffers.items[i];
        if (buffer->storage == STORAGE_HOSTED && sizes[buffer->bytes] > most) {
            lender = i;
            most = sizes[buffer->bytes];
        }
    }
    return lender;
}

Plan plan_memory(const Program *program, const int64_t *sizes, Placement *placements) {
    bool on_gpu = program->header.target == TARGET_CUDA;
    const Planner planner = {program->buffers.items, sizes, placements,
                             on_gpu ? GPU_BUFFER_ALIGNMENT : BUFFER_ALIGNMENT};
    // Outputs move from run to run, and a CUDA graph wants its scratch buffers to stay in place.
    Plan plan = {.placements = placements, .lender = on_gpu ? NO_BUFFER : choose_lender(program, sizes)};
    const ProgramBuffer *lender = plan.lender == NO_BUFFER ? NULL : &planner.buffers[plan.lender];
    int32_t in_workspace = NO_BUFFER;
    int32_t in_lender = NO_BUFFER;
    for (int32_t i = 0; i < program->buffers.count; i++) {
        const ProgramBuffer *buffer = &planner.buffers[i];
        if (buffer->storage == STORAGE_PREPARED) {
            placements[i] = (Placement){.offset = plan.prepared_bytes};
            if (plan.prepared_bytes < TOO_LARGE)
                plan.prepared_bytes += padded_bytes(&planner, i);
        }
        if (buffer->storage != STORAGE_SCRATCH)
            continue;
        if (lender && buffer->first_step >= program->header.prepare_steps &&
            buffer->last_step < lender->first_step &&
            place(&planner, &in_lender, i, sizes[lender->bytes]) >= 0) {
            placements[i].borrowed = true;
            continue;
        }
        int64_t end = place(&planner, &in_workspace, i, TOO_LARGE);
        if (end < 0 || end > plan.scratch_bytes)
            plan.scratch_bytes = end < 0 ? TOO_LARGE : end;
    }
    return plan;
}
