// Compiles each method of a package for each of its targets: once with its weights frozen and, if that
// program packs or folds any, once more for weights that are borrowed.
#include "aten/aten.h"
#include "compiler/compile.h"
#include "compiler/packaging.h"
#include "runtime/cuda/session.h"
#include "runtime/loaded.h"

#include <string.h>

// ---- targets ----

static const Target *parse_target(Arena *arena, const char *name) {
    braze_status status;
    if (target_names_gpu(name)) {
        Target *gpu = NEW(arena, Target);
        if (target_parse_gpu(name, gpu, &status) != BRAZE_OK)
            arena_rethrow(arena, &status);
        return gpu;
    }
    const Target *target = name ? target_find(name) : NULL;
    if (target)
        return target;
    Phrase names = {0};
    for (int id = TARGET_COUNT - 1; id >= 0; id--)
        phrase_print(&names, "%s, ", target_get((TargetId)id)->name);
    arena_fail(arena, BRAZE_INVALID_ARGUMENT,
               "'%s' is not a target; choose from %sor a GPU such as sm_90, or compute_90 for PTX",
               name ? name : "", names.text);
}

static const Target *own_target(Arena *arena, const Method *method) {
    braze_status status;
    const Target *target;
    int capability;
    if (!method->exported_on_gpu && target_choose(NULL, &target, &status) == BRAZE_OK)
        return target;
    if (gpu_capability(0, &capability, &status) != BRAZE_OK)
        arena_fail(
            arena, BRAZE_UNSUPPORTED,
            "the method \"%s\" was exported on a GPU, but none can be used here, so name a target such as "
            "sm_90 (%s)",
            method->name, status.message);
    return parse_target(arena, arena_format(arena, "sm_%d", capability));
}

void packaging_choose_targets(Packaging *packaging, Draft *draft, const char *const *names, int32_t count) {
    Arena *arena = &packaging->arena;
    for (int32_t i = 0; i < count; i++) {
        const Target *target = parse_target(arena, names ? names[i] : NULL);
        bool is_new = true;
        FOR_EACH (known, draft->targets)
            is_new &= strcmp((*known)->name, target->name) != 0;
        if (is_new)
            PUSH(arena, draft->targets, target);
    }
    if (!draft->targets.count)
        PUSH(arena, draft->targets, own_target(arena, &draft->method.signature));
}

// ---- programs ----

typedef struct Compiled {
    Text encoded;
    Program program;
    // See program_buffer_uses.
    const uint8_t *uses;
    // NULL unless the package's project needs it.
    KernelSource *source;
} Compiled;

typedef struct Compiler {
    Packaging *packaging;
    Arena *arena;
    // By the manifest's storage.
    bool *is_state;
} Compiler;

static bool is_cancelled(void *context) {
    const Packaging *packaging = context;
    const braze_package_options *options = &packaging->options;
    return options->progress &&
           !options->progress(options->context, "compiling", packaging->compiled, packaging->to_compile);
}

static Compiled compile(Compiler *compiler, const Draft *draft, const Target *target) {
    Arena *arena = compiler->arena;
    packaging_report(compiler->packaging, "compiling", compiler->packaging->compiled,
                     compiler->packaging->to_compile);
    const braze_package_options *options = &compiler->packaging->options;
    Compiled compiled = {.source =
                             options->project && target->id != TARGET_CUDA ? NEW(arena, KernelSource) : NULL};
    const braze_options settings = {.forbid_fallback = true,
                                    .deterministic = options->deterministic,
                                    .single_copy = options->single_copy,
                                    .phase_ended = records_end_phase,
                                    .context = compiler->packaging,
                                    .is_cancelled = is_cancelled};
    const braze_metrics *metrics;
    records_begin_program(compiler->packaging, draft, target);
    compiled.encoded = compile_for_package(arena, draft->graph, target, &settings, compiled.source, &metrics);
    records_end_program(compiler->packaging, metrics);
    compiled.program = program_decode(arena, compiled.encoded.data, compiled.encoded.length);
    program_check(arena, &compiled.program);
    compiled.uses = program_buffer_uses(arena, &compiled.program);
    return compiled;
}

static const char *store(const Compiler *compiler, const Compiled *compiled) {
    const Text *encoded = &compiled->encoded;
    const char *name = packaging_store(compiler->packaging, "programs",
                                       (Content){NULL, encoded->data, (int64_t)encoded->length, NULL},
                                       hash_bytes(encoded->data, encoded->length));
    if (compiled->source)
        map_put(compiler->arena, &compiler->packaging->kernel_sources, name, compiled->source);
    return name;
}

static bool uses_slot(const Compiled *compiled, int32_t slot, int use) {
    return slot != NO_SLOT && compiled->uses[slot] & use;
}

