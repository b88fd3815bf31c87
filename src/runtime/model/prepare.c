// Packs and folds weights. Each prepared buffer is known by a hash of how it is made and of what, so methods,
// clones and other models share it, and new weights redo only the steps that they reach.
#include "runtime/execution.h"
#include "runtime/model/model.h"

typedef struct Preparer {
    braze_method *method;
    Binding *binding;
    Arena *arena;
    const Program *program;
    int64_t *symbols, *sizes;
    // By buffer: the weight that it is, what names its contents, and whether the wanted steps need it.
    const MethodWeight **weights;
    Hash *keys;
    bool *is_needed;
    // By step.
    bool *is_wanted;
} Preparer;

static int32_t buffer_of(const Preparer *preparer, const ProgramStep *step, int position) {
    return preparer->program->words.items[step->writes.first + position];
}

static bool is_prepared(const Preparer *preparer, int32_t buffer) {
    return preparer->program->buffers.items[buffer].storage == STORAGE_PREPARED;
}

static void name_buffers(Preparer *preparer) {
    const Program *program = preparer->program;
    Hash *keys = preparer->keys;
    FOR_EACH (weight, preparer->method->signature->weights) {
        if (weight->slot == NO_SLOT)
            continue;
        int64_t first = weight->offset * braze_dtype_bytes(weight->view.dtype);
        preparer->weights[weight->slot] = weight;
        keys[weight->slot] =
            hash_chain(variable_identity(preparer->method->model, weight->storage), &first, sizeof first);
    }
    for (int i = 0; i < program->header.prepare_steps; i++) {
        const ProgramStep *step = &program->steps.items[i];
        Hash key = {(uint64_t)step->kind, program->recipes.items[i]};
        for (int j = 0; j < step->parameters.count; j++)
            key = hash_chain(key, &preparer->sizes[program->words.items[step->parameters.first + j]],
                             sizeof(int64_t));
        for (int j = 0; j < step_buffers(step).count; j++)
            key = hash_chain(key, &keys[buffer_of(preparer, step, j)], sizeof(Hash));
        for (int j = 0; j < step->writes.count; j++) {
            int32_t buffer = buffer_of(preparer, step, j);
            const int64_t place[] = {j, preparer->sizes[program->buffers.items[buffer].bytes]};
            keys[buffer] = hash_chain(key, place, sizeof place);
        }
    }
}

// A step is wanted if it writes a buffer that is needed. Returns whether any more are.
static bool spread_need(Preparer *preparer, bool wants_all) {
    bool spread = false;
    for (int i = preparer->program->header.prepare_steps - 1; i >= 0; i--) {
        const ProgramStep *step = &preparer->program->steps.items[i];
        bool is_wanted = wants_all;
        for (int j = 0; j < step->writes.count; j++)
            is_wanted |= preparer->is_needed[buffer_of(preparer, step, j)];
        if (!is_wanted || preparer->is_wanted[i])
            continue;
        spread = preparer->is_wanted[i] = true;
        for (int j = 0; j < step_buffers(step).count; j++) {
            int32_t buffer = buffer_of(preparer, step, j);
            preparer->is_needed[buffer] |= j < step->writes.count || !is_prepared(preparer, buffer);
        }
    }
    return spread;
}

// Returns whether any step has to run.
static bool find_prepared(Preparer *preparer) {
    Binding *binding = preparer->binding;
    int32_t gpu = preparer->method->gpu;
    bool any_missing = false;
    for (int32_t i = 0; i < preparer->program->buffers.count; i++) {
        if (!is_prepared(preparer, i))
            continue;
        binding->held[i] = memory_find(preparer->keys[i], gpu);
        binding->addresses[i] = binding->held[i] ? binding->held[i]->data : NULL;
        preparer->is_needed[i] = !binding->held[i];
        any_missing |= preparer->is_needed[i];
    }
    while (any_missing && spread_need(preparer, gpu != ON_HOST))
        continue;
    return any_missing;
}

