// Shows a package's manifest, which is all that is read of it.
#include "cli/cli.h"

#include <stdlib.h>
#include <string.h>

// A string as it is, and any other value as JSON.
static const char *show(const json_t *value) {
    if (json_is_string(value))
        return printable(json_string_value(value));
    if (!value || json_is_null(value))
        return "?";
    size_t length = json_dumpb(value, NULL, 0, JSON_ENCODE_ANY);
    char *text = allocate(length + 1, 1);
    json_dumpb(value, text, length, JSON_ENCODE_ANY);
    return text;
}

static const char *field(const json_t *object, const char *key) {
    return show(json_object_get(object, key));
}

static int64_t number(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static void print_type(const json_t *tensor, const char *sizes_key) {
    printf("%s: %s[", field(tensor, "name"), field(tensor, "dtype"));
    size_t axis;
    const json_t *size;
    json_array_foreach (json_object_get(tensor, sizes_key), axis, size)
        printf("%s%s", axis ? ", " : "", show(size));
    putchar(']');
}

static void print_ports(const char *label, const json_t *ports) {
    size_t index;
    const json_t *port;
    json_array_foreach (ports, index, port) {
        const char *kind = field(port, "kind");
        printf("  %-10s", label);
        if (strcmp(kind, "tensor") == 0)
            print_type(port, "shape");
        else
            printf("%s: %s", field(port, "name"), kind);
        if (json_object_get(port, "value") && strcmp(kind, "none") != 0)
            printf(", fixed at %s", field(port, "value"));
        puts(json_is_true(json_object_get(port, "written")) ? ", written to" : "");
    }
}

static void print_conditions(const json_t *method) {
    size_t index;
    const json_t *item;
    json_array_foreach (json_object_get(method, "symbols"), index, item)
        if (json_is_integer(json_object_get(item, "maximum")))
            printf("  where     %s <= %s <= %s\n", field(item, "minimum"), field(item, "name"),
                   field(item, "maximum"));
        else
            printf("  where     %s >= %s\n", field(item, "name"), field(item, "minimum"));
    json_array_foreach (json_object_get(method, "guards"), index, item)
        printf("  where     %s\n", field(item, "text"));
}

static bool is_left_out(const json_t *storage) {
    return !json_object_get(storage, "entry") && !json_object_get(storage, "zeros");
}

static void print_weights(const json_t *method, const json_t *storages, bool each) {
    const json_t *weights = json_object_get(method, "weights"), *weight;
    bool *counted = allocate(json_array_size(storages) + 1, sizeof *counted);
    uint64_t bytes = 0;
    size_t index, left_out = 0, state = 0;
    json_array_foreach (weights, index, weight) {
        size_t position = (size_t)number(weight, "storage");
        const json_t *storage = json_array_get(storages, position);
        if (storage && !counted[position])
            bytes += (uint64_t)number(storage, "bytes");
        if (storage)
            counted[position] = true;
        bool is_state = json_is_true(json_object_get(weight, "state"));
        left_out += is_left_out(storage);
        state += is_state;
        if (each) {
            printf("  %-10s", field(weight, "kind"));
            print_type(weight, "sizes");
            printf("%s%s\n", is_state ? ", state" : "", is_left_out(storage) ? ", left out" : "");
        }
    }
    printf("  weights   %zu, of %s", json_array_size(weights), format_bytes((int64_t)bytes));
    if (state)
        printf("; %zu keep state between calls", state);
    if (left_out)
        printf("; %zu are left out", left_out);
    putchar('\n');
}

static void print_metadata(const char *indent, json_t *owner) {
    const char *key;
    const json_t *value;
    json_object_foreach (json_object_get(owner, "metadata"), key, value)
        printf("%smetadata  %s = %s\n", indent, printable(key), show(value));
}

static void print_method(json_t *method, const json_t *storages, bool each_weight) {
    printf("\nmethod %s\n", field(method, "name"));
    print_metadata("  ", method);
    print_ports("input", json_object_get(method, "inputs"));
    print_ports("output", json_object_get(method, "outputs"));
    print_conditions(method);
    print_weights(method, storages, each_weight);
    size_t index;
    const json_t *program;
    json_array_foreach (json_object_get(method, "programs"), index, program)
        printf("  target    %s: %s kernels, peak memory %s at the sizes of the export\n",
               field(program, "target"), field(program, "kernels"),
               format_bytes(number(program, "peak_bytes")));
}

static int inspect(const Arguments *arguments) {
    if (arguments->operands.count > 1)
        fail_usage(arguments, "name one package");
    braze_model *model = open_model(arguments, false);
    if (option_given(arguments, "verify")) {
        braze_status status;
        progress_show("checking", -1);
        check(braze_model_verify(model, &status), &status);
        progress_clear();
    }
    json_error_t error;
    json_t *manifest = json_loads(braze_model_manifest(model), 0, &error), *method;
    if (!manifest)
        fail("could not read the manifest: %s", error.text);
    braze_model_destroy(model);
    if (option_given(arguments, "json")) {
        print_json(manifest);
        return EXIT_SUCCESS;
    }
    printf("format    %s, written by %s\n", field(manifest, "version"), field(manifest, "producer"));
    print_metadata("", manifest);
    size_t index;
    json_array_foreach (json_object_get(manifest, "methods"), index, method)
        print_method(method, json_object_get(manifest, "storages"), option_given(arguments, "list-weights"));
    json_decref(manifest);
    return EXIT_SUCCESS;
}

const Command inspect_command = {
    "inspect",
    "Show what a package holds",
    "PACKAGE",
    "Shows a package's metadata and, for each method, its signature, weights, targets and peak memory.\n"
    "None of its code is run, and its targets need not fit this machine.",
    (const Option[]){
        {"json", NULL, "Print the whole manifest as JSON", 0},
        {"list-weights", NULL, "Name each weight", 'l'},
        {"verify", NULL, "First check every byte against its checksum", 0},
        {0},
    },
    inspect,
};
