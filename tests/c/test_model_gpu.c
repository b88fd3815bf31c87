// Packages on a GPU with no PyTorch in the process. Skipped where there is none.
#include "package/tensor.h"
#include "package_harness.h"
#include "runtime/model/memory.h"

static const char *own_target(void) {
    int capability;
    if (gpu_capability(0, &capability, &status) != BRAZE_OK)
        skip();
    return arena_format(&arena, "sm_%d", capability);
}

static braze_model *open_for(Prologue prologue, const char *target) {
    const char *targets[] = {"portable", target};
    braze_model *model =
        open_model(make_package(prologue, &(braze_package_options){targets, .target_count = 2}));
    assert_string_equal(braze_method_target(method_of(model, NULL)), target);
    return model;
}

static void release(void *memory) {
    memory_release(memory);
}

// A copy whose strides are `spread` times as long.
static braze_tensor upload(braze_tensor tensor, int64_t spread) {
    Memory *memory = NULL;
    SUCCEEDS(memory_allocate(0, &(int64_t){tensor_bytes(&tensor) * spread}, 1, &memory, &status));
    arena_defer(&arena, release, memory);
    braze_tensor copy = tensor;
    copy.data = memory->data;
    for (int i = 0; i < copy.rank; i++)
        copy.strides[i] *= spread;
    SUCCEEDS(memory_copy(0, (Placed){&copy, true}, (Placed){&tensor, false}, &status));
    return copy;
}

static braze_tensor download(const braze_tensor *tensor) {
    braze_tensor copy = tensor_like(tensor);
    copy.data = arena_allocate(&arena, (size_t)tensor_bytes(tensor), 1);
    SUCCEEDS(memory_copy(0, (Placed){&copy, false}, (Placed){tensor, true}, &status));
    return copy;
}

static void host_tensors_run_as_machine_code_and_as_ptx(void **state) {
    (void)state;
    const char *targets[] = {own_target(), "compute_75"};
    for (int i = 0; i < COUNT_OF(targets); i++) {
        braze_model *model = open_for(ONLY_READS, targets[i]);
        // Often enough for a CUDA graph to take over.
        const int64_t counts[] = {2, 8, 1, 0, 2, 2, 2, 2, 2};
        for (int j = 0; j < COUNT_OF(counts); j++) {
            Exchange exchange;
            set_inputs(&exchange, counts[j]);
            exchange.inputs[1].tensor.strides[0] = 1 + (j == 2);
            SUCCEEDS(call_with(method_of(model, NULL), &exchange, &status));
            assert_false(exchange.outputs[0].on_gpu);
            assert_true(is_right(&exchange, as_stored));
        }
        braze_model_destroy(model);
    }
}

static void strided_gpu_tensors_are_read_and_written_on_the_callers_stream(void **state) {
    (void)state;
    braze_model *model = open_for(ADDS_TO_Z, own_target());
    Session session;
    braze_gpu gpu = {0};
    SUCCEEDS(session_begin(&session, &gpu, &status));
    assert_int_equal(driver.create_stream(&gpu.stream, DRIVER_STREAM_NON_BLOCKING), 0);
    session_end(&session);
    for (int64_t round = 0; round < 4; round++) {
        Exchange exchange;
        set_inputs(&exchange, ROWS);
        for (int i = 0; i < 2; i++)
            exchange.inputs[i] =
                (braze_item){.on_gpu = true, .tensor = upload(exchange.inputs[i].tensor, 1 + round % 2)};
        const braze_call_options options = {.outputs_on_gpu = true, .gpu = round < 2 ? &gpu : NULL};
        SUCCEEDS(braze_method_call(method_of(model, NULL), exchange.inputs, INPUTS, exchange.outputs, OUTPUTS,
                                   &options, &status));
        assert_true(exchange.outputs[0].on_gpu);
        braze_tensor z = download(&exchange.inputs[1].tensor);
        assert_memory_equal(z.data, ((float[]){2, 3, 4, 5}), 4 * sizeof(float));
        exchange.outputs[0].tensor = download(&exchange.outputs[0].tensor);
        assert_true(is_right(&exchange, as_stored));
    }
    braze_model_destroy(model);
    driver.destroy_stream(gpu.stream);
}

static void weights_are_copied_or_borrowed_from_either_side(void **state) {
    (void)state;
    braze_model *model = open_for(ONLY_READS, own_target()), *clone;
    braze_method *method = method_of(model, NULL);
    for (int round = 0; round < 8; round++) {
        float values[12], later[12];
        for (int i = 0; i < 12; i++)
            later[i] = 2 * (values[i] = (float)(round + i));
        bool borrows = round & 1, on_gpu = round & 2;
        braze_tensor first = matrix(values, 3, 4), second = matrix(later, 3, 4);
        braze_weight weight = {"weight", upload(first, 1 + round / 4), true};
        if (!on_gpu)
            weight = (braze_weight){"weight", download(&weight.tensor), false};
        SUCCEEDS(braze_method_set_weights(method, &weight, 1, borrows ? BRAZE_WEIGHTS_BORROW : 0, &status));
        SUCCEEDS(braze_model_clone(model, &clone, &status));
        SUCCEEDS(memory_copy(0, (Placed){&weight.tensor, on_gpu}, (Placed){&second, false}, &status));
        assert_true(answers_with(method, (Weights){borrows ? later : values, stored_bias, stored_bias, 0}));
        assert_true(answers_with(method_of(clone, NULL), (Weights){values, stored_bias, stored_bias, 0}));
        braze_model_destroy(clone);
    }
    braze_model_destroy(model);
}

static void state_follows_methods_between_devices(void **state) {
    (void)state;
    const braze_source sources[] = {{.path = export_program(ONLY_READS), .method = "read"},
                                    {.path = export_program(ADDS_TO_TOTAL),
                                     .method = "count",
                                     .targets = (const char *[]){own_target()},
                                     .target_count = 1}};
    SUCCEEDS(braze_package(sources, 2, NULL, in_root("two.brz"), &status));
    braze_model *model = open_model(in_root("two.brz")), *clone;
    Weights weights = as_stored;
    while (++weights.total < 3)
        assert_true(answers_with(method_of(model, "count"), weights) &&
                    answers_with(method_of(model, "read"), weights));
    assert_true(answers_with(method_of(model, "count"), weights));
    SUCCEEDS(braze_model_clone(model, &clone, &status));
    weights.total++;
    assert_true(answers_with(method_of(model, "count"), weights) &&
                answers_with(method_of(clone, "count"), weights));
    braze_model_destroy(model);
    braze_model_destroy(clone);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(host_tensors_run_as_machine_code_and_as_ptx),
        cmocka_unit_test(strided_gpu_tensors_are_read_and_written_on_the_callers_stream),
        cmocka_unit_test(weights_are_copied_or_borrowed_from_either_side),
        cmocka_unit_test(state_follows_methods_between_devices),
    };
    return cmocka_run_group_tests(tests, create_root_and_cache, remove_root);
}
