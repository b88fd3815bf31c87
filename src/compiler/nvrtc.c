#include "compiler/nvrtc.h"

#include "compiler/toolchain.h"
#include "runtime/cuda/nvidia.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

// One of the things that a compilation produces.
typedef struct Product {
    int (*measure)(void *unit, size_t *bytes);
    int (*copy)(void *unit, char *bytes);
} Product;

// In the order of `function_names`. Zero is success.
typedef struct Nvrtc {
    int (*version)(int *major, int *minor);
    int (*count_capabilities)(int *count);
    int (*list_capabilities)(int *capabilities);
    int (*create)(void **unit, const char *source, const char *name, int header_count,
                  const char *const *headers, const char *const *header_names);
    int (*compile)(void *unit, int count, const char *const *flags);
    int (*destroy)(void **unit);
    const char *(*explain)(int result);
    Product log, cubin, ptx;
} Nvrtc;

static const char *const function_names[] = {
    "nvrtcVersion",        "nvrtcGetNumSupportedArchs", "nvrtcGetSupportedArchs", "nvrtcCreateProgram",
    "nvrtcCompileProgram", "nvrtcDestroyProgram",       "nvrtcGetErrorString",    "nvrtcGetProgramLogSize",
    "nvrtcGetProgramLog",  "nvrtcGetCUBINSize",         "nvrtcGetCUBIN",          "nvrtcGetPTXSize",
    "nvrtcGetPTX"};
_Static_assert(sizeof function_names == sizeof(Nvrtc), "a name for each function");

// Each flag with the first release that has it, such as 1204 for 12.4.
static const struct {
    const char *text;
    int release;
} common_flags[] = {
    {"--std=c++17", 0},
    {"--disable-warnings", 0},
    // Some releases take a lambda for host code otherwise.
    {"--device-as-default-execution-space", 0},
    // What the meaning of generated code rests on.
    {"--fmad=false", 0},
    {"--prec-div=true", 0},
    {"--prec-sqrt=true", 0},
    {"--ftz=false", 0},
    // Spares parsing the declarations of textures and of the runtime.
    {"--minimal", 1204},
    // Braze has a cache of its own, and NVRTC's would start the driver.
    {"--no-cache", 1209},
};

typedef struct Compiler {
    Nvrtc nvrtc;
    int major, minor;
    LIST(const char *) flags;
    bool makes_ptx;
} Compiler;

// NVRTC opens its builtins by name alone, which fails for a copy that is not on the loader's path.
static void open_builtins(Arena *arena, const Compiler *compiler) {
    Dl_info about;
    const char *slash =
        dladdr((void *)compiler->nvrtc.version, &about) ? strrchr(about.dli_fname, '/') : NULL;
    if (slash)
        (void)dlopen(arena_format(arena, "%.*s/libnvrtc-builtins.so.%d.%d", (int)(slash - about.dli_fname),
                                  about.dli_fname, compiler->major, compiler->minor),
                     RTLD_LAZY | RTLD_LOCAL);
}

// The newest that this NVRTC knows and whose PTX the target runs.
static int nearest_capability(Arena *arena, const Compiler *compiler, const Target *target) {
    int count = 0, nearest = 0;
    compiler->nvrtc.count_capabilities(&count);
    int *known = NEW_ARRAY(arena, int, count);
    compiler->nvrtc.list_capabilities(known);
    for (int i = 0; i < count; i++)
        if (known[i] > nearest && known[i] <= target->capability)
            nearest = known[i];
    if (!nearest)
        arena_fail(arena, BRAZE_TOOLCHAIN_FAILED, "NVRTC %d.%d no longer compiles for %s", compiler->major,
                   compiler->minor, target->name);
    return nearest;
}

static Compiler open_compiler(Arena *arena, const Target *target) {
    Compiler compiler = {0};
    braze_status status;
    if (nvidia_resolve(NVIDIA_NVRTC, function_names, COUNT_OF(function_names), (void **)&compiler.nvrtc,
                       &status) != BRAZE_OK)
        arena_rethrow(arena, &status);
    compiler.nvrtc.version(&compiler.major, &compiler.minor);

    int capability = nearest_capability(arena, &compiler, target);
    compiler.makes_ptx = capability != target->capability || strncmp(target->name, "sm_", 3) != 0;
    PUSH(arena, compiler.flags,
         arena_format(arena, "--gpu-architecture=%s_%d%s", compiler.makes_ptx ? "compute" : "sm", capability,
                      target->has_warp_groups ? "a" : ""));
    for (int i = 0; i < COUNT_OF(common_flags); i++)
        if (common_flags[i].release <= compiler.major * 100 + compiler.minor)
            PUSH(arena, compiler.flags, common_flags[i].text);
    return compiler;
}

