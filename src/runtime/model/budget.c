// A model with a weight budget. On the CPU its weights stay in the file, and on a GPU in pinned host memory.
#include "runtime/execution.h"
#include "runtime/model/model.h"

static bool streams_from_file(const braze_method *method) {
    return method->gpu == ON_HOST && method->model->package->file.data;
}

void budget_check_file(Arena *arena, const braze_method *method) {
    const Package *package = method->model->package;
    braze_status status;
    if (package->file.data && mapped_file_check(&package->file, &status) != BRAZE_OK)
        arena_rethrow(arena, &status);
    FOR_EACH (weight, method->signature->weights) {
        const ZipEntry *entry = package->storages[weight->storage].entry;
        if (streams_from_file(method) && entry && (entry->is_deflated || entry->offset % ZIP_ALIGNMENT))
            arena_fail(arena, BRAZE_UNSUPPORTED,
                       "%s has been zipped again by another tool, so its weights cannot be streamed from it. "
                       "Load it with no weight budget, or package the model again",
                       package->zip->label);
    }
}

int32_t budget_place(const braze_method *method, int32_t storage) {
    const braze_model *model = method->model;
    bool is_pinned =
        model->options.weight_budget && method->gpu != ON_HOST && !model->package->storages[storage].is_state;
    return is_pinned ? pinned_for(method->gpu) : method->gpu;
}

static bool is_offloaded(const void *flags, int32_t input, const char *address) {
    (void)address;
    return ((const bool *)flags)[input];
}

static Streamer *find_streamer(Arena *arena, const braze_method *method) {
    braze_model *model = method->model;
    Streamer **streamer = &model->streamers[method->gpu != ON_HOST];
    if (!*streamer)
        *streamer = streamer_create(method->gpu == ON_HOST ? carrier_for_cpu(&model->package->file)
                                                           : carrier_for_gpu(method->gpu, false),
                                    model->options.weight_budget, false);
    if (!*streamer)
        arena_fail(arena, BRAZE_OUT_OF_MEMORY, "out of memory while loading weights");
    return *streamer;
}

void budget_bind(const braze_method *method, Binding *binding) {
    const braze_model *model = method->model;
    if (!model->options.weight_budget || (method->gpu == ON_HOST && !streams_from_file(method)))
        return;
    Arena *arena = &binding->arena;
    bool *flags = NEW_ARRAY(arena, bool, binding->code->input_count);
    FOR_EACH (weight, method->signature->weights) {
        if (weight->slot == NO_SLOT || supply_of(method, weight)->is_borrowed)
            continue;
        const Memory *held = binding->held[weight->slot];
        flags[weight->slot] = held ? held->gpu < ON_HOST : method->gpu == ON_HOST;
    }
    binding->feeder = (Feeder){find_streamer(arena, method), is_offloaded, flags, false};
    const braze_program *loaded = binding->code->loaded;
    const int64_t *symbols = method_examples(arena, method->signature, loaded->program.header.symbol_count);
    braze_status status;
    if (feeder_check(&binding->feeder, loaded, symbols, (void *const *)binding->addresses, &status) !=
        BRAZE_OK)
        arena_rethrow(arena, &status);
}
