#include "base/forks.h"
#include "base/target.h"
#include "runtime/operators.h"

#include <stdlib.h>

typedef struct Loader {
    braze_program *loaded;
    const char *encoded;
    size_t length;
    bool is_stored;
    void (*const *linked)(void);
} Loader;

static void load(void *context) {
    const Loader *loader = context;
    braze_program *loaded = loader->loaded;
    Arena *arena = &loaded->arena;
    static _Atomic int64_t loads;
    loaded->id = ++loads;
    loaded->linked = loader->linked;
    loaded->program = program_decode(arena, loader->encoded, loader->length);
    const Program *program = &loaded->program;
    if (loader->is_stored) {
        program_check(arena, &loaded->program);
        if (program->header.target != TARGET_CUDA &&
            !target_runs_here(target_get((TargetId)program->header.target)))
            arena_fail(arena, BRAZE_UNSUPPORTED, "the program's instructions do not run on this machine");
    }
    loaded->device = program->header.target == TARGET_CUDA ? &cuda_device : &cpu_device;
    loaded->has_flow = program_has_flow(program);
    if (loaded->has_flow)
        operators_find(loaded);
    loaded->device->load(loaded);
    if (program->header.symbol_count == 0) {
        loaded->sizes = NEW_ARRAY(arena, int64_t, program->sizes.count);
        evaluate_sizes(program, NULL, loaded->sizes);
        loaded->plan =
            plan_memory(program, loaded->sizes, NEW_ARRAY(arena, Placement, program->buffers.count));
    }
}

static braze_code perform(Loader loader, braze_program **loaded, braze_status *status) {
    prepare_for_forks();
    loader.loaded = calloc(1, sizeof(braze_program));
    if (!loader.loaded)
        return status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while loading a program");
    braze_code code = arena_try(&loader.loaded->arena, status, load, &loader);
    if (code == BRAZE_OK)
        *loaded = loader.loaded;
    else
        braze_program_destroy(loader.loaded);
    return code;
}

braze_code program_load(const char *encoded, size_t length, braze_program **loaded, braze_status *status) {
    return perform((Loader){NULL, encoded, length, false, NULL}, loaded, status);
}

braze_code program_load_stored(const char *encoded, size_t length, void (*const *linked)(void),
                               braze_program **loaded, braze_status *status) {
    return perform((Loader){NULL, encoded, length, true, linked}, loaded, status);
}

void braze_program_destroy(braze_program *program) {
    if (!program)
        return;
    if (program->code)
        program->device->unload(program);
    arena_free(&program->arena);
    free(program);
}

int32_t braze_program_slot_count(const braze_program *program) {
    return program->program.buffers.count;
}

const char *braze_version(void) {
    return BRAZE_VERSION;
}
