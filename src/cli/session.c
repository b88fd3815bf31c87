// A package that is loaded as the options say.
#include "braze/offload.h"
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
    Strings libraries = option_values(arguments, "operators");
    for (int i = 0; i < libraries.count; i++)
        check(braze_load_operators(libraries.items[i], &status), &status);
    check(braze_model_open(arguments->operands.items[0], &options, &model, &status), &status);
    return model;
}

// Where files have a name in common, the last one's tensor counts.
static int32_t merge_weights(braze_tensor_file *const *files, int file_count, braze_weight *weights) {
    json_t *taken = json_object();
    int32_t count = 0;
    for (int which = file_count - 1; which >= 0; which--)
        for (int32_t i = 0; i < files[which]->count; i++) {
            const char *name = files[which]->names[i];
            if (!json_object_get(taken, name))
                weights[count++] = (braze_weight){.name = name, .tensor = files[which]->tensors[i]};
            json_object_set_new(taken, name, json_true());
        }
    json_decref(taken);
    return count;
}

// A checkpoint that lacks a weight must not be mixed with the package's own unasked.
static void supply_weights(braze_method *method, const Arguments *arguments) {
    Strings paths = option_values(arguments, "weights");
    braze_tensor_file **files = allocate((size_t)paths.count, sizeof *files);
    braze_status status;
    size_t most = 0;
    for (int i = 0; i < paths.count; i++) {
        progress_show(format_text("reading %s", paths.items[i]), -1);
        check(braze_tensor_file_open(paths.items[i], &files[i], &status), &status);
        if (files[i]->count == 1 && !files[i]->names[0][0])
            fail("%s: weights go by name, so they must be in safetensors", paths.items[i]);
        most += (size_t)files[i]->count;
    }
    refuse_to_overwrite(arguments, option_text(arguments, "output", NULL));
    braze_weight *weights = allocate(most, sizeof *weights);
    int32_t count = merge_weights(files, paths.count, weights);
    uint32_t flags = option_given(arguments, "partial") ? 0 : BRAZE_WEIGHTS_COMPLETE;
    if (braze_method_set_weights(method, weights, count, flags, &status) != BRAZE_OK)
        fail("--weights: %s", status.message);
    for (int i = 0; i < paths.count; i++)
        braze_tensor_file_close(files[i]);
}

Session open_session(const Arguments *arguments) {
    Session session = {.model = open_model(arguments, true)};
    progress_show(format_text("loading %s", arguments->operands.items[0]), -1);
    braze_status status;
    check(braze_model_method(session.model, option_text(arguments, "method", NULL), &session.method, &status),
          &status);
    if (option_given(arguments, "weights"))
        supply_weights(session.method, arguments);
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
