// The pipeline, from a captured graph to a loaded program.
#include "compiler/compile.h"

#include "aten/aten.h"
#include "base/cache.h"
#include "compiler/assemble.h"
#include "compiler/cache_key.h"
#include "compiler/fallback.h"
#include "compiler/metrics.h"
#include "compiler/nvrtc.h"
#include "compiler/toolchain.h"
#include "ir/check.h"
#include "ir/print.h"
#include "passes/passes.h"
#include "runtime/loaded.h"
#include "training/pauses.h"

typedef struct Compilation {
    Arena arena;
    braze_graph *captured;
    braze_options options;
    const Target *target;
    Target gpu;
    Recorder recorder;
    braze_program *program;
    const braze_metrics *metrics;
    Text encoded;
    // Where to describe the generated code, which the cache does not hold, or NULL.
    KernelSource *source;
    braze_form form;
    const char *text;
} Compilation;

static bool is_for_gpu(const Compilation *compilation) {
    return compilation->target->id == TARGET_CUDA;
}

static Graph *lower_and_optimize(Compilation *compilation) {
    Graph *graph = aten_lower(compilation->captured, &compilation->arena);
    graph_check(graph);
    if (compilation->options.forbid_fallback)
        fallback_forbid(graph);
    record_phase(&compilation->recorder, "lower");

    graph = delay_waits(graph);
    graph = simplify_attention_masks(graph);
    graph = choose_gradient_routines(graph, compilation->target);
    graph = is_for_gpu(compilation) ? fold_taps(graph) : graph;
    graph = convolutions_to_matmuls(graph);
    graph = fold_dequantization(graph);
    if (is_for_gpu(compilation)) {
        graph = split_attention(graph);
        graph = split_scans(graph);
        // That choice goes by what follows a product, which saving in float8 changes.
        if (!aten_keeps_sum_order(compilation->captured))
            graph = choose_generated_products(graph, compilation->target);
        graph = choose_gpu_routines(graph, compilation->target);
        graph = recompute_norms(graph);
        graph = choose_int8_matmuls(graph, compilation->target);
        graph = fuse_library_epilogues(graph);
        graph = compilation->options.single_copy ? graph : merge_matmuls(graph);
        graph = pad_matmuls(graph);
    } else {
        graph = fold_query_heads(graph);
        graph = pack_weights(graph, compilation->target, compilation->options.single_copy);
    }
    graph = split_column_statistics(graph, compilation->target);
    graph = split_reductions(graph, compilation->target);
    graph = inline_maps(graph);
    graph_check(graph);
    record_phase(&compilation->recorder, "optimize");
    return graph;
}

static const Schedule *make_schedule(const Compilation *compilation, Graph *graph) {
    Schedule *schedule = schedule_create(graph);
    schedule_bundle(schedule, is_for_gpu(compilation));
    return schedule;
}

static Code make_code(const Compilation *compilation, const Schedule *schedule) {
    return generate_code(schedule, compilation->target, compilation->options.deterministic,
                         !aten_keeps_sum_order(compilation->captured));
}

static const Text *compile_sources(Compilation *compilation, const Code *code) {
    if (is_for_gpu(compilation))
        return nvrtc_compile(&compilation->arena, compilation->target, code->sources.items,
                             code->sources.count);
    return toolchain_compile(&compilation->arena, compilation->target, code->sources.items,
                             code->sources.count,
                             (Interruption){compilation->options.is_cancelled, compilation->options.context});
}

static void build(Compilation *compilation, Text *encoded) {
    const Schedule *schedule = make_schedule(compilation, lower_and_optimize(compilation));
    record_phase(&compilation->recorder, "schedule");

    Code code = make_code(compilation, schedule);
    record_phase(&compilation->recorder, "generate");

    const Text *objects = compile_sources(compilation, &code);
    record_phase(&compilation->recorder, "c_compiler");

    Program program = assemble_program(schedule, &code, objects, compilation->target);
    add_pauses(&program, compilation->captured, schedule->graph);
    program_encode(&program, encoded);
    if (compilation->source)
        *compilation->source =
            (KernelSource){compilation->target, code.prelude.data, code.functions.data, code.function_count};
}

static CacheKey cache_key(Compilation *compilation) {
    CacheKey key = {.text = text_create(&compilation->arena)};
    Text *text = &key.text;
    text_print(text, "braze %s %s\n", braze_version(), braze_build_id);
    key.ends[KEY_BUILD] = text->length;
    text_print(text, "%s\n", compilation->target->name);
    key.ends[KEY_TARGET] = text->length;
    text_print(text, "forbid_fallback %d\ndeterministic %d\n", compilation->options.forbid_fallback,
               compilation->options.deterministic);
    text_print(text, "single_copy %d\n", compilation->options.single_copy);
    key.ends[KEY_OPTIONS] = text->length;
    (is_for_gpu(compilation) ? nvrtc_fingerprint : toolchain_fingerprint)(compilation->target, text);
    key.ends[KEY_TOOLCHAIN] = text->length;
    aten_fingerprint(compilation->captured, text);
    return key;
}

// Ends the last phase.
static void keep_metrics(Compilation *compilation, const Program *program, const char *miss_reason) {
    record_phase(&compilation->recorder, "load");
    braze_status status;
    if (metrics_create(compilation->captured, &compilation->recorder, program, miss_reason,
                       &compilation->metrics, &status) != BRAZE_OK)
        arena_rethrow(&compilation->arena, &status);
}

