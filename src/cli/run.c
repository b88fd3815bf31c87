#include "cli/cli.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { SHOWN_ELEMENTS = 8 };

typedef struct Results {
    const char **names;
    braze_tensor *tensors;
    int32_t count;
} Results;

static const char *output_name(const Session *session, int32_t index) {
    return braze_method_port(session->method, BRAZE_OUTPUTS, index)->name;
}

// Which outputs --select leaves.
static bool *select_outputs(const Session *session, const Arguments *arguments) {
    Strings wanted = option_values(arguments, "select");
    bool *selected = allocate((size_t)session->output_count, sizeof *selected);
    memset(selected, wanted.count == 0, (size_t)session->output_count);
    for (int which = 0; which < wanted.count; which++) {
        int32_t i = 0;
        while (i < session->output_count && strcmp(output_name(session, i), wanted.items[which]) != 0)
            i++;
        if (i == session->output_count)
            fail("there is no output named \"%s\"; 'braze inspect' lists them", wanted.items[which]);
        selected[i] = true;
    }
    return selected;
}

// A number becomes a tensor of no dimensions. Returns false for None and for strings.
static bool as_tensor(braze_item *item, braze_tensor *tensor) {
    if (item->kind == BRAZE_ITEM_TENSOR)
        *tensor = item->tensor;
    else if (item->kind == BRAZE_ITEM_REAL)
        *tensor = (braze_tensor){.data = &item->real, .dtype = BRAZE_FLOAT64};
    else
        *tensor = (braze_tensor){.data = &item->integer,
                                 .dtype = item->kind == BRAZE_ITEM_BOOL ? BRAZE_BOOL : BRAZE_INT64};
    return item->kind != BRAZE_ITEM_NONE && item->kind != BRAZE_ITEM_STRING;
}

static Results gather_results(const Session *session, const bool *selected) {
    size_t most = (size_t)session->output_count;
    Results results = {allocate(most, sizeof *results.names), allocate(most, sizeof *results.tensors), 0};
    for (int32_t i = 0; i < session->output_count; i++)
        if (selected[i] && as_tensor(&session->outputs[i], &results.tensors[results.count]))
            results.names[results.count++] = output_name(session, i);
    return results;
}

static void print_results(const Results *results) {
    for (int32_t i = 0; i < results->count; i++) {
        const braze_tensor *tensor = &results->tensors[i];
        printf("%s: %s ", printable(results->names[i]), format_tensor(tensor));
        int64_t count = count_elements(tensor);
        for (int64_t at = 0; at < count && at < SHOWN_ELEMENTS; at++)
            printf(is_floating(tensor->dtype) ? " %.6Lg" : " %.0Lf", read_element(tensor, at));
        puts(count > SHOWN_ELEMENTS ? " ..." : "");
    }
}

static void write_results(const Results *results, const char *path) {
    progress_show(format_text("writing %s", path), -1);
    const char *suffix = strrchr(path, '.');
    braze_status status;
    if (!suffix || strcasecmp(suffix, ".npy") != 0)
        check(braze_safetensors_write(path, results->names, results->tensors, results->count, &status),
              &status);
    else if (results->count == 1)
        check(braze_npy_write(path, results->tensors, &status), &status);
    else
        fail("%s can hold one tensor, and there are %d. Write safetensors, or --select one", path,
             results->count);
    progress_clear();
}

static int run(const Arguments *arguments) {
    const char *path = option_text(arguments, "output", NULL);
    refuse_to_overwrite(arguments, path);
    bool expects = is_expecting(arguments);
    Session session = open_session(arguments);
    const bool *selected = select_outputs(&session, arguments);
    read_inputs(&session, arguments, false);
    progress_show("running", -1);
    call_session(&session);
    progress_clear();

    Results results = gather_results(&session, selected);
    if (path)
        write_results(&results, path);
    else if (!expects)
        print_results(&results);
    bool agrees = !expects || meets_expectations(arguments, results.names, results.tensors, results.count);
    close_session(&session);
    return agrees ? EXIT_SUCCESS : EXIT_FAILURE;
}

const Command run_command = {
    "run",
    "Call a package on tensors from files",
    "PACKAGE [INPUT ...] [-o OUTPUT]",
    "Calls a method of a package once. Each INPUT is one of:\n\n"
    "  FILE.npy            the next input, in the order that 'braze inspect' shows\n"
    "  FILE.safetensors    several inputs, by name\n"
    "  NAME=FILE           the input of that name\n"
    "  NAME=VALUE          a number, true, false, none or a string\n\n"
    "Arguments that were fixed at export may be left out. With no OUTPUT, the first elements of each\n"
    "output are printed.",
    (const Option[]){
        {"output", "FILE", "Write the outputs by name as safetensors, or the only one to FILE.npy", 'o'},
        {"select", "NAME", "Keep only this output; may be repeated", 's'},
        {"expect", "FILE",
         "Fail unless the outputs agree with these: safetensors by name, or a .npy\nfile for each in turn",
         0},
        {"float64", "FILE",
         "The same results computed in float64, which allow as much error as the\nexpected ones have", 0},
        {"tolerance", "T",
         "Absolute and relative (default: 1e-4; without --float64, 2e-3 for float16\nand 2e-2 for bfloat16)",
         0},
        SESSION_OPTIONS,
        {0},
    },
    run,
};
