#include "runtime/profile/watch.h"

#include "base/clock.h"
#include "base/target.h"
#include "runtime/cuda/timing.h"
#include "runtime/profile/profile.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

atomic_int watchers;

static _Thread_local braze_step_observer *thread_observer;
static _Thread_local void *thread_context;

void braze_observe_steps(braze_step_observer *observer, void *context) {
    watchers += (observer != NULL) - (thread_observer != NULL);
    thread_observer = observer;
    thread_context = context;
}

Watch *watch_create(const Program *program) {
    int64_t profile = profile_number();
    if (!profile && !thread_observer)
        return NULL;
    Watch *watch =
        calloc(1, sizeof *watch + (size_t)program->steps.count * (sizeof(double) + sizeof(int64_t)));
    if (watch)
        *watch = (Watch){.observer = thread_observer,
                         .context = thread_context,
                         .profile = profile,
                         .times = (int64_t *)(watch->seconds + program->steps.count)};
    return watch;
}

void watch_finish(Execution *execution, braze_code code) {
    if (code == BRAZE_OK && execution->watch->profile)
        profile_add_run(execution);
    free(execution->watch);
    execution->watch = NULL;
}

// "addmm" of "aten.addmm.default".
static Span short_name(const char *bytes, Span name) {
    const char *text = bytes + name.first;
    const char *first = memchr(text, '.', (size_t)name.count);
    const char *last = memrchr(text, '.', (size_t)name.count);
    return first == last ? name : (Span){(int32_t)(first + 1 - bytes), (int32_t)(last - first - 1)};
}

// Such as "braze::matmul: addmm, gelu". Operators that do not fit are left out.
static void name_step(const Program *program, int step, char *name, int capacity) {
    const ProgramNote *note = &program->notes.items[step];
    const char *bytes = program->bytes.items;
    int length = snprintf(name, (size_t)capacity, "braze::%.*s", note->kind.count, bytes + note->kind.first);
    for (int i = 0; i < note->operators.count; i++) {
        Span part = short_name(bytes, program->operators.items[note->operators.first + i].name);
        if (length + part.count + (int)sizeof ", " > capacity)
            break;
        length += snprintf(name + length, (size_t)(capacity - length), "%c %.*s", i ? ',' : ':', part.count,
                           bytes + part.first);
    }
}

void watch_step_begins(const Execution *execution, int step) {
    Watch *watch = execution->watch;
    if (watch->observer) {
        enum { NAME_BYTES = 96 };
        char name[NAME_BYTES];
        name_step(execution->program, step, name, sizeof name);
        watch->observer(watch->context, name);
    }
    watch->step_start = clock_seconds();
}

void watch_step_ends(const Execution *execution, int step) {
    Watch *watch = execution->watch;
    const Program *program = execution->program;
    if (program->header.target == TARGET_CUDA && program->steps.items[step].kind == STEP_EXTERN)
        finish_watched_extern(execution);
    watch->seconds[step] += clock_seconds() - watch->step_start;
    watch->times[step]++;
    if (watch->observer)
        watch->observer(watch->context, NULL);
}
