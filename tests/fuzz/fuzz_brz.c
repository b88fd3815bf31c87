// Opens a package, and loads and calls its methods on the idle device.
#include "fuzz.h"

#include "runtime/model/model.h"

enum { MOST_INPUT_BYTES = 1 << 20 };

typedef struct Trial {
    Arena arena;
    braze_method *method;
} Trial;

// Zeros in the example's sizes.
static braze_tensor make_tensor(Arena *arena, braze_tensor tensor) {
    int64_t bytes = lay_out_densely(&tensor, false);
    if (bytes < 0 || bytes > MOST_INPUT_BYTES)
        arena_fail(arena, BRAZE_UNSUPPORTED, "the example is too large");
    tensor.data = arena_allocate(arena, (size_t)bytes, 1);
    return tensor;
}

static void call(Trial *trial) {
    int32_t input_count = braze_method_count(trial->method, BRAZE_INPUTS);
    int32_t output_count = braze_method_count(trial->method, BRAZE_OUTPUTS);
    braze_item *inputs = NEW_ARRAY(&trial->arena, braze_item, input_count);
    braze_item *outputs = NEW_ARRAY(&trial->arena, braze_item, output_count);
    for (int32_t i = 0; i < input_count; i++) {
        inputs[i] = braze_method_port(trial->method, BRAZE_INPUTS, i)->example;
        if (inputs[i].kind == BRAZE_ITEM_TENSOR)
            inputs[i].tensor = make_tensor(&trial->arena, inputs[i].tensor);
    }
    braze_status status;
    if (braze_method_call(trial->method, inputs, input_count, outputs, output_count, NULL, &status) !=
        BRAZE_OK)
        return;
    for (int32_t i = 0; i < output_count; i++)
        if (outputs[i].kind == BRAZE_ITEM_TENSOR)
            fuzz_touch(&outputs[i].tensor);
    braze_items_release(outputs, output_count);
}

static void replace_weights(Trial *trial, uint32_t flags) {
    int32_t count = braze_method_count(trial->method, BRAZE_WEIGHTS);
    braze_weight *weights = NEW_ARRAY(&trial->arena, braze_weight, count);
    for (int32_t i = 0; i < count; i++) {
        const braze_port *port = braze_method_port(trial->method, BRAZE_WEIGHTS, i);
        weights[i] = (braze_weight){port->name, make_tensor(&trial->arena, port->example.tensor), false};
    }
    braze_status status;
    braze_method_set_weights(trial->method, weights, count, flags, &status);
}

static void exercise(void *trial) {
    call(trial);
    replace_weights(trial, 0);
    replace_weights(trial, BRAZE_WEIGHTS_BORROW);
    call(trial);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const braze_model_options options = {.device = BRAZE_DEVICE_CPU, .threads = 1, .borrow_bytes = true};
    braze_model *model, *clone;
    braze_status status;
    if (braze_model_open_memory(data, size, &options, &model, &status) != BRAZE_OK)
        return 0;
    Trial trial = {0};
    FOR_EACH (method, model->package->manifest.methods)
        if (braze_model_method(model, method->signature.name, &trial.method, &status) == BRAZE_OK)
            arena_try(&trial.arena, &status, exercise, &trial);
    braze_model_verify(model, &status);
    if (braze_model_clone(model, &clone, &status) == BRAZE_OK)
        braze_model_destroy(clone);
    braze_model_destroy(model);
    arena_free(&trial.arena);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    return fuzz_mutate(data, size, most, seed, mutate_archive);
}
