// The memory of a call's results, which the caller frees.
#include "package/tensor.h"
#include "runtime/model/call.h"

#include <stdlib.h>
#include <string.h>

// Memory on the host follows it.
typedef struct Owner {
    // Outputs that are views of one tensor share it.
    atomic_int references;
    void *on_gpu;
    // Whose it is. That is never a lane's stream, which may be gone first.
    braze_gpu gpu;
} Owner;

// For a dense tensor, on the side that the item names.
static braze_code allocate(const Call *call, braze_item *item) {
    int64_t begin, bytes;
    Owner *owner = tensor_extent(&item->tensor, &begin, &bytes)
                       ? malloc(sizeof(Owner) + (item->on_gpu ? 0 : BUFFER_ALIGNMENT + (size_t)bytes))
                       : NULL;
    if (!owner)
        return status_set(call->status, BRAZE_OUT_OF_MEMORY,
                          "out of memory: could not allocate an output of %s",
                          phrase_of_tensor(&item->tensor).text);
    *owner =
        (Owner){.references = 1,
                .gpu = call->options->gpu ? *call->options->gpu : (braze_gpu){.device = call->method->gpu}};
    braze_code code =
        item->on_gpu ? session_allocate(&call->session, bytes, &owner->on_gpu, call->status) : BRAZE_OK;
    if (code != BRAZE_OK) {
        free(owner);
        return code;
    }
    char *after = (char *)(owner + 1);
    item->tensor.data = item->on_gpu ? owner->on_gpu : after + -(uintptr_t)after % BUFFER_ALIGNMENT;
    item->owner = owner;
    return BRAZE_OK;
}

static void free_on_gpu(const Owner *owner) {
    Session session;
    braze_status ignored;
    if (session_begin(&session, &owner->gpu, &ignored) == BRAZE_OK)
        session.gpu.free(session.gpu.context, owner->on_gpu);
    session_end(&session);
}

void braze_items_release(braze_item *items, int32_t count) {
    for (int32_t i = 0; items && i < count; i++) {
        Owner *owner = items[i].owner;
        if (!owner)
            continue;
        items[i].owner = items[i].tensor.data = NULL;
        if (--owner->references)
            continue;
        if (owner->on_gpu)
            free_on_gpu(owner);
        free(owner);
    }
}

// ---- the program's host ----

// Sizes are known only now, so this is where a damaged program shows.
static bool is_sound(Call *call, const braze_tensor *tensor) {
    for (int i = 0; i < tensor->rank; i++)
        call->is_damaged |= tensor->sizes[i] < 0 || tensor->strides[i] < 0;
    return !call->is_damaged;
}

static bool provide(void *context, int32_t slot, braze_tensor *tensor) {
    Call *call = context;
    braze_item *item = &call->hosted[call->hosted_count];
    *item = (braze_item){.on_gpu = call->session.card != NULL, .tensor = *tensor};
    if (!is_sound(call, tensor) || allocate(call, item) != BRAZE_OK)
        return false;
    call->places[slot] = call->hosted_count++;
    tensor->data = item->tensor.data;
    return true;
}

// With no externs every tensor is an output, and all go when the call ends.
static void release(void *context, int32_t slot) {
    (void)context, (void)slot;
}

static void describe_input(const Call *call, int32_t slot, braze_item *item) {
    const Method *signature = call->method->signature;
    *item = (braze_item){.on_gpu = call->session.card != NULL};
    FOR_EACH (port, signature->inputs)
        if (port->slot == slot)
            method_port_tensor(port, call->arguments.values, &item->tensor);
    FOR_EACH (weight, signature->weights)
        if (weight->slot == slot)
            item->tensor = weight->view;
    item->tensor.data = call->addresses[slot];
}

static bool note_output(void *context, int32_t index, int32_t slot, const braze_tensor *view,
                        int64_t offset) {
    Call *call = context;
    braze_item *result = &call->results[index];
    if (slot < call->binding->code->input_count)
        describe_input(call, slot, result);
    else
        *result = call->hosted[call->places[slot]];
    if (view) {
        int64_t begin, end;
        call->is_damaged = !is_sound(call, view) || !tensor_extent(&result->tensor, &begin, &end) ||
                           !tensor_fits(view, offset, end);
        if (call->is_damaged)
            return false;
        char *base = result->tensor.data;
        result->tensor = *view;
        result->tensor.data = base ? base + offset * braze_dtype_bytes(view->dtype) : NULL;
    }
    return true;
}

braze_host call_host(Call *call) {
    return (braze_host){.context = call, .provide = provide, .release = release, .output = note_output};
}

// ---- handing them over ----

static braze_code deliver_tensor(const Call *call, const braze_item *result, braze_item *output) {
    bool on_gpu = result->on_gpu && call->options->outputs_on_gpu;
    if (result->owner && result->on_gpu == on_gpu) {
        *output = *result;
        ((Owner *)result->owner)->references++;
        return BRAZE_OK;
    }
    *output = (braze_item){.on_gpu = on_gpu, .tensor = tensor_like(&result->tensor)};
    braze_code code = allocate(call, output);
    return code == BRAZE_OK ? session_copy(&call->session, (Placed){&output->tensor, on_gpu},
                                           (Placed){&result->tensor, result->on_gpu}, call->status)
                            : code;
}

static braze_code deliver_number(const Call *call, const braze_item *result, braze_item *output) {
    braze_dtype dtype = output->kind == BRAZE_ITEM_BOOL   ? BRAZE_BOOL
                        : output->kind == BRAZE_ITEM_REAL ? BRAZE_FLOAT64
                                                          : BRAZE_INT64;
    if (result->tensor.rank || result->tensor.dtype != dtype)
        return status_set(call->status, BRAZE_INVALID_ARGUMENT,
                          "the package is damaged: an output is not the number that it should be");
    braze_tensor number = {.data = dtype == BRAZE_FLOAT64 ? (void *)&output->real : (void *)&output->integer,
                           .dtype = dtype};
    return session_copy(&call->session, (Placed){&number, false}, (Placed){&result->tensor, result->on_gpu},
                        call->status);
}

braze_code call_deliver(const Call *call, braze_item *outputs) {
    const MethodPorts *ports = &call->method->signature->outputs;
    braze_code code = BRAZE_OK;
    for (int i = 0; code == BRAZE_OK && i < ports->count; i++) {
        const MethodPort *port = &ports->items[i];
        if (port->kind == BRAZE_ITEM_TENSOR)
            code = deliver_tensor(call, &call->results[port->slot], &outputs[i]);
        else
            method_port_item(port, call->arguments.values, &outputs[i]);
        if (port->kind != BRAZE_ITEM_TENSOR && port->slot != NO_SLOT)
            code = deliver_number(call, &call->results[port->slot], &outputs[i]);
    }
    return code;
}
