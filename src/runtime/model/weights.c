// Replacing weights: all are checked, then all are copied, and only then is any put in place.
#include "package/tensor.h"
#include "runtime/model/model.h"

#include <string.h>

typedef struct Change {
    const MethodWeight *weight;
    Placed value;
} Change;

typedef struct Update {
    Arena arena;
    braze_method *method;
    const braze_weight *given;
    int32_t count;
    uint32_t flags;
    LIST(Change) changes;
    // By storage: what will take its place.
    Memory **fresh;
} Update;

#define REFUSE(update, ...) arena_fail(&(update)->arena, BRAZE_INVALID_ARGUMENT, __VA_ARGS__)

static bool has_sizes_of(const braze_tensor *tensor, const braze_tensor *wanted) {
    return tensor->dtype == wanted->dtype && tensor->rank == wanted->rank &&
           memcmp(tensor->sizes, wanted->sizes, (size_t)wanted->rank * sizeof(int64_t)) == 0;
}

static Change check_weight(Update *update, const braze_weight *given) {
    const braze_method *method = update->method;
    const char *name = given->name ? given->name : "";
    const MethodWeight *weight = map_find(&method->weights_by_name, name, strlen(name));
    if (!weight)
        REFUSE(update, "the method \"%s\" has no weight \"%s\"", method->signature->name, name);
    const char *fault = tensor_fault(&given->tensor);
    if (fault)
        REFUSE(update, "the weight \"%s\" %s", name, fault);
    if (!has_sizes_of(&given->tensor, &weight->view))
        REFUSE(update, "the weight \"%s\" is %s, but the method wants %s", name,
               phrase_of_tensor(&given->tensor).text, phrase_of_tensor(&weight->view).text);
    if (tensor_repeats(&weight->view) && !tensor_strides_agree(&weight->view, &given->tensor))
        REFUSE(update, "the weight \"%s\" was exported expanded, so it must come with the same strides",
               name);
    const PackageStorage *storage = &method->model->package->storages[weight->storage];
    if (update->flags & BRAZE_WEIGHTS_BORROW && storage->is_state &&
        (storage->view_count > 1 || tensor_repeats(&given->tensor)))
        REFUSE(update, "the weight \"%s\" cannot be borrowed: calls write to it, and it shares its memory",
               name);
    return (Change){weight, {&given->tensor, given->on_gpu}};
}

static void check_complete(Update *update) {
    const braze_method *method = update->method;
    Map given = {0};
    FOR_EACH (change, update->changes)
        map_put(&update->arena, &given, supply_of(method, change->weight), change);
    Phrase names = {0};
    int missing = 0;
    FOR_EACH (weight, method->signature->weights)
        if ((weight->kind == WEIGHT_PARAMETER || !weight_has_value(method, weight)) &&
            !map_get(&given, supply_of(method, weight)))
            phrase_print(&names, "%s\"%s\"", missing++ ? ", " : "", weight->name);
    if (missing)
        REFUSE(update, "%d of the method's weights %s missing: %s", missing, missing == 1 ? "is" : "are",
               names.text);
}

static bool fills_storage(const Package *package, const MethodWeight *weight) {
    return tensor_is_dense(&weight->view) &&
           tensor_bytes(&weight->view) == package->manifest.storages.items[weight->storage].bytes;
}

static braze_code copy_weight(const Update *update, const Change *change, braze_status *status) {
    const braze_method *method = update->method;
    const braze_model *model = method->model;
    const MethodWeight *weight = change->weight;
    Memory **fresh = &update->fresh[weight->storage];
    int32_t place = budget_place(method, weight->storage);
    braze_code code = BRAZE_OK;
    if (!*fresh && fills_storage(model->package, weight))
        code = memory_allocate(place, &(int64_t){tensor_bytes(&weight->view)}, 1, fresh, status);
    else if (!*fresh)
        code = variable_copy(model, weight->storage, place, fresh, status);
    if (code != BRAZE_OK)
        return code;
    braze_tensor to = weight->view;
    to.data = (*fresh)->data + weight->offset * braze_dtype_bytes(to.dtype);
    return memory_copy(model->options.gpu_index, (Placed){&to, place > ON_HOST}, change->value, status);
}