static void compile(void *context) {
    Compilation *compilation = context;
    CacheKey key = cache_key(compilation);
    Text encoded = text_create(&compilation->arena);
    bool cache_hit = cache_read(&key.text, &encoded);
    record_phase(&compilation->recorder, "cache");
    if (!cache_hit) {
        encoded = text_create(&compilation->arena);
        build(compilation, &encoded);
    }

    braze_status status;
    if (program_load(encoded.data, encoded.length, &compilation->program, &status) != BRAZE_OK)
        arena_rethrow(&compilation->arena, &status);
    const char *miss_reason = cache_hit ? NULL : explain_cache_miss(&key);
    if (!cache_hit)
        cache_write(&key.text, &encoded);
    keep_metrics(compilation, &compilation->program->program, miss_reason);
}

// Nothing is loaded, so the target need not run here.
static void compile_to_store(void *context) {
    Compilation *compilation = context;
    CacheKey key = cache_key(compilation);
    // Equal input must give equal bytes, whatever the cache has seen.
    int count;
    const braze_symbol *symbols = aten_symbols(compilation->captured, &count);
    for (int i = 0; i < count; i++)
        text_append(&key.text, &symbols[i].example, sizeof symbols[i].example);
    Text *encoded = &compilation->encoded;
    bool cache_hit = !compilation->source && cache_read(&key.text, encoded);
    record_phase(&compilation->recorder, "cache");
    const char *miss_reason = NULL;
    if (!cache_hit) {
        *encoded = text_create(&compilation->arena);
        build(compilation, encoded);
        miss_reason = compilation->source ? "the cache holds no sources" : explain_cache_miss(&key);
        cache_write(&key.text, encoded);
    }
    Program program = program_decode(&compilation->arena, encoded->data, encoded->length);
    keep_metrics(compilation, &program, miss_reason);
}

static void free_compilation(void *compilation) {
    arena_free(&((Compilation *)compilation)->arena);
}

Text compile_for_package(Arena *arena, braze_graph *graph, const Target *target, const braze_options *options,
                         KernelSource *source, const braze_metrics **metrics) {
    Compilation *compilation = NEW(arena, Compilation);
    *compilation = (Compilation){.captured = graph, .options = *options, .target = target, .source = source};
    compilation->recorder = recorder_start(&compilation->options);
    arena_defer(arena, free_compilation, compilation);
    braze_status status;
    if (aten_status(graph, &status) != BRAZE_OK ||
        arena_try(&compilation->arena, &status, compile_to_store, compilation) != BRAZE_OK)
        arena_rethrow(arena, &status);
    Text encoded = text_create(arena);
    text_append(&encoded, compilation->encoded.data, compilation->encoded.length);
    if (source) {
        source->prelude = arena_format(arena, "%s", source->prelude);
        source->functions = arena_format(arena, "%s", source->functions);
    }
    *metrics = compilation->metrics;
    free_compilation(compilation);
    return encoded;
}

static void keep_text(void *context) {
    Compilation *compilation = context;
    compilation->text = arena_format(aten_arena(compilation->captured), "%s", compilation->text);
}

static void describe(void *context) {
    Compilation *compilation = context;
    Text text = text_create(&compilation->arena);
    Graph *graph = lower_and_optimize(compilation);
    if (compilation->form == BRAZE_FORM_IR) {
        graph_print(&text, graph);
    } else if (compilation->form == BRAZE_FORM_SCHEDULE) {
        schedule_print(&text, make_schedule(compilation, graph));
    } else {
        Code code = make_code(compilation, make_schedule(compilation, graph));
        const Text *objects =
            compilation->form == BRAZE_FORM_OBJECTS ? compile_sources(compilation, &code) : NULL;
        for (int i = 0; objects && i < code.sources.count; i++)
            text_print(&text, "object %d: %zu bytes\n", i, objects[i].length);
        if (!objects)
            text_print(&text, "%s%s", code.prelude.data, code.functions.data);
    }
    compilation->text = text.data;
    braze_status status;
    if (arena_try(aten_arena(compilation->captured), &status, keep_text, compilation) != BRAZE_OK)
        arena_rethrow(&compilation->arena, &status);
}

static braze_code perform(Compilation *compilation, const braze_options *options, void (*work)(void *),
                          braze_status *status) {
    compilation->options = options ? *options : (braze_options){0};
    compilation->recorder = recorder_start(&compilation->options);
    braze_code code = aten_status(compilation->captured, status);
    const char *name = compilation->options.target;
    compilation->target = &compilation->gpu;
    if (code == BRAZE_OK)
        code = target_names_gpu(name) ? target_parse_gpu(name, &compilation->gpu, status)
                                      : target_choose(name, &compilation->target, status);
    if (code == BRAZE_OK)
        code = arena_try(&compilation->arena, status, work, compilation);
    arena_free(&compilation->arena);
    return code;
}

braze_code braze_compile(braze_graph *graph, const braze_options *options, braze_program **program,
                         const braze_metrics **metrics, braze_status *status) {
    Compilation compilation = {.captured = graph};
    braze_code code = perform(&compilation, options, compile, status);
    if (code != BRAZE_OK) {
        braze_program_destroy(compilation.program);
        return code;
    }
    *program = compilation.program;
    if (metrics)
        *metrics = compilation.metrics;
    return BRAZE_OK;
}

braze_code braze_graph_describe(braze_graph *graph, const braze_options *options, braze_form form,
                                const char **text, braze_status *status) {
    Compilation compilation = {.captured = graph, .form = form};
    braze_code code = perform(&compilation, options, describe, status);
    if (code == BRAZE_OK)
        *text = compilation.text;
    return code;
}
