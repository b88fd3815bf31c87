// The process's table of plans.
#include "runtime/cuda/libraries.h"

#include "base/map.h"
#include "runtime/cuda/libraries_choose.h"

#include <math.h>
#include <pthread.h>

// Seconds of tuning for one set of a program's sizes, and for all the sizes that it ever sees.
static const double RUN_BUDGET = 0.5, PROGRAM_BUDGET = 1.5;

struct LibraryPlan {
    Choice *choice;
    TensorSite sites[MOST_TENSORS];
};

// The lock is held while choosing, which also keeps two threads from disturbing each other's timings.
static struct {
    pthread_mutex_t lock;
    Arena arena;
    // By problem, by content, and by a program's outline.
    Map choices, plans, seconds_spent;
} table = {.lock = PTHREAD_MUTEX_INITIALIZER};

typedef struct Planning {
    const LibraryRequest *requests;
    int count;
    const LibraryPlan **plans;
    // On tuning this program, so far.
    double *spent;
    Arena arena;
} Planning;

static LibraryPlan *intern_plan(const LibraryRequest *request) {
    Problem problem;
    LibraryPlan plan;
    if (request->gpu->device < 0 || request->gpu->device >= MOST_DEVICES)
        arena_fail(&table.arena, BRAZE_UNSUPPORTED, "GPU number %d is not among the first %d",
                   request->gpu->device, MOST_DEVICES);
    problem_from_request(request, &problem, plan.sites);
    void **choice = map_intern(&table.arena, &table.choices, &problem, sizeof problem);
    if (!*choice) {
        Choice fresh = {.problem = arena_copy(&table.arena, &problem, sizeof problem),
                        .state = problem_is_empty(&problem) ? CHOICE_MADE : CHOICE_OPEN};
        *choice = arena_copy(&table.arena, &fresh, sizeof fresh);
    }
    plan.choice = *choice;
    void **shared = map_intern(&table.arena, &table.plans, &plan, sizeof plan);
    if (!*shared)
        *shared = arena_copy(&table.arena, &plan, sizeof plan);
    return *shared;
}

// A program is known again by its steps without their sizes.
static double *seconds_spent(const Planning *planning) {
    uint64_t outline = 0;
    for (int i = 0; i < planning->count; i++) {
        const Problem *problem = planning->plans[i]->choice->problem;
        outline = outline * 1000003 + (uint64_t)problem->kind;
        for (int j = 0; j < problem_routine(problem)->tensor_count; j++)
            outline = outline * 1000003 + (uint64_t)problem_tensors(problem)[j].dtype;
    }
    void **seconds = map_intern(&table.arena, &table.seconds_spent, &outline, sizeof outline);
    if (!*seconds)
        *seconds = NEW(&table.arena, double);
    return *seconds;
}

static void intern_plans(void *context) {
    Planning *planning = context;
    for (int i = 0; i < planning->count; i++)
        planning->plans[i] = intern_plan(&planning->requests[i]);
    planning->spent = seconds_spent(planning);
}

static void settle_choices(void *context) {
    Planning *planning = context;
    Need *needs = NEW_ARRAY(&planning->arena, Need, planning->count);
    Map need_of = {0};
    int count = 0;
    for (int i = 0; i < planning->count; i++) {
        Choice *choice = planning->plans[i]->choice;
        if (choice->state != CHOICE_OPEN)
            continue;
        Need *need = map_get(&need_of, choice);
        if (!need) {
            need = &needs[count++];
            *need = (Need){.choice = choice, .gpu = planning->requests[i].gpu};
            map_put(&planning->arena, &need_of, choice, need);
        }
        need->uses++;
    }
    if (count)
        *planning->spent += choose_algorithms(&planning->arena, needs, count,
                                              fmin(RUN_BUDGET, PROGRAM_BUDGET - *planning->spent));
}

braze_code library_plan(const LibraryRequest *requests, int count, const LibraryPlan **plans,
                        braze_status *status) {
    Planning planning = {.requests = requests, .count = count, .plans = plans};
    pthread_mutex_lock(&table.lock);
    braze_code code = arena_try(&table.arena, status, intern_plans, &planning);
    if (code == BRAZE_OK)
        code = arena_try(&planning.arena, status, settle_choices, &planning);
    for (int i = 0; code == BRAZE_OK && i < count; i++)
        if (plans[i]->choice->state == CHOICE_DECLINED)
            plans[i] = NULL;
    pthread_mutex_unlock(&table.lock);
    arena_free(&planning.arena);
    return code;
}

int64_t library_workspace_bytes(const LibraryPlan *plan) {
    return plan->choice->algorithm.workspace_bytes;
}

braze_code library_launch(const LibraryPlan *plan, void *const *buffers, void *workspace, void *stream,
                          braze_status *status) {
    const Problem *problem = plan->choice->problem;
    if (problem_is_empty(problem))
        return BRAZE_OK;
    const Routine *routine = problem_routine(problem);
    void *addresses[MOST_TENSORS] = {0};
    for (int i = 0; i < routine->tensor_count; i++)
        if (plan->sites[i].argument != GPU_NO_ARGUMENT)
            addresses[i] = (char *)buffers[plan->sites[i].argument] + plan->sites[i].offset_bytes;
    return routine->launch(problem, &plan->choice->algorithm, addresses, workspace, stream, status);
}