static void note_writes(const Compiler *compiler, Method *method, const Compiled *compiled) {
    FOR_EACH (port, method->inputs)
        port->written = uses_slot(compiled, port->slot, USED_TO_WRITE);
    FOR_EACH (weight, method->weights)
        compiler->is_state[weight->storage] |= uses_slot(compiled, weight->slot, USED_TO_WRITE);
}

// A method must not fold what another method writes. Returns whether this program has done so.
static bool thaw_state(const Compiler *compiler, Draft *draft, const Compiled *compiled) {
    bool has_folded = false;
    FOR_EACH (weight, draft->method.signature.weights) {
        weight->is_state = compiler->is_state[weight->storage];
        if (weight->is_state && weight->slot != NO_SLOT)
            aten_thaw(draft->graph, weight->slot);
        has_folded |= weight->is_state && uses_slot(compiled, weight->slot, USED_TO_PREPARE);
    }
    return has_folded;
}

static ManifestProgram describe(const Compiler *compiler, const Method *method, const Compiled *compiled) {
    Arena *arena = compiler->arena;
    const Program *program = &compiled->program;
    const Manifest *manifest = &compiler->packaging->manifest;
    int64_t *sizes = NEW_ARRAY(arena, int64_t, program->sizes.count);
    evaluate_sizes(program, method_examples(arena, method, program->header.symbol_count), sizes);
    Plan plan = plan_memory(program, sizes, NEW_ARRAY(arena, Placement, program->buffers.count));
    int64_t peak = plan.scratch_bytes + plan.prepared_bytes;
    FOR_EACH (buffer, program->buffers)
        if (buffer->storage == STORAGE_HOSTED)
            peak = size_combine(SIZE_ADD, peak, sizes[buffer->bytes]);
    bool *is_counted = NEW_ARRAY(arena, bool, manifest->storages.count);
    FOR_EACH (weight, method->weights) {
        if (!uses_slot(compiled, weight->slot, USED_TO_RUN) || is_counted[weight->storage])
            continue;
        is_counted[weight->storage] = true;
        peak = size_combine(SIZE_ADD, peak, manifest->storages.items[weight->storage].bytes);
    }
    return (ManifestProgram){.entry = store(compiler, compiled),
                             .kernels = program->steps.count - program->header.prepare_steps,
                             .scratch_bytes = plan.scratch_bytes,
                             .prepared_bytes = plan.prepared_bytes,
                             .peak_bytes = peak};
}

static bool prepares_weights(const Method *method, const Compiled *compiled) {
    FOR_EACH (weight, method->weights)
        if (uses_slot(compiled, weight->slot, USED_TO_PREPARE))
            return true;
    return false;
}

// `first` is its program for the first target, from before any state was thawed.
static void compile_method(Compiler *compiler, Draft *draft, const Compiled *first) {
    const Method *method = &draft->method.signature;
    bool is_stale = thaw_state(compiler, draft, first);
    bool *needs_live = NEW_ARRAY(compiler->arena, bool, draft->targets.count);
    for (int i = 0; i < draft->targets.count; i++) {
        const Target *target = draft->targets.items[i];
        Compiled compiled = i || is_stale ? compile(compiler, draft, target) : *first;
        ManifestProgram program = describe(compiler, method, &compiled);
        program.target = target->name;
        program.machine = target->id == TARGET_CUDA ? NULL : target_machine(target);
        PUSH(compiler->arena, draft->method.programs, program);
        needs_live[i] = prepares_weights(method, &compiled);
        compiler->packaging->compiled += i > 0;
    }
    FOR_EACH (weight, method->weights)
        if (weight->slot != NO_SLOT)
            aten_thaw(draft->graph, weight->slot);
    for (int i = 0; i < draft->targets.count; i++, compiler->packaging->compiled++) {
        if (!needs_live[i])
            continue;
        Compiled live = compile(compiler, draft, draft->targets.items[i]);
        draft->method.programs.items[i].live_entry = store(compiler, &live);
    }
}

void packaging_compile(Packaging *packaging) {
    Arena *arena = &packaging->arena;
    Compiler compiler = {packaging, arena, NEW_ARRAY(arena, bool, packaging->manifest.storages.count)};
    FOR_EACH (draft, packaging->drafts)
        packaging->to_compile += 2 * (int64_t)(*draft)->targets.count;
    Compiled *firsts = NEW_ARRAY(arena, Compiled, packaging->drafts.count);
    for (int i = 0; i < packaging->drafts.count; i++, packaging->compiled++) {
        Draft *draft = packaging->drafts.items[i];
        firsts[i] = compile(&compiler, draft, draft->targets.items[0]);
        note_writes(&compiler, &draft->method.signature, &firsts[i]);
    }
    for (int i = 0; i < packaging->drafts.count; i++)
        compile_method(&compiler, packaging->drafts.items[i], &firsts[i]);
    packaging_report(packaging, "compiling", packaging->to_compile, packaging->to_compile);
}
