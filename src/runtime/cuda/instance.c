#include "runtime/cuda/instance.h"

#include "runtime/cuda/faults.h"
#include "runtime/cuda/replay.h"

#include <stdlib.h>
#include <string.h>

typedef struct Loader {
    Instance *instance;
    const Program *program;
    int stretch_count;
} Loader;

static void require(Arena *arena, int result, const char *action) {
    braze_status status;
    if (driver_check(result, action, &status) != BRAZE_OK)
        arena_rethrow(arena, &status);
}

static void *load_module(Arena *arena, const Program *program, Span object) {
    // The driver wants an aligned image.
    char *image = calloc((size_t)object.count + 1, 1);
    if (!image)
        arena_fail(arena, BRAZE_OUT_OF_MEMORY, "out of memory while loading a program");
    void *module = NULL;
    int result =
        driver.load_module(&module, memcpy(image, program->bytes.items + object.first, (size_t)object.count));
    free(image);
    if (result == DRIVER_PTX_TOO_NEW)
        arena_fail(
            arena, BRAZE_UNSUPPORTED,
            "NVIDIA's driver is older than the NVRTC that made this program's PTX. Upgrade the driver, or "
            "compile with an older NVRTC or for this GPU's own target, such as sm_90");
    require(arena, result,
            arena_format(arena, "load kernels for compute capability %d", program->header.capability));
    return module;
}

static void *find_kernel(Instance *instance, int32_t object, int32_t number) {
    void *function = NULL;
    require(&instance->arena,
            driver.find_function(&function, instance->modules.items[object],
                                 arena_format(&instance->arena, "kernel_%d", number)),
            "find a kernel");
    return function;
}

static void load(void *context) {
    const Loader *loader = context;
    Instance *instance = loader->instance;
    const Program *program = loader->program;
    Arena *arena = &instance->arena;
    instance->replays.items = NEW_ARRAY(arena, Replay *, loader->stretch_count);
    instance->replays.count = loader->stretch_count;
    instance->functions = NEW_ARRAY(arena, void *, program->steps.count);
    instance->fault_words = NEW_ARRAY(arena, int32_t *, program->steps.count);
    FOR_EACH (object, program->objects) {
        void *module = load_module(arena, program, *object);
        PUSH(arena, instance->modules, module);
    }
    for (int i = 0; i < program->steps.count; i++) {
        const ProgramStep *step = &program->steps.items[i];
        if (step_kind_has_kernel(step->kind))
            instance->functions[i] = find_kernel(instance, step->object, step->number);
        if (step->faults.count)
            instance->fault_words[i] = faults_claim(instance->card, arena, instance, program, step);
    }
    instance->shapes = NEW_ARRAY(arena, _Atomic int32_t, program->steps.count);
    instance->shape_functions = NEW_ARRAY(arena, void *, program->shapes.count);
    FOR_EACH (shape, program->shapes) {
        instance->shapes[shape->step] = SHAPE_OPEN;
        instance->shape_functions[shape - program->shapes.items] =
            find_kernel(instance, shape->object, shape->number);
    }
}

static void destroy(Instance *instance) {
    FOR_EACH (replay, instance->replays)
        replay_destroy(*replay);
    for (int i = 0; i < PLAN_SETS; i++)
        free(instance->plan_sets[i]);
    FOR_EACH (module, instance->modules)
        driver.unload_module(*module);
    faults_release(instance->card, instance);
    pthread_mutex_destroy(&instance->lock);
    arena_free(&instance->arena);
    free(instance);
}

// A caller's graph may launch the kernels of one that it captured at any later time, so that one stays.
static void destroy_retired(Card *card) {
    for (Instance **link = &card->instances; *link;) {
        Instance *instance = *link;
        if (instance->is_retired && !instance->was_captured) {
            *link = instance->next_on_card;
            destroy(instance);
        } else {
            link = &instance->next_on_card;
        }
    }
}

static braze_code create(GpuCode *code, const Program *program, Card *card, braze_status *status) {
    Instance *instance = calloc(1, sizeof *instance);
    if (!instance)
        return status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while loading a program");
    instance->card = card;
    pthread_mutex_init(&instance->lock, NULL);
    Loader loader = {instance, program, code->stretches.all.count};
    braze_code result = arena_try(&instance->arena, status, load, &loader);
    if (result != BRAZE_OK) {
        destroy(instance);
        return result;
    }
    instance->next_on_card = card->instances;
    card->instances = instance;
    // Another card's lock may be adding to this list too.
    instance->next_of_program = code->instances;
    while (!atomic_compare_exchange_weak(&code->instances, &instance->next_of_program, instance))
        continue;
    return BRAZE_OK;
}

static Instance *look_up(GpuCode *code, const Card *card) {
    Instance *instance = code->instances;
    while (instance && instance->card != card)
        instance = instance->next_of_program;
    return instance;
}

braze_code instance_find(GpuCode *code, const Program *program, Card *card, bool is_capturing,
                         Instance **instance, braze_status *status) {
    *instance = look_up(code, card);
    if (*instance)
        return BRAZE_OK;
    // A retired instance may hold a failure that nobody has been told of.
    braze_code result = is_capturing ? BRAZE_OK : faults_report(card, NULL, status);
    if (result != BRAZE_OK)
        return result;
    int mode = card_lock(card);
    if (!is_capturing)
        destroy_retired(card);
    if (!look_up(code, card))
        result = create(code, program, card, status);
    card_unlock(card, mode);
    *instance = look_up(code, card);
    return result;
}

void instances_retire(GpuCode *code) {
    for (Instance *instance = code->instances, *next; instance; instance = next) {
        next = instance->next_of_program;
        instance->is_retired = true;
    }
}