static void put_in_place(const Update *update, const Change *change) {
    braze_model *model = update->method->model;
    int32_t storage = change->weight->storage;
    Variable *variable = &model->variables[storage];
    bool borrows = update->flags & BRAZE_WEIGHTS_BORROW;
    *supply_of(update->method, change->weight) =
        (Supply){true, borrows, change->value.on_gpu, *change->value.tensor};
    variable->is_filled |= !borrows && fills_storage(model->package, change->weight);
    if (borrows ? model->package->storages[storage].view_count == 1 : update->fresh[storage] != NULL) {
        memory_release(variable->value);
        variable->value = update->fresh[storage];
        update->fresh[storage] = NULL;
    }
    model->generation++;
}

static void apply(Update *update) {
    int storages = update->method->model->package->manifest.storages.count;
    update->fresh = NEW_ARRAY(&update->arena, Memory *, storages);
    braze_status status;
    FOR_EACH (change, update->changes) {
        if (update->flags & BRAZE_WEIGHTS_BORROW || copy_weight(update, change, &status) == BRAZE_OK)
            continue;
        for (int i = 0; i < storages; i++)
            memory_release(update->fresh[i]);
        arena_rethrow(&update->arena, &status);
    }
    FOR_EACH (change, update->changes)
        put_in_place(update, change);
}

static void release(void *memory) {
    memory_release(memory);
}

// Packing and folding the new weights can still fail, and the old ones then return.
static void apply_and_bind(Update *update) {
    Arena *arena = &update->arena;
    braze_model *model = update->method->model;
    const Manifest *manifest = &model->package->manifest;
    size_t supply_bytes = (size_t)model->package->view_count * sizeof(Supply);
    const Supply *supplies = arena_copy(arena, model->supplies, supply_bytes);
    const Variable *variables =
        arena_copy(arena, model->variables, (size_t)manifest->storages.count * sizeof(Variable));
    for (int i = 0; i < manifest->storages.count; i++)
        if (variables[i].value)
            arena_defer(arena, release, memory_retain(variables[i].value));
    apply(update);

    braze_status status;
    braze_code code = BRAZE_OK;
    for (int i = 0; code == BRAZE_OK && i < manifest->methods.count; i++)
        if (model->methods[i].is_loaded)
            code = method_bind(&model->methods[i], false, &status);
    if (code == BRAZE_OK)
        return;
    memcpy(model->supplies, supplies, supply_bytes);
    for (int i = 0; i < manifest->storages.count; i++) {
        memory_release(model->variables[i].value);
        model->variables[i] = (Variable){memory_retain(variables[i].value), variables[i].is_filled};
    }
    model->generation++;
    arena_rethrow(arena, &status);
}

static void set_weights(void *context) {
    Update *update = context;
    if (update->count < 0 || (update->count && !update->given) ||
        update->flags & ~(uint32_t)(BRAZE_WEIGHTS_COMPLETE | BRAZE_WEIGHTS_BORROW))
        REFUSE(update, "the list of weights is missing, or a flag is unknown");
    for (int i = 0; i < update->count; i++)
        PUSH(&update->arena, update->changes, check_weight(update, &update->given[i]));
    if (update->flags & BRAZE_WEIGHTS_COMPLETE)
        check_complete(update);
    budget_check_file(&update->arena, update->method);
    apply_and_bind(update);
}

static void keep_borrowed(void *context) {
    Update *update = context;
    FOR_EACH (weight, update->method->signature->weights) {
        const Supply *supply = supply_of(update->method, weight);
        if (supply->is_borrowed)
            PUSH(&update->arena, update->changes, (Change){weight, {&supply->borrowed, supply->on_gpu}});
    }
    apply(update);
}

static braze_code perform(Update *update, void (*work)(void *), braze_status *status) {
    braze_code code = arena_try(&update->arena, status, work, update);
    arena_free(&update->arena);
    return code;
}

braze_code method_keep_borrowed(braze_method *method, braze_status *status) {
    return perform(&(Update){.method = method}, keep_borrowed, status);
}

braze_code braze_method_set_weights(braze_method *method, const braze_weight *weights, int32_t count,
                                    uint32_t flags, braze_status *status) {
    braze_model *model = method->model;
    pthread_rwlock_wrlock(&model->lock);
    braze_code code = perform(&(Update){.method = method, .given = weights, .count = count, .flags = flags},
                              set_weights, status);
    pthread_rwlock_unlock(&model->lock);
    return code;
}
