#include "runtime/cuda/libraries_choose.h"

#include "base/cache.h"
#include "base/clock.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/libraries_tune.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_HELPERS = 4,
    // With less free than this, even the kernels that tuning loads could crowd out the program.
    SHORT_OF_MEMORY_BYTES = 256 << 20,
    FRUGAL_WORKSPACE_BYTES = 1 << 20,
    // Changes whenever a saved algorithm would mean something else.
    CACHE_FORMAT = 1,
};

// What a GPU can compute in the time that it takes to move a byte, roughly.
static const double WORK_PER_BYTE = 200;

typedef struct Task {
    Need need;
    const Routine *routine;
    double cost;
    Arena arena;
    Text key;
    bool frugal, worth_saving;
    braze_status status;
} Task;

typedef struct Batch {
    Task *tasks;
    int count;
    atomic_int next;
    void *context;
    pthread_t helpers[MOST_HELPERS];
    int helper_count;
} Batch;

// ---- one task ----

static Text cache_key(Task *task, int64_t version) {
    Problem problem = *task->need.choice->problem;
    char card[256] = "";
    driver.name_device(card, sizeof card, (int)problem.device);
    problem.device = 0;
    Text key = text_create(&task->arena);
    text_print(&key, "%s %d\n%s\n%lld\n", task->routine->name, CACHE_FORMAT, card, (long long)version);
    text_append(&key, &problem, sizeof problem);
    return key;
}

static bool restore(Task *task, Algorithm *algorithm) {
    Text saved;
    if (!cache_read(&task->key, &saved) ||
        !task->routine->restore(task->need.choice->problem, &saved, algorithm))
        return false;
    if (!task->frugal || algorithm->workspace_bytes <= FRUGAL_WORKSPACE_BYTES)
        return true;
    task->routine->destroy(algorithm);
    return false;
}

static braze_code first_proposal(const Task *task, Algorithm *algorithm, braze_status *status) {
    Search search = {1, task->frugal ? FRUGAL_WORKSPACE_BYTES : task->routine->tuning.workspace_bytes};
    Algorithms found = {0};
    braze_code code = task->routine->propose(task->need.choice->problem, search, &found, status);
    if (code == BRAZE_OK)
        *algorithm = found.at[0];
    return code;
}

static void find(void *context) {
    Task *task = context;
    Choice *choice = task->need.choice;
    braze_status status;
    int64_t version;
    braze_code code = task->routine->open((int)choice->problem->device, &version, &status);
    if (code == BRAZE_OK) {
        task->key = cache_key(task, version);
        if (!restore(task, &choice->algorithm)) {
            code = first_proposal(task, &choice->algorithm, &status);
            task->worth_saving = code == BRAZE_OK && !task->frugal;
        }
    }
    if (code != BRAZE_OK && !task->routine->optional)
        arena_rethrow(&task->arena, &status);
    choice->state = code == BRAZE_OK ? CHOICE_MADE : CHOICE_DECLINED;
}

static void save(void *context) {
    Task *task = context;
    Text saved = text_create(&task->arena);
    if (task->routine->save(&task->need.choice->algorithm, &saved))
        cache_write(&task->key, &saved);
}

// The tuner found no memory, so the program may find none for a large workspace either.
static void economize(Task *task) {
    Algorithm *algorithm = &task->need.choice->algorithm, smaller;
    braze_status ignored;
    task->frugal = true;
    task->worth_saving = false;
    if (algorithm->workspace_bytes > FRUGAL_WORKSPACE_BYTES &&
        first_proposal(task, &smaller, &ignored) == BRAZE_OK) {
        task->routine->destroy(algorithm);
        *algorithm = smaller;
    }
}

// ---- all tasks ----

static void *find_algorithms(void *context) {
    Batch *batch = context;
    driver.set_context(batch->context);
    // Libraries allocate when they start, which a capture anywhere in the process would otherwise forbid.
    int mode = DRIVER_CAPTURE_RELAXED;
    driver.exchange_capture_mode(&mode);
    for (int i; (i = atomic_fetch_add(&batch->next, 1)) < batch->count;)
        arena_try(&batch->tasks[i].arena, &batch->tasks[i].status, find, &batch->tasks[i]);
    driver.exchange_capture_mode(&mode);
    return NULL;
}

