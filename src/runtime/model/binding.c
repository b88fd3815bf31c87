// Joins a method's program to the weights that the model has now.
#include "package/tensor.h"
#include "runtime/execution.h"
#include "runtime/model/model.h"

#include <stdlib.h>

bool lies_as_wanted(Placed given, const braze_tensor *wanted, int32_t gpu) {
    uintptr_t misalignment =
        (uintptr_t)given.tensor->data & (uintptr_t)(braze_dtype_bytes(wanted->dtype) - 1);
    return given.on_gpu == (gpu != ON_HOST) && !misalignment && tensor_strides_agree(wanted, given.tensor);
}

static int uses_of(const PackageProgram *code, const MethodWeight *weight) {
    return weight->slot == NO_SLOT ? 0 : code->uses[weight->slot];
}

// Returns how many weights the method reads that have no value.
static int list_missing(const braze_method *method, Phrase *names) {
    int count = 0;
    FOR_EACH (weight, method->signature->weights)
        if (uses_of(method->frozen, weight) && !weight_has_value(method, weight))
            phrase_print(names, "%s\"%s\"", count++ ? ", " : "", weight->name);
    return count;
}

// What is packed or folded once would not follow the edits of a weight's owner.
static braze_code choose_program(const braze_method *method, const PackageProgram **code,
                                 braze_status *status) {
    *code = method->frozen;
    // Packed weights would all have to be resident.
    if (method->model->options.weight_budget && method->target->live_entry)
        return package_load(method->model->package, method->signature, method->target->live_entry, code,
                            status);
    FOR_EACH (weight, method->signature->weights) {
        if (!supply_of(method, weight)->is_borrowed || !(uses_of(method->frozen, weight) & USED_TO_PREPARE))
            continue;
        const char *entry = method->target->live_entry;
        return entry ? package_load(method->model->package, method->signature, entry, code, status)
                     : status_set(status, BRAZE_UNSUPPORTED,
                                  "the package has no program that can borrow \"%s\"", weight->name);
    }
    return BRAZE_OK;
}

typedef struct Binder {
    braze_method *method;
    Binding *binding;
} Binder;

static void bind_weights(void *context) {
    braze_method *method = ((Binder *)context)->method;
    Binding *binding = ((Binder *)context)->binding;
    Arena *arena = &binding->arena;
    int buffers = binding->code->program->buffers.count;
    binding->addresses = NEW_ARRAY(arena, char *, buffers);
    binding->held = NEW_ARRAY(arena, Memory *, buffers);
    binding->prepared = NEW(arena, braze_prepared);
    binding->prepared->addresses = binding->addresses;
    FOR_EACH (weight, method->signature->weights) {
        const Supply *supply = supply_of(method, weight);
        braze_status status;
        if (!(uses_of(binding->code, weight) & USED_TO_RUN))
            continue;
        if (!supply->is_borrowed) {
            if (variable_bind(method, binding, weight, &status) != BRAZE_OK)
                arena_rethrow(arena, &status);
        } else if (lies_as_wanted((Placed){&supply->borrowed, supply->on_gpu}, &weight->view, method->gpu)) {
            binding->addresses[weight->slot] = supply->borrowed.data;
        } else {
            PUSH(arena, binding->copied, weight);
        }
    }
    budget_bind(method, binding);
    binding_prepare(method, binding);
}

static braze_code create(braze_method *method, Binding **binding, braze_status *status) {
    *binding = calloc(1, sizeof(Binding));
    if (!*binding)
        return status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while loading weights");
    braze_code code = choose_program(method, &(*binding)->code, status);
    if (code == BRAZE_OK)
        code = arena_try(&(*binding)->arena, status, bind_weights, &(Binder){method, *binding});
    (*binding)->generation = method->model->generation;
    return code;
}

braze_code method_bind(braze_method *method, bool required, braze_status *status) {
    if (method->binding && method->binding->generation == method->model->generation)
        return BRAZE_OK;
    Phrase names = {0};
    int missing = list_missing(method, &names);
    if (missing)
        return required
                   ? status_set(status, BRAZE_INVALID_ARGUMENT,
                                "the package leaves out its weights, and %d of them must still be loaded: %s",
                                missing, names.text)
                   : BRAZE_OK;
    // The old binding goes last, so that the new one finds whatever has not changed.
    Binding *binding;
    braze_code code = create(method, &binding, status);
    binding_destroy(method->binding);
    method->binding = code == BRAZE_OK ? binding : NULL;
    if (code != BRAZE_OK)
        binding_destroy(binding);
    return code;
}

void binding_destroy(Binding *binding) {
    if (!binding)
        return;
    if (binding->feeder.streamer)
        streamer_forget(binding->feeder.streamer);
    for (int i = 0; binding->held && i < binding->code->program->buffers.count; i++)
        memory_release(binding->held[i]);
    arena_free(&binding->arena);
    free(binding);
}
