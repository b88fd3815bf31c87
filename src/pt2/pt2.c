// Reads a program from its inputs to its outputs, more than once if the first way does not serve.
#include "aten/supplied.h"
#include "base/target.h"
#include "pt2/reader.h"

static bool is_for_cpu_alone(const Reader *reader) {
    const Pt2Options *options = reader->options;
    for (int i = 0; options->targets && i < options->target_count; i++)
        if (target_names_gpu(options->targets[i]))
            return false;
    return options->target_count > 0 || !reader->method->exported_on_gpu;
}

// Returns, for each of the graph's inputs, whether it is written.
static const bool *read_program(Reader *reader) {
    Method *method = reader->method;
    json_t *signature = field_object(reader, reader->module, "signature");
    json_t *specs = field_array(reader, signature, "input_specs");
    Scope scope = {reader, field_object(reader, reader->module, "graph"), .condition = -1};
    reader->pool = NEW(reader->arena, ExprPool);
    reader->pool->arena = reader->arena;
    aten_infer_sharing(reader->graph);
    for (const char *const *schema = reader->options->operators; schema && *schema; schema++)
        supplied_declare(reader->graph, *schema, reader->arena);

    LeafNames inputs = {0}, outputs = {0};
    tree_read_specs(reader, &inputs, &outputs);
    size_declare_symbols(reader, scope.graph, specs);
    signature_read_inputs(&scope, specs, &inputs);
    size_add_conditions(reader);
    weights_read(&scope, specs);
    reader->is_for_cpu_alone = is_for_cpu_alone(reader);
    reader->has_flow = reader->is_for_cpu_alone != reader->is_second_attempt;
    Value results = scope_run(&scope);
    reader->source = NULL;
    signature_read_outputs(&scope, field_array(reader, signature, "output_specs"), &results, &outputs);
    if (method->inputs.count != inputs.count || method->outputs.count != outputs.count)
        reader_damaged(reader, "it has fewer inputs or outputs than its tree spec has leaves");
    method->seed_slot = braze_graph_seed(reader->graph) < 0 ? NO_SLOT : reader->input_storages.count;
    return reader_finish(reader);
}

// For each storage, whether it is written and the graph reads it through different views. NULL if none is.
static const bool *find_merged(const Reader *reader, const bool *written) {
    int count = reader->method->storages.count;
    int *views = NEW_ARRAY(reader->arena, int, count);
    bool *merged = NEW_ARRAY(reader->arena, bool, count), any = false;
    FOR_EACH (storage, reader->input_storages)
        if (*storage >= 0)
            views[*storage]++;
    for (int i = 0; i < reader->input_storages.count; i++) {
        int storage = reader->input_storages.items[i];
        if (storage >= 0 && written[i] && views[storage] > 1)
            any = merged[storage] = true;
    }
    return any ? merged : NULL;
}

typedef struct Attempt {
    Reader start;
    Reader reader;
} Attempt;

static const bool *read_afresh(Attempt *attempt) {
    Reader *start = &attempt->start;
    aten_reset(start->graph);
    *start->method = (Method){.name = start->method->name};
    attempt->reader = *start;
    return read_program(&attempt->reader);
}

static void attempt_reading(void *context) {
    Attempt *attempt = context;
    // Only lowering can tell what is written, so a rare program is read twice.
    attempt->start.merged = find_merged(&attempt->reader, read_afresh(attempt));
    if (attempt->start.merged)
        read_afresh(attempt);
}

void pt2_read(ZipFile *zip, const char *program, const Pt2Options *options, Method *method,
              braze_graph *graph) {
    Attempt attempt = {.start = {.arena = zip->arena,
                                 .zip = zip,
                                 .name = program,
                                 .method = method,
                                 .graph = graph,
                                 .options = options}};
    archive_read_program(&attempt.start);
    braze_status status, second;
    if (arena_try(zip->arena, &status, attempt_reading, &attempt) == BRAZE_OK)
        return;
    // The CPU tries jumps first, but a branch can write to a tensor from outside it only if both branches are
    // computed. A GPU tries them last, since each makes the host wait.
    bool had_flow = attempt.reader.has_flow;
    if (status.code != BRAZE_UNSUPPORTED || (had_flow && !attempt.reader.has_cond))
        arena_rethrow(zip->arena, &status);
    attempt.start.is_second_attempt = true;
    if (arena_try(zip->arena, &second, attempt_reading, &attempt) != BRAZE_OK)
        arena_rethrow(zip->arena, had_flow ? &status : &second);
}