// Loading a library and compiling a kernel take a few tenths of a second each, and can overlap.
static void start_finding(Batch *batch, int helpers) {
    driver.get_context(&batch->context);
    while (batch->helper_count < helpers && batch->helper_count < MOST_HELPERS &&
           pthread_create(&batch->helpers[batch->helper_count], NULL, find_algorithms, batch) == 0)
        batch->helper_count++;
}

static void finish_finding(Batch *batch) {
    find_algorithms(batch);
    while (batch->helper_count)
        pthread_join(batch->helpers[--batch->helper_count], NULL);
}

static double cost_of(const Need *need) {
    const Problem *problem = need->choice->problem;
    const Routine *routine = problem_routine(problem);
    double cost = routine->work(problem);
    for (int i = 0; i < routine->tensor_count; i++)
        cost += WORK_PER_BYTE * (double)tensor_span_bytes(&problem_tensors(problem)[i]);
    return cost * need->uses;
}

// Those that are tuned come first, the costliest foremost.
static int compare_urgency(const void *left, const void *right) {
    const Task *a = left, *b = right;
    int order = routine_is_tuned(b->routine) - routine_is_tuned(a->routine);
    return order ? order : (a->cost < b->cost) - (a->cost > b->cost);
}

static bool is_short_of_memory(void) {
    size_t available, total;
    return driver.count_memory(&available, &total) || available < SHORT_OF_MEMORY_BYTES;
}

static bool may_tune(const Task *task) {
    int capturing;
    return task->worth_saving && !task->need.gpu->deterministic &&
           !driver.is_capturing(task->need.gpu->stream, &capturing) && !capturing;
}

static void tune_tasks(const Batch *batch, double deadline) {
    for (Task *task = batch->tasks; task < batch->tasks + batch->count; task++) {
        Choice *choice = task->need.choice;
        if (clock_seconds() < deadline && may_tune(task) &&
            !tune(choice->problem, task->need.gpu, deadline, &choice->algorithm))
            economize(task);
    }
}

double choose_algorithms(Arena *arena, const Need *needs, int count, double budget) {
    Task *tasks = NEW_ARRAY(arena, Task, count);
    bool short_of_memory = is_short_of_memory();
    int tuned_count = 0;
    for (int i = 0; i < count; i++) {
        Task *task = &tasks[i];
        task->need = needs[i];
        task->routine = problem_routine(needs[i].choice->problem);
        task->cost = cost_of(&needs[i]);
        // The same bits on every run need the same choice, however full the card is.
        task->frugal = short_of_memory && !needs[i].gpu->deterministic;
        tuned_count += routine_is_tuned(task->routine);
    }
    qsort(tasks, (size_t)count, sizeof(Task), compare_urgency);

    // Waiting for a stream would otherwise break a capture by another thread.
    int mode = DRIVER_CAPTURE_RELAXED;
    driver.exchange_capture_mode(&mode);
    // cuDNN compiles an attention's kernel on the host, while the other steps are timed on the GPU.
    Batch tuned = {.tasks = tasks, .count = tuned_count};
    Batch compiled = {.tasks = tasks + tuned_count, .count = count - tuned_count};
    start_finding(&compiled, compiled.count);
    start_finding(&tuned, tuned.count - 1);
    finish_finding(&tuned);
    double start = clock_seconds();
    tune_tasks(&tuned, start + budget);
    double spent = clock_seconds() - start;
    finish_finding(&compiled);

    start = clock_seconds();
    for (Task *task = tasks; task < tasks + count; task++) {
        // What the budget did not reach is saved too, so that the next process starts quickly and agrees.
        if (budget > 0 && task->worth_saving)
            arena_try(&task->arena, &task->status, save, task);
        arena_free(&task->arena);
    }
    driver.exchange_capture_mode(&mode);
    for (int i = 0; i < count; i++)
        if (tasks[i].status.code != BRAZE_OK)
            arena_rethrow(arena, &tasks[i].status);
    return spent + clock_seconds() - start;
}
