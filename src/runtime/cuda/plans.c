#include "runtime/cuda/plans.h"

#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

// The plans of steps [begin, end), by step.
typedef struct PlanSet {
    int begin, end;
    int64_t settings, workspace_bytes;
    const LibraryPlan **plans;
    // The value of each symbol that sizes are made of.
    int64_t symbols[];
} PlanSet;

typedef struct Planning {
    Arena arena;
    const GpuRun *run;
    PlanSet *set;
} Planning;

static void plan_steps(void *context) {
    Planning *planning = context;
    Arena *arena = &planning->arena;
    PlanSet *set = planning->set;
    const Execution *execution = planning->run->execution;
    const Program *program = execution->program;
    LIST(LibraryRequest) requests = {0};
    for (int i = set->begin; i < set->end; i++) {
        const ProgramStep *step = &program->steps.items[i];
        if (!step_calls_library(step))
            continue;
        int64_t *parameters = NEW_ARRAY(arena, int64_t, step->parameters.count);
        for (int j = 0; j < step->parameters.count; j++)
            parameters[j] = execution->sizes[program->words.items[step->parameters.first + j]];
        PUSH(arena, requests, (LibraryRequest){(StepKind)step->kind, parameters, planning->run->gpu});
    }

    const LibraryPlan **plans = NEW_ARRAY(arena, const LibraryPlan *, requests.count);
    braze_status status;
    if (library_plan(requests.items, requests.count, plans, &status) != BRAZE_OK)
        arena_rethrow(arena, &status);
    for (int i = set->begin; i < set->end; i++) {
        const LibraryPlan *plan = step_calls_library(&program->steps.items[i]) ? *plans++ : NULL;
        set->plans[i - set->begin] = plan;
        if (plan && library_workspace_bytes(plan) > set->workspace_bytes)
            set->workspace_bytes = library_workspace_bytes(plan);
    }
}

// A set without its plans. An extern may set symbols, so with any of those, or with jumps, only one stretch
// is planned.
static PlanSet *create_set(const GpuRun *run) {
    const Execution *execution = run->execution;
    int symbols = run->stretches->size_symbols.count;
    int begin = run->stretch->begin;
    int end = symbols || execution->is_preparing || execution->loaded->has_flow
                  ? run->stretch->end
                  : execution->program->steps.count;
    PlanSet *set =
        malloc(sizeof *set + (size_t)symbols * sizeof(int64_t) + (size_t)(end - begin) * sizeof(void *));
    if (!set)
        return NULL;
    *set = (PlanSet){begin, end, gpu_settings(run->gpu), 0, (const LibraryPlan **)(set->symbols + symbols)};
    for (int i = 0; i < symbols; i++)
        set->symbols[i] = execution->symbols[run->stretches->size_symbols.items[i]];
    return set;
}

// Returns the size of the workspace.
static int64_t take_plans(GpuRun *run, const PlanSet *set) {
    memcpy(run->plans + set->begin, set->plans, (size_t)(set->end - set->begin) * sizeof *set->plans);
    run->planned_end = set->end;
    return set->workspace_bytes;
}

// Takes over `set`.
static braze_code find_or_plan(GpuRun *run, PlanSet *set, int64_t *workspace_bytes) {
    Instance *instance = run->instance;
    size_t bytes = (size_t)run->stretches->size_symbols.count * sizeof(int64_t);
    uint64_t hash =
        XXH3_64bits_withSeed(set->symbols, bytes, (uint64_t)set->settings << 32 | (uint32_t)set->begin);
    PlanSet **place = &instance->plan_sets[hash % PLAN_SETS];

    pthread_mutex_lock(&instance->lock);
    const PlanSet *known = *place;
    bool found = known && known->begin == set->begin && known->settings == set->settings &&
                 memcmp(known->symbols, set->symbols, bytes) == 0;
    if (found)
        *workspace_bytes = take_plans(run, known);
    pthread_mutex_unlock(&instance->lock);

    Planning planning = {.run = run, .set = set};
    braze_code code =
        found ? BRAZE_OK : arena_try(&planning.arena, run->execution->status, plan_steps, &planning);
    arena_free(&planning.arena);
    if (!found && code == BRAZE_OK) {
        *workspace_bytes = take_plans(run, set);
        pthread_mutex_lock(&instance->lock);
        set = *place;
        *place = planning.set;
        pthread_mutex_unlock(&instance->lock);
    }
    free(set);
    return code;
}

braze_code plans_find(GpuRun *run) {
    bool is_planned = run->stretch->end <= run->planned_end && !run->execution->loaded->has_flow;
    if (!run->stretch->calls_libraries || is_planned)
        return BRAZE_OK;
    PlanSet *set = create_set(run);
    if (!set)
        return status_set(run->execution->status, BRAZE_OUT_OF_MEMORY, "out of memory while planning a run");
    int64_t bytes = 0;
    braze_code code = find_or_plan(run, set, &bytes);
    if (code != BRAZE_OK || bytes <= run->library_workspace.bytes)
        return code;
    gpu_free(run->gpu, &run->library_workspace);
    return gpu_allocate(run, bytes, &run->library_workspace);
}
