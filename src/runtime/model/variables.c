// Where a storage's contents are: mapped from the package, or in memory on one device or another.
#include "runtime/model/model.h"

Hash variable_identity(const braze_model *model, int32_t storage) {
    const ManifestStorage *stored = &model->package->manifest.storages.items[storage];
    const Memory *value = model->variables[storage].value;
    return value ? value->key : stored->entry ? stored->hash : (Hash){1, (uint64_t)stored->bytes};
}

braze_code variable_copy(const braze_model *model, int32_t storage, int32_t gpu, Memory **copy,
                         braze_status *status) {
    const Package *package = model->package;
    const Memory *value = model->variables[storage].value;
    const ZipEntry *entry = package->storages[storage].entry;
    int64_t bytes = package->manifest.storages.items[storage].bytes;
    *copy = NULL;
    braze_code code = memory_allocate(gpu, &bytes, 1, copy, status);
    if (code == BRAZE_OK && (value || entry)) {
        braze_tensor to = braze_tensor_contiguous((*copy)->data, BRAZE_UINT8, 1, &bytes), from = to;
        from.data = value ? value->data : (char *)entry->data;
        code = memory_copy(model->options.gpu_index, (Placed){&to, gpu > ON_HOST},
                           (Placed){&from, value && value->gpu > ON_HOST}, status);
        zipfile_drop_pages(package->zip, from.data, bytes);
    }
    if (code != BRAZE_OK) {
        memory_release(*copy);
        *copy = NULL;
    }
    return code;
}

// State is in one place at a time, and follows the method that needs it.
static braze_code hold_state(braze_model *model, int32_t storage, int32_t gpu, Memory **held,
                             braze_status *status) {
    Memory **value = &model->variables[storage].value, *moved;
    if (!*value || (*value)->gpu != gpu) {
        braze_code code = variable_copy(model, storage, gpu, &moved, status);
        if (code != BRAZE_OK)
            return code;
        model->generation += *value != NULL;
        memory_release(*value);
        *value = moved;
    }
    *held = memory_retain(*value);
    return BRAZE_OK;
}

static braze_code hold_copy(const braze_model *model, int32_t storage, int32_t gpu, Memory **held,
                            braze_status *status) {
    Hash key = variable_identity(model, storage);
    *held = memory_find(key, gpu);
    if (*held)
        return BRAZE_OK;
    braze_code code = variable_copy(model, storage, gpu, held, status);
    if (code == BRAZE_OK)
        *held = memory_publish(*held, key);
    return code;
}

braze_code variable_bind(braze_method *method, Binding *binding, const MethodWeight *weight,
                         braze_status *status) {
    braze_model *model = method->model;
    const PackageStorage *storage = &model->package->storages[weight->storage];
    Memory *value = model->variables[weight->storage].value, **held = &binding->held[weight->slot];
    int64_t first = weight->offset * braze_dtype_bytes(weight->view.dtype);
    if (!storage->is_state && !value && storage->entry && method->gpu == ON_HOST) {
        binding->addresses[weight->slot] = (char *)storage->entry->data + first;
        return BRAZE_OK;
    }
    int32_t place = budget_place(method, weight->storage);
    braze_code code = BRAZE_OK;
    if (storage->is_state)
        code = hold_state(model, weight->storage, method->gpu, held, status);
    else if (value && value->gpu == place)
        *held = memory_retain(value);
    else
        code = hold_copy(model, weight->storage, place, held, status);
    if (code == BRAZE_OK)
        binding->addresses[weight->slot] = (*held)->data + first;
    return code;
}

bool weight_has_value(const braze_method *method, const MethodWeight *weight) {
    const braze_model *model = method->model;
    const ManifestStorage *stored = &model->package->manifest.storages.items[weight->storage];
    return stored->entry || stored->is_zeros || model->variables[weight->storage].is_filled ||
           supply_of(method, weight)->is_given;
}
