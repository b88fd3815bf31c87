// A package that is loaded as the options say.
#include "braze/offload.h"
#include "braze/tensors.h"
#include "cli/cli.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_THREADS = 4096, MOST_GPU_DIGITS = 4 };

static void choose_device(const Arguments *arguments, braze_model_options *options) {
    static const char numbered[] = "cuda:";
    const char *device = option_text(arguments, "device", NULL);
    if (!device)
        return;
    options->device = strcmp(device, "cpu") == 0 ? BRAZE_DEVICE_CPU : BRAZE_DEVICE_GPU;
    if (options->device == BRAZE_DEVICE_CPU || strcmp(device, "cuda") == 0)
        return;
    const char *number = strncmp(device, numbered, strlen(numbered)) == 0 ? device + strlen(numbered) : "";
    size_t digits = strspn(number, "0123456789");
    if (digits == 0 || digits > MOST_GPU_DIGITS || number[digits])
        fail_usage(arguments, "--device takes cpu, cuda or cuda:N, not '%s'", device);
    options->gpu_index = (int32_t)strtol(number, NULL, 10);
}

static int64_t read_budget(const Arguments *arguments) {
    const char *text = option_text(arguments, "weight-budget", NULL);
    int64_t bytes;
    braze_status status;
    if (!text)
        return 0;
    if (braze_parse_bytes(text, &bytes, &status) != BRAZE_OK)
        fail_usage(arguments, "--weight-budget: %s", status.message);
    // Zero would mean no budget.
    return bytes ? bytes : 1;
}

braze_model *open_model(const Arguments *arguments, bool to_run) {
    if (arguments->operands.count == 0)
        fail_usage(arguments, "name a package");
    braze_model_options options = {.threads =
                                       (int32_t)option_integer(arguments, "threads", 0, 1, MOST_THREADS),
                                   .accept_library = to_run,
                                   .weight_budget = read_budget(arguments)};
    choose_device(arguments, &options);
    braze_model *model;
    braze_status status;
    check(braze_model_open(arguments->operands.items[0], &options, &model, &status), &status);
    return model;
}

static void supply_weights(braze_method *method, const char *path) {
    progress_show(format_text("reading %s", path), -1);
    braze_tensor_file *file;
    braze_status status;
    check(braze_tensor_file_open(path, &file, &status), &status);
    if (file->count == 1 && !file->names[0][0])
        fail("%s: weights go by name, so they must be in safetensors", path);
    braze_weight *weights = allocate((size_t)file->count, sizeof *weights);
    for (int32_t i = 0; i < file->count; i++)
        weights[i] = (braze_weight){.name = file->names[i], .tensor = file->tensors[i]};
    if (braze_method_set_weights(method, weights, file->count, 0, &status) != BRAZE_OK)
        fail("%s: %s", path, status.message);
    braze_tensor_file_close(file);
}

Session open_session(const Arguments *arguments) {
    Session session = {.model = open_model(arguments, true)};
    progress_show(format_text("loading %s", arguments->operands.items[0]), -1);
    braze_status status;
    check(braze_model_method(session.model, option_text(arguments, "method", NULL), &session.method, &status),
          &status);
    Strings weights = option_values(arguments, "weights");
    for (int i = 0; i < weights.count; i++)
        supply_weights(session.method, weights.items[i]);
    session.input_count = braze_method_count(session.method, BRAZE_INPUTS);
    session.output_count = braze_method_count(session.method, BRAZE_OUTPUTS);
    session.inputs = allocate((size_t)session.input_count, sizeof(braze_item));
    session.outputs = allocate((size_t)session.output_count, sizeof(braze_item));
    return session;
}

void call_session(Session *session) {
    braze_status status;
    braze_items_release(session->outputs, session->output_count);
    check(braze_method_call(session->method, session->inputs, session->input_count, session->outputs,
                            session->output_count, NULL, &status),
          &status);
}

void close_session(Session *session) {
    braze_items_release(session->outputs, session->output_count);
    braze_model_destroy(session->model);
}