void nvrtc_fingerprint(const Target *target, Text *text) {
    Compiler compiler = open_compiler(text->arena, target);
    text_print(text, "NVRTC %d.%d\n", compiler.major, compiler.minor);
    FOR_EACH (flag, compiler.flags)
        text_print(text, "%s\n", *flag);
}

typedef struct Job {
    const Text *source;
    void *unit;
    int result;
} Job;

typedef struct Build {
    Arena *arena;
    Compiler compiler;
    const Text *sources;
    Text *objects;
    Job *jobs;
    int count;
    atomic_int next;
} Build;

// Runs on many threads, so it leaves the arena alone.
static void *run_jobs(void *context) {
    Build *build = context;
    const Compiler *compiler = &build->compiler;
    for (int i; (i = build->next++) < build->count;) {
        Job *job = &build->jobs[i];
        job->result = compiler->nvrtc.create(&job->unit, job->source->data, "kernel.cu", 0, NULL, NULL);
        if (!job->result)
            job->result = compiler->nvrtc.compile(job->unit, compiler->flags.count, compiler->flags.items);
        if (job->result)
            build->next = build->count;
    }
    return NULL;
}

// Empty if there is none. A log or PTX includes its final zero.
static Text fetch(Arena *arena, const Product *product, void *unit) {
    size_t bytes = 0;
    if (product->measure(unit, &bytes))
        return text_create(arena);
    Text text = {arena, NEW_ARRAY(arena, char, bytes + 1), bytes, bytes + 1, 0};
    return product->copy(unit, text.data) ? text_create(arena) : text;
}

static void collect_objects(void *context) {
    const Build *build = context;
    const Compiler *compiler = &build->compiler;
    const Nvrtc *nvrtc = &compiler->nvrtc;
    for (int i = 0; i < build->count; i++) {
        const Job *job = &build->jobs[i];
        Text *object = &build->objects[job->source - build->sources];
        if (!job->result)
            *object = fetch(build->arena, compiler->makes_ptx ? &nvrtc->ptx : &nvrtc->cubin, job->unit);
        if (!object->length)
            arena_fail(build->arena, BRAZE_TOOLCHAIN_FAILED,
                       "NVRTC %d.%d failed with %s (%s). Its output was:\n%s", compiler->major,
                       compiler->minor, nvrtc->explain(job->result), compiler->flags.items[0],
                       fetch(build->arena, &nvrtc->log, job->unit).data);
    }
}

// NVRTC parses one source at a time, whatever the threads. A long job that came last would end far behind.
static int compare_lengths(const void *left, const void *right) {
    size_t a = ((const Job *)left)->source->length, b = ((const Job *)right)->source->length;
    return (a < b) - (a > b);
}

Text *nvrtc_compile(Arena *arena, const Target *target, const Text *sources, int count) {
    Build build = {.arena = arena,
                   .compiler = open_compiler(arena, target),
                   .sources = sources,
                   .objects = NEW_ARRAY(arena, Text, count),
                   .jobs = NEW_ARRAY(arena, Job, count),
                   .count = count};
    open_builtins(arena, &build.compiler);
    for (int i = 0; i < count; i++)
        build.jobs[i].source = &sources[i];
    qsort(build.jobs, (size_t)count, sizeof(Job), compare_lengths);

    int processors = processor_count(), helpers = 0;
    pthread_t *threads = NEW_ARRAY(arena, pthread_t, processors);
    while (helpers + 1 < processors && helpers + 1 < count &&
           pthread_create(&threads[helpers], NULL, run_jobs, &build) == 0)
        helpers++;
    run_jobs(&build);
    while (helpers)
        pthread_join(threads[--helpers], NULL);

    braze_status status;
    braze_code code = arena_try(arena, &status, collect_objects, &build);
    for (int i = 0; i < count; i++)
        if (build.jobs[i].unit)
            build.compiler.nvrtc.destroy(&build.jobs[i].unit);
    if (code != BRAZE_OK)
        arena_rethrow(arena, &status);
    return build.objects;
}
