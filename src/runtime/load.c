#include "runtime/cpu/routines.h"
#include "runtime/loaded.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct Loader {
    braze_program *loaded;
    const char *encoded;
    size_t length;
} Loader;

// The dynamic linker takes a path that it has seen before for the same library, and descriptors are reused.
// So each load spells its path differently, counting in binary with "/" and "./".
static const char *unique_prefix(Arena *arena) {
    static atomic_uint_fast64_t loads;
    Text prefix = text_create(arena);
    for (uint64_t number = ++loads; number; number >>= 1)
        text_print(&prefix, "%s", number & 1 ? "./" : "/");
    return prefix.data;
}

// From memory, so that nothing depends on a file staying in place or on its folder allowing execution.
static void *open_library(Arena *arena, const char *bytes, size_t length) {
    const char *prefix = unique_prefix(arena);
    enum { PATH_BYTES = 192 };
    char path[PATH_BYTES];
    int file = memfd_create("braze", MFD_CLOEXEC);
    bool written = file >= 0 && write(file, bytes, length) == (ssize_t)length;
    int error = errno;
    (void)snprintf(path, sizeof path, "/proc/self/fd/%s%d", prefix, file);
    void *library = written ? dlopen(path, RTLD_NOW | RTLD_LOCAL) : NULL;
    if (file >= 0)
        close(file);
    if (!library)
        arena_fail(arena, BRAZE_IO_FAILED, "could not load the compiled kernels: %s",
                   written ? dlerror() : strerror(error));
    return library;
}

static void link_kernels(braze_program *loaded) {
    Arena *arena = &loaded->arena;
    const Program *program = &loaded->program;
    loaded->libraries = NEW_ARRAY(arena, void *, program->objects.count);
    for (int i = 0; i < program->objects.count; i++) {
        Span object = program->objects.items[i];
        loaded->libraries[i] = open_library(arena, program->bytes.items + object.first, (size_t)object.count);
    }
    loaded->kernels = NEW_ARRAY(arena, braze_kernel *, program->steps.count);
    for (int i = 0; i < program->steps.count; i++) {
        const ProgramStep *step = &program->steps.items[i];
        if (step->kind != STEP_KERNEL)
            continue;
        const char *name = arena_format(arena, "kernel_%d", step->number);
        loaded->kernels[i] = (braze_kernel *)dlsym(loaded->libraries[step->object], name);
        if (!loaded->kernels[i])
            arena_fail(arena, BRAZE_TOOLCHAIN_FAILED, "the C compiler's output lacks %s", name);
    }
}

static void load(void *context) {
    const Loader *loader = context;
    braze_program *loaded = loader->loaded;
    Arena *arena = &loaded->arena;
    loaded->program = program_decode(arena, loader->encoded, loader->length);
    const Program *program = &loaded->program;
    loaded->routines = routines_for(target_get((TargetId)program->header.target));
    link_kernels(loaded);
    if (program->header.symbol_count == 0) {
        loaded->sizes = NEW_ARRAY(arena, int64_t, program->sizes.count);
        evaluate_sizes(program, NULL, loaded->sizes);
        loaded->plan =
            plan_memory(program, loaded->sizes, NEW_ARRAY(arena, Placement, program->buffers.count));
    }
}

braze_code program_load(const char *encoded, size_t length, braze_program **loaded, braze_status *status) {
    Loader loader = {calloc(1, sizeof(braze_program)), encoded, length};
    if (!loader.loaded)
        return status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while loading a program");
    braze_code code = arena_try(&loader.loaded->arena, status, load, &loader);
    if (code == BRAZE_OK)
        *loaded = loader.loaded;
    else
        braze_program_destroy(loader.loaded);
    return code;
}

void braze_program_destroy(braze_program *program) {
    if (!program)
        return;
    for (int i = 0; program->libraries && i < program->program.objects.count; i++)
        if (program->libraries[i])
            dlclose(program->libraries[i]);
    arena_free(&program->arena);
    free(program);
}

int32_t braze_program_slot_count(const braze_program *program) {
    return program->program.buffers.count;
}

const char *braze_version(void) {
    return BRAZE_VERSION;
}
