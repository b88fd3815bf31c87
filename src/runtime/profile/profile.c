#include "runtime/profile/profile.h"

#include "base/target.h"
#include "runtime/profile/ceilings.h"
#include "runtime/profile/describe.h"
#include "runtime/profile/watch.h"

#include <math.h>
#include <pthread.h>
#include <string.h>

enum { NO_GPU = -1, MEMORY = -1 };

// One thing to measure: a device's arithmetic in a braze_dtype, or its MEMORY.
typedef struct Ceiling {
    int32_t gpu, target, threads, dtype, tf32;
} Ceiling;

// Sums over all runs, whose sizes may differ.
typedef struct StepTotals {
    double seconds, flops, bytes;
    Ceiling arithmetic;
} StepTotals;

// The program may be gone by the time the profile ends, so nothing here refers to it.
typedef struct Tally {
    json_t *description;
    int64_t runs;
    Ceiling memory;
    int first_step, step_count;
    StepTotals *steps;
    int64_t *costs;
} Tally;

typedef struct Profile {
    Arena arena;
    // In the order of their first runs, and by the program's id.
    LIST(Tally *) tallies;
    Map by_id, ceilings;
    braze_status failure;
} Profile;

// Guards `current` and the changes of `number`.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Profile current;
static _Atomic int64_t number;

int64_t profile_number(void) {
    return number;
}

braze_code braze_profile_start(braze_status *status) {
    static int64_t started;
    pthread_mutex_lock(&lock);
    bool is_free = !number;
    if (is_free) {
        number = ++started;
        watchers++;
    }
    pthread_mutex_unlock(&lock);
    return is_free ? BRAZE_OK
                   : status_set(status, BRAZE_INVALID_ARGUMENT, "a profile is already being taken");
}

// ---- during the runs ----

// A GPU's libraries and 16-bit routines are held to the rate of their own dtype, and all else to float32's or
// float64's.
static Ceiling arithmetic_of(const Execution *execution, Ceiling device, int index) {
    const braze_gpu *gpu = execution->run->gpu;
    const ProgramStep *step = &execution->program->steps.items[index];
    const ProgramNote *note = &execution->program->notes.items[index];
    int32_t dtype = note->dtype;
    bool suits_tensor_cores =
        device.gpu != NO_GPU && (dtype == BRAZE_FLOAT16 || dtype == BRAZE_BFLOAT16) &&
        strncmp(execution->program->bytes.items + note->kind.first, "loop", (size_t)note->kind.count) != 0;
    bool is_library = step_calls_library(step);
    device.dtype = is_library || suits_tensor_cores || dtype == BRAZE_FLOAT64 ? dtype : BRAZE_FLOAT32;
    device.tf32 = is_library && dtype == BRAZE_FLOAT32 &&
                  (step->kind == STEP_MATMUL ? gpu->tf32_matmul : gpu->tf32_convolution);
    return device;
}

static Tally *tally_create(Arena *arena, const Execution *execution) {
    const Program *program = execution->program;
    const braze_run *run = execution->run;
    bool on_gpu = program->header.target == TARGET_CUDA;
    Tally *tally = NEW(arena, Tally);
    *tally = (Tally){.description = program_as_json(arena, execution->loaded, execution->symbols),
                     .memory = {.gpu = on_gpu ? run->gpu->device : NO_GPU,
                                .target = program->header.target,
                                .threads = on_gpu || run->threads < 1 ? 1 : run->threads,
                                .dtype = MEMORY},
                     .first_step = program->header.prepare_steps,
                     .step_count = program->steps.count,
                     .steps = NEW_ARRAY(arena, StepTotals, program->steps.count),
                     .costs = NEW_ARRAY(arena, int64_t, program->note_sizes.count)};
    for (int i = 0; i < tally->step_count; i++)
        tally->steps[i].arithmetic = arithmetic_of(execution, tally->memory, i);
    PUSH(arena, current.tallies, tally);
    return tally;
}

static void add_run(void *context) {
    const Execution *execution = context;
    const Program *program = execution->program;
    void **known = map_intern(&current.arena, &current.by_id, &execution->loaded->id, sizeof(int64_t));
    Tally *tally = *known = *known ? *known : tally_create(&current.arena, execution);
    evaluate_note_sizes(program, execution->symbols, tally->costs);
    tally->runs++;
    for (int i = tally->first_step; i < tally->step_count; i++) {
        double times = (double)execution->watch->times[i];
        tally->steps[i].seconds += execution->watch->seconds[i];
        tally->steps[i].flops += times * (double)tally->costs[program->notes.items[i].flops];
        tally->steps[i].bytes += times * (double)tally->costs[program->notes.items[i].traffic];
    }
}

