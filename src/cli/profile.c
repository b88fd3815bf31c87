// Where the time of a method's calls goes.
#include "braze/profile.h"
#include "cli/cli.h"

#include <stdlib.h>
#include <string.h>

// Steps that differ only in their layer.
typedef struct Row {
    const char *label;
    int steps;
    double seconds, flops, bytes, ceiling_gflops, ceiling_gbps, busy_seconds;
} Row;

json_t *profile_session(Session *session, int64_t calls, double seconds) {
    braze_status status;
    progress_show("profiling", -1);
    check(braze_profile_start(&status), &status);
    double start = seconds_now();
    for (int64_t done = 0; done < calls && (done == 0 || seconds_now() - start < seconds); done++)
        call_session(session);
    char *text;
    check(braze_profile_stop(&text, &status), &status);
    progress_clear();
    json_error_t error;
    json_t *profile = json_loads(text, 0, &error);
    free(text);
    if (!profile)
        fail("could not read the profile: %s", error.text);
    return profile;
}

static double member(const json_t *step, const char *key) {
    return json_number_value(json_object_get(step, key));
}

// Such as "matmul [128, 768] [768, 3072]: addmm, gelu".
static const char *label_step(const json_t *step) {
    static const char prefix[] = "aten.";
    const char *label = format_text("%s %s", json_string_value(json_object_get(step, "kind")),
                                    json_string_value(json_object_get(step, "shape")));
    size_t index;
    const json_t *item;
    json_array_foreach (json_object_get(step, "operators"), index, item) {
        const char *name = json_string_value(item);
        name += strncmp(name, prefix, strlen(prefix)) == 0 ? strlen(prefix) : 0;
        const char *overload = strrchr(name, '.');
        int length = (int)(overload ? (size_t)(overload - name) : strlen(name));
        label = format_text("%s%c %.*s", label, index ? ',' : ':', length, name);
    }
    return label;
}

static int longest_first(const void *left, const void *right) {
    double a = ((const Row *)left)->seconds, b = ((const Row *)right)->seconds;
    return (a < b) - (a > b);
}

static void print_program(const json_t *program) {
    const json_t *steps = json_object_get(program, "steps"), *step;
    Row *rows = allocate(json_array_size(steps), sizeof *rows);
    json_t *row_of = json_object();
    size_t index, count = 0;
    double total = 0;
    json_array_foreach (steps, index, step) {
        if (json_is_true(json_object_get(step, "prepare")))
            continue;
        const char *label = label_step(step);
        if (!json_object_get(row_of, label) &&
            json_object_set_new(row_of, label, json_integer((json_int_t)count++)) != 0)
            fail("out of memory");
        Row *row = &rows[json_integer_value(json_object_get(row_of, label))];
        double seconds = member(step, "seconds");
        *row = (Row){.label = label,
                     .steps = row->steps + 1,
                     .seconds = row->seconds + seconds,
                     .flops = row->flops + member(step, "flops"),
                     .bytes = row->bytes + member(step, "bytes"),
                     .ceiling_gflops = member(step, "ceiling_gflops"),
                     .ceiling_gbps = member(step, "ceiling_gbps"),
                     .busy_seconds = row->busy_seconds + seconds * member(step, "efficiency")};
        total += seconds;
    }
    json_decref(row_of);
    qsort(rows, count, sizeof *rows, longest_first);
    printf("\n%9s %6s %5s %16s %13s %7s  step\n", "time", "share", "steps", "GFLOP/s", "GB/s", "ceiling");
    for (const Row *row = rows; row < rows + count; row++) {
        double rate = row->seconds > 0 ? 1 / row->seconds : 0;
        printf("%9s %5.1f%% %5d %8.1f/%-7.0f %7.1f/%-5.0f %6.0f%%  %s\n", format_seconds(row->seconds),
               total > 0 ? 100 * row->seconds / total : 0, row->steps, 1e-9 * row->flops * rate,
               row->ceiling_gflops, 1e-9 * row->bytes * rate, row->ceiling_gbps,
               100 * row->busy_seconds * rate, printable(row->label));
    }
}

void print_profile(const json_t *profile) {
    size_t index;
    const json_t *program;
    json_array_foreach (json_object_get(profile, "programs"), index, program)
        print_program(program);
}