static braze_code find_memory(Preparer *preparer, braze_status *status) {
    Binding *binding = preparer->binding;
    const Program *program = preparer->program;
    int64_t *bytes = NEW_ARRAY(preparer->arena, int64_t, program->buffers.count);
    Memory **pieces = NEW_ARRAY(preparer->arena, Memory *, program->buffers.count);
    int count = 0;
    for (int32_t i = 0; i < program->buffers.count; i++)
        if (preparer->is_needed[i] && is_prepared(preparer, i))
            bytes[count++] = preparer->sizes[program->buffers.items[i].bytes];
    braze_code code = memory_allocate(preparer->method->gpu, bytes, count, pieces, status);
    if (code == BRAZE_OK)
        memory_populate(pieces, count, model_threads(preparer->method->model, 0));
    for (int32_t i = 0; i < program->buffers.count; i++) {
        if (preparer->is_needed[i] && is_prepared(preparer, i)) {
            memory_release(binding->held[i]);
            binding->held[i] = *pieces++;
            binding->addresses[i] = binding->held[i] ? binding->held[i]->data : NULL;
        } else if (code == BRAZE_OK && preparer->is_needed[i] && preparer->weights[i] &&
                   !binding->addresses[i]) {
            code = variable_bind(preparer->method, binding, preparer->weights[i], status);
        }
    }
    return code;
}

// So the raw weights and the packed ones are never resident together.
static void drop_raw_pages(void *context, int index) {
    const Preparer *preparer = context;
    const ProgramStep *step = &preparer->program->steps.items[index];
    for (int i = step->writes.count; i < step_buffers(step).count; i++) {
        int32_t buffer = buffer_of(preparer, step, i);
        if (preparer->weights[buffer])
            zipfile_drop_pages(preparer->method->model->package->zip, preparer->binding->addresses[buffer],
                               preparer->sizes[preparer->program->buffers.items[buffer].bytes]);
    }
}

static braze_code run_steps(Preparer *preparer, braze_status *status) {
    const braze_method *method = preparer->method;
    Binding *binding = preparer->binding;
    braze_workspace *workspace = braze_workspace_create();
    if (!workspace)
        return status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while loading weights");
    Session session = {0};
    const braze_gpu gpu = {.device = method->gpu,
                           .deterministic = method->model->package->manifest.deterministic};
    braze_code code = method->gpu == ON_HOST ? BRAZE_OK : session_begin(&session, &gpu, status);
    const braze_run run = {.inputs = (void *const *)binding->addresses,
                           .symbols = preparer->symbols,
                           .threads = model_threads(method->model, 0),
                           .gpu = session.card ? &session.gpu : NULL};
    const PrepareGuide guide = {binding->addresses, session.card ? NULL : preparer->is_wanted, drop_raw_pages,
                                preparer};
    if (code == BRAZE_OK)
        code = program_prepare_guided(binding->code->loaded, workspace, &run, &guide, status);
    session_end(&session);
    braze_workspace_destroy(workspace);
    return code;
}

static void keep_results(const Preparer *preparer) {
    Binding *binding = preparer->binding;
    for (int32_t i = 0; i < preparer->program->buffers.count; i++) {
        if (preparer->is_needed[i] && is_prepared(preparer, i)) {
            binding->held[i] = memory_publish(binding->held[i], preparer->keys[i]);
            binding->addresses[i] = binding->held[i]->data;
        } else if (preparer->weights[i] && !(binding->code->uses[i] & USED_TO_RUN)) {
            memory_release(binding->held[i]);
            binding->held[i] = NULL;
            binding->addresses[i] = NULL;
        }
    }
}

void binding_prepare(braze_method *method, Binding *binding) {
    Arena *arena = &binding->arena;
    const Program *program = binding->code->program;
    Preparer preparer = {method,
                         binding,
                         arena,
                         program,
                         method_examples(arena, method->signature, program->header.symbol_count),
                         NEW_ARRAY(arena, int64_t, program->sizes.count),
                         NEW_ARRAY(arena, const MethodWeight *, program->buffers.count),
                         NEW_ARRAY(arena, Hash, program->buffers.count),
                         NEW_ARRAY(arena, bool, program->buffers.count),
                         NEW_ARRAY(arena, bool, program->header.prepare_steps)};
    evaluate_sizes(program, preparer.symbols, preparer.sizes);
    name_buffers(&preparer);
    if (!find_prepared(&preparer))
        return;
    braze_status status;
    if (find_memory(&preparer, &status) != BRAZE_OK || run_steps(&preparer, &status) != BRAZE_OK)
        arena_rethrow(arena, &status);
    keep_results(&preparer);
}