void profile_add_run(const Execution *execution) {
    pthread_mutex_lock(&lock);
    if (execution->watch->profile == number && current.failure.code == BRAZE_OK)
        arena_try(&current.arena, &current.failure, add_run, (void *)execution);
    pthread_mutex_unlock(&lock);
}

// ---- afterwards ----

static double measure(Ceiling ceiling) {
    braze_dtype dtype = (braze_dtype)ceiling.dtype;
    if (ceiling.gpu != NO_GPU)
        return ceiling.dtype == MEMORY ? gpu_bytes_per_second(ceiling.gpu)
                                       : gpu_flops_per_second(ceiling.gpu, dtype, ceiling.tf32);
    return ceiling.dtype == MEMORY ? cpu_bytes_per_second(ceiling.target, ceiling.threads)
                                   : cpu_flops_per_second(ceiling.target, ceiling.threads, dtype);
}

static double per_second(Profile *profile, Ceiling ceiling) {
    void **known = map_intern(&profile->arena, &profile->ceilings, &ceiling, sizeof ceiling);
    if (!*known)
        *known = arena_copy(&profile->arena, &(double){measure(ceiling)}, sizeof(double));
    return *(double *)*known;
}

static double ratio(double amount, double unit) {
    return unit > 0 ? amount / unit : 0;
}

static void add_times(Profile *profile, const Tally *tally, int index) {
    const StepTotals *totals = &tally->steps[index];
    double runs = (double)tally->runs;
    double peak_flops = totals->flops > 0 ? per_second(profile, totals->arithmetic) : 0;
    double peak_bytes = per_second(profile, tally->memory);
    double fastest = fmax(ratio(totals->flops, peak_flops), ratio(totals->bytes, peak_bytes));
    const struct {
        const char *key;
        double value;
    } members[] = {{"seconds", totals->seconds / runs},
                   {"flops", totals->flops / runs},
                   {"bytes", totals->bytes / runs},
                   {"gflops", ratio(totals->flops, totals->seconds) * 1e-9},
                   {"gbps", ratio(totals->bytes, totals->seconds) * 1e-9},
                   {"ceiling_gflops", peak_flops * 1e-9},
                   {"ceiling_gbps", peak_bytes * 1e-9},
                   {"efficiency", ratio(fastest, totals->seconds)}};
    json_t *step = json_array_get(json_object_get(tally->description, "steps"), (size_t)index);
    for (int i = 0; i < COUNT_OF(members); i++)
        json_put(&profile->arena, step, members[i].key, json_real(members[i].value));
}

typedef struct Ending {
    Profile profile;
    json_t *root;
    char **json;
} Ending;

static void summarize(void *context) {
    Ending *ending = context;
    Profile *profile = &ending->profile;
    Arena *arena = &profile->arena;
    if (profile->failure.code != BRAZE_OK)
        arena_rethrow(arena, &profile->failure);
    json_put(arena, ending->root, "programs", json_array());
    FOR_EACH (at, profile->tallies) {
        const Tally *tally = *at;
        for (int i = tally->first_step; i < tally->step_count; i++)
            add_times(profile, tally, i);
        json_put(arena, tally->description, "runs", json_integer(tally->runs));
        json_put(arena, tally->description, "threads",
                 tally->memory.gpu == NO_GPU ? json_integer(tally->memory.threads) : json_null());
        json_push(arena, json_object_get(ending->root, "programs"), json_incref(tally->description));
    }
    *ending->json = json_as_text(arena, ending->root);
}

braze_code braze_profile_stop(char **json, braze_status *status) {
    pthread_mutex_lock(&lock);
    bool was_started = number;
    watchers -= was_started;
    number = 0;
    Ending ending = {.profile = current, .json = json};
    current = (Profile){0};
    pthread_mutex_unlock(&lock);
    if (!was_started)
        return status_set(status, BRAZE_INVALID_ARGUMENT, "no profile is being taken");
    ending.root = json_object();
    braze_code code = json ? arena_try(&ending.profile.arena, status, summarize, &ending) : BRAZE_OK;
    json_decref(ending.root);
    arena_free(&ending.profile.arena);
    return code;
}
