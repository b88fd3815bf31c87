// Hands the program its inputs, copying those whose strides, alignment or device it cannot use.
#include "package/tensor.h"
#include "runtime/model/call.h"

#include <string.h>
#include <sys/random.h>

// The next entry of `staged` describes what the program wants.
static void offer(Call *call, Placed given, int32_t slot) {
    Staged *staged = &call->staged[call->staged_count];
    int uses = slot == NO_SLOT ? 0 : call->binding->code->uses[slot];
    if (slot != NO_SLOT)
        call->addresses[slot] = given.tensor->data;
    if (!uses || lies_as_wanted(given, &staged->copy, call->method->gpu))
        return;
    staged->given = given;
    staged->slot = slot;
    staged->is_written = uses & USED_TO_WRITE;
    staged->copy.data = NULL;
    call->staged_count++;
}

static braze_code offer_inputs(Call *call) {
    const Method *signature = call->method->signature;
    for (int i = 0; i < signature->inputs.count; i++) {
        const MethodPort *port = &signature->inputs.items[i];
        const braze_item *item = call->arguments.inputs[i];
        if (port->kind != BRAZE_ITEM_TENSOR)
            continue;
        braze_tensor *wanted = &call->staged[call->staged_count].copy;
        method_port_tensor(port, call->arguments.values, wanted);
        if (tensor_repeats(wanted) && !tensor_strides_agree(wanted, &item->tensor))
            return status_set(call->status, BRAZE_INVALID_ARGUMENT,
                              "the input \"%s\" was exported expanded, so it must come with the same strides",
                              port->name);
        offer(call, (Placed){&item->tensor, item->on_gpu}, port->slot);
    }
    FOR_EACH (weight, call->binding->copied) {
        const Supply *supply = supply_of(call->method, *weight);
        call->staged[call->staged_count].copy = (*weight)->view;
        offer(call, (Placed){&supply->borrowed, supply->on_gpu}, (*weight)->slot);
    }
    if (signature->seed_slot == NO_SLOT)
        return BRAZE_OK;
    if (getentropy(&call->seed, sizeof call->seed) != 0)
        return status_set(call->status, BRAZE_IO_FAILED, "the system has no random numbers to give");
    call->staged[call->staged_count].copy = call->seed_tensor =
        (braze_tensor){&call->seed, BRAZE_INT64, 0, {0}, {0}};
    offer(call, (Placed){&call->seed_tensor, false}, signature->seed_slot);
    return BRAZE_OK;
}

// In whole cache lines, and too much to allocate if it overflows.
static int64_t staging_bytes(const Staged *staged) {
    int64_t begin, end;
    bool fits = tensor_extent(&staged->copy, &begin, &end) && begin == 0;
    return fits ? (end + BUFFER_ALIGNMENT - 1) & -BUFFER_ALIGNMENT : INT64_MAX;
}

static braze_code find_room(Call *call) {
    braze_code code = BRAZE_OK;
    if (call->session.card) {
        for (Staged *staged = call->staged; code == BRAZE_OK && staged < call->staged + call->staged_count;
             staged++)
            code = session_allocate(&call->session, staging_bytes(staged), &staged->copy.data, call->status);
        return code;
    }
    int64_t bytes = 0;
    for (int i = 0; i < call->staged_count; i++)
        bytes = size_combine(SIZE_ADD, bytes, staging_bytes(&call->staged[i]));
    char *next = block_reserve(&call->lane->staging, bytes);
    if (!next)
        return status_set(call->status, BRAZE_OUT_OF_MEMORY, "out of memory while copying the inputs");
    for (int i = 0; i < call->staged_count; next += staging_bytes(&call->staged[i++]))
        call->staged[i].copy.data = next;
    return BRAZE_OK;
}

static Placed copy_of(const Call *call, const Staged *staged) {
    return (Placed){&staged->copy, call->session.card != NULL};
}

braze_code call_stage_inputs(Call *call) {
    memcpy(call->addresses, call->binding->addresses,
           (size_t)call->binding->code->input_count * sizeof(void *));
    braze_code code = offer_inputs(call);
    if (code == BRAZE_OK && call->staged_count)
        code = find_room(call);
    for (Staged *staged = call->staged; code == BRAZE_OK && staged < call->staged + call->staged_count;
         staged++) {
        call->addresses[staged->slot] = staged->copy.data;
        call->waits |= !staged->given.on_gpu && staged->given.tensor != &call->seed_tensor;
        code = session_copy(&call->session, copy_of(call, staged), staged->given, call->status);
    }
    return code;
}

braze_code call_write_back(const Call *call) {
    braze_code code = BRAZE_OK;
    for (const Staged *staged = call->staged; code == BRAZE_OK && staged < call->staged + call->staged_count;
         staged++)
        if (staged->is_written)
            code = session_copy(&call->session, staged->given, copy_of(call, staged), call->status);
    return code;
}

void call_free_staged(const Call *call) {
    for (int i = 0; call->session.card && i < call->staged_count; i++)
        if (call->staged[i].copy.data)
            call->session.gpu.free(call->session.gpu.context, call->staged[i].copy.data);
}
