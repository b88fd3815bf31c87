// Calls a package on tensors from .npy files, and saves its first output.
//
//     cc run_package.c $(pkg-config --cflags --libs braze) -o run_package
//     ./run_package model.brz output.npy input_ids.npy attention_mask.npy
#include <braze/model.h>
#include <braze/tensors.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_ITEMS = 32 };

static braze_status status;

static void check(braze_code code) {
    if (code != BRAZE_OK) {
        fprintf(stderr, "%s\n", status.message);
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv) {
    int input_count = argc - 3;
    if (input_count < 0 || input_count > MOST_ITEMS) {
        fprintf(stderr, "usage: %s PACKAGE OUTPUT.npy INPUT.npy ...\n", argv[0]);
        return EXIT_FAILURE;
    }

    // Once. Any number of threads may then share the model and its methods.
    braze_model *model;
    braze_method *method;
    check(braze_model_open(argv[1], NULL, &model, &status));
    check(braze_model_method(model, NULL, &method, &status));

    // For memory of your own, braze_tensor_contiguous(data, dtype, rank, sizes) makes the tensor.
    braze_tensor_file *files[MOST_ITEMS];
    braze_item inputs[MOST_ITEMS];
    for (int i = 0; i < input_count; i++) {
        check(braze_tensor_file_open(argv[3 + i], &files[i], &status));
        inputs[i] = (braze_item){.kind = BRAZE_ITEM_TENSOR};
        if (files[i]->count)
            inputs[i].tensor = files[i]->tensors[0];
    }

    int32_t output_count = braze_method_count(method, BRAZE_OUTPUTS);
    braze_item *outputs = calloc((size_t)output_count, sizeof *outputs);
    if (!outputs || !output_count)
        return EXIT_FAILURE;
    check(braze_method_call(method, inputs, input_count, outputs, output_count, NULL, &status));
    check(braze_npy_write(argv[2], &outputs[0].tensor, &status));
    printf("ran on %s\n", braze_method_target(method));

    braze_items_release(outputs, output_count);
    free(outputs);
    for (int i = 0; i < input_count; i++)
        braze_tensor_file_close(files[i]);
    braze_model_destroy(model);
    return EXIT_SUCCESS;
}
