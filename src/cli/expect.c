// Holds a method's outputs against files.
#include "braze/compare.h"
#include "cli/cli.h"

#include <math.h>
#include <string.h>

// For each output, the tensor that the option's files have for it, or NULL.
static const braze_tensor **read_expected(const Arguments *arguments, const char *option,
                                          const char *const *names, int32_t count) {
    const braze_tensor **tensors = allocate((size_t)count, sizeof(braze_tensor *));
    Strings paths = option_values(arguments, option);
    for (int which = 0; which < paths.count; which++) {
        const char *path = paths.items[which];
        const braze_tensor_file *file = open_tensors(path);
        if (file->count == 0)
            fail("%s holds no tensor", path);
        for (int32_t i = 0; i < file->count; i++) {
            const char *name = file->names[i];
            int32_t at = 0;
            while (at < count && (*name ? strcmp(names[at], name) != 0 : tensors[at] != NULL))
                at++;
            if (at == count && *name)
                fail("%s has '%s', which is not among the outputs; 'braze inspect' lists them", path, name);
            if (at == count || tensors[at])
                fail("%s is one file too many for --%s", path, option);
            tensors[at] = &file->tensors[i];
        }
    }
    return tensors;
}

bool is_expecting(const Arguments *arguments) {
    bool expects = option_given(arguments, "expect");
    if (!expects && (option_given(arguments, "float64") || option_given(arguments, "tolerance")))
        fail_usage(arguments, "--float64 and --tolerance need --expect");
    return expects;
}

bool meets_expectations(const Arguments *arguments, const char *const *names, const braze_tensor *tensors,
                        int32_t count) {
    double tolerance = option_number(arguments, "tolerance", 0, 0, 1);
    // To the library, zero means its default.
    if (option_given(arguments, "tolerance"))
        tolerance = fmax(tolerance, nextafter(0, 1));
    const braze_tensor **expected = read_expected(arguments, "expect", names, count);
    const braze_tensor **exact = read_expected(arguments, "float64", names, count);
    bool all_agree = true;
    for (int32_t i = 0; i < count; i++) {
        braze_status status;
        braze_code code =
            expected[i] ? braze_compare(&tensors[i], expected[i], exact[i], tolerance, &status) : BRAZE_OK;
        if (code != BRAZE_OK && code != BRAZE_ASSERTION_FAILED)
            fail("%s: %s", names[i], status.message);
        printf("%s: %s\n", printable(names[i]), code ? status.message : expected[i] ? "ok" : "not checked");
        all_agree &= code == BRAZE_OK;
    }
    return all_agree;
}
