// CPU programs: their kernels are shared libraries, and their memory is the workspace's.
#include "runtime/cpu/routines.h"
#include "runtime/cpu/team.h"
#include "runtime/profile/watch.h"
#include "runtime/stream/streamer.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct CpuCode {
    const braze_routines *routines;
    // By object, and by step.
    void **libraries;
    braze_kernel **kernels;
} CpuCode;

// The dynamic linker takes a path that it has seen before for the same library, and descriptors are reused.
// So each load spells its path differently, in binary with "/" and "./": first the page of this counter,
// since a process may hold several copies of the runtime, and then the count.
static const char *unique_prefix(Arena *arena) {
    enum { PAGE_BITS = 12, ADDRESS_BITS = 57 };
    static atomic_uint_fast64_t loads;
    Text prefix = text_create(arena);
    for (int bit = PAGE_BITS; bit < ADDRESS_BITS; bit++)
        text_print(&prefix, "%s", (uint64_t)(uintptr_t)&loads >> bit & 1 ? "./" : "/");
    for (uint64_t number = ++loads; number; number >>= 1)
        text_print(&prefix, "%s", number & 1 ? "./" : "/");
    return prefix.data;
}

// From memory, so that nothing depends on a file staying in place or on its folder allowing execution.
static void *open_library(Arena *arena, const char *bytes, size_t length) {
    const char *prefix = unique_prefix(arena);
    enum { PATH_BYTES = 256 };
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

static void load(braze_program *loaded) {
    Arena *arena = &loaded->arena;
    const Program *program = &loaded->program;
    CpuCode *code = NEW(arena, CpuCode);
    *code = (CpuCode){routines_for(target_get((TargetId)program->header.target)),
                      NEW_ARRAY(arena, void *, program->objects.count),
                      NEW_ARRAY(arena, braze_kernel *, program->steps.count)};
    loaded->code = code;
    for (int i = 0; !loaded->linked && i < program->objects.count; i++) {
        Span object = program->objects.items[i];
        code->libraries[i] = open_library(arena, program->bytes.items + object.first, (size_t)object.count);
    }
    for (int i = 0; i < program->steps.count; i++) {
        const ProgramStep *step = &program->steps.items[i];
        if (step->kind != STEP_KERNEL)
            continue;
        const char *name = arena_format(arena, "kernel_%d", step->number);
        code->kernels[i] = loaded->linked ? (braze_kernel *)loaded->linked[step->number]
                                          : (braze_kernel *)dlsym(code->libraries[step->object], name);
        if (!code->kernels[i])
            arena_fail(arena, BRAZE_TOOLCHAIN_FAILED, "the C compiler's output lacks %s", name);
    }
}

static void unload(braze_program *loaded) {
    const CpuCode *code = loaded->code;
    for (int i = 0; i < loaded->program.objects.count; i++)
        if (code->libraries[i])
            dlclose(code->libraries[i]);
}

static braze_code begin(Execution *execution) {
    const Program *program = execution->program;
    const CpuCode *code = execution->loaded->code;
    braze_workspace *workspace = execution->workspace;
    Team *stored, team = {.program = program,
                          .routines = code->routines,
                          .kernels = code->kernels,
                          .workspace = workspace,
                          .threads = execution->run->threads > 1 ? execution->run->threads : 1,
                          .symbols = execution->symbols,
                          .sizes = execution->sizes};
    const Piece pieces[] = {PIECE(stored, 1), PIECE(team.states, program->steps.count),
                            PIECE(team.arguments, program->words.count),
                            PIECE(team.claims, 2 * team.threads)};
    if (!block_divide(&workspace->device_tables, pieces, COUNT_OF(pieces)) ||
        !workspace_reserve_threads(workspace, team.threads))
        return status_set(execution->status, BRAZE_OUT_OF_MEMORY, "out of memory while starting a run");
    *stored = team;
    execution->state = stored;

    const Plan *plan = &execution->plan;
    if (execution->is_preparing && !block_reserve(&execution->prepared->block, plan->prepared_bytes))
        return execution_out_of_memory(execution, plan->prepared_bytes);
    execution->scratch = block_reserve(&workspace->scratch, plan->scratch_bytes);
    return execution->scratch ? BRAZE_OK : execution_out_of_memory(execution, plan->scratch_bytes);
}

static braze_code run_watched(const Execution *execution, int begin, int end) {
    braze_code code = BRAZE_OK;
    for (int i = begin; code == BRAZE_OK && i < end; i++) {
        watch_step_begins(execution, i);
        code = team_run(execution->state, i, i + 1, execution->status);
        watch_step_ends(execution, i);
    }
    return code;
}

static braze_code run_in_place(Execution *execution, int begin, int end) {
    const Program *program = execution->program;
    Team *team = execution->state;
    memset(team->states + begin, 0, (size_t)(end - begin) * sizeof(StepState));
    for (int i = begin; i < end; i++) {
        Span words = step_buffers(&program->steps.items[i]);
        for (int word = words.first; word < words.first + words.count; word++) {
            int32_t slot = program->words.items[word];
            const ProgramBuffer *buffer = &program->buffers.items[slot];
            team->arguments[word] = execution->addresses[slot];
            if (buffer->storage == STORAGE_HOSTED && buffer->first_step == i)
                prefer_huge_pages(execution->addresses[slot], execution->sizes[buffer->bytes]);
        }
    }
    return execution->watch ? run_watched(execution, begin, end)
                            : team_run(team, begin, end, execution->status);
}

static braze_code run(Execution *execution, int begin, int end) {
    if (!execution->is_streaming)
        return run_in_place(execution, begin, end);
    braze_code code = BRAZE_OK;
    for (int i = begin; code == BRAZE_OK && i < end; i++) {
        code = feeders_before(execution, i);
        if (code == BRAZE_OK)
            code = run_in_place(execution, i, i + 1);
        if (code == BRAZE_OK)
            code = feeders_after(execution, i);
    }
    return code;
}

static braze_code end(Execution *execution, braze_code code) {
    (void)execution;
    return code;
}

static void free_prepared(braze_prepared *prepared) {
    block_free(&prepared->block);
}

const Device cpu_device = {load, unload, begin, run, end, free_prepared};
