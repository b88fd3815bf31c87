#include "cli/cli.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_CALLS = 1000 * 1000, LEAST_CALLS = 3, DEFAULT_SECONDS = 2, MOST_SECONDS = 24 * 60 * 60 };

typedef struct Timings {
    double load, first_call, fastest, median, slow;
    int64_t calls, peak_bytes;
} Timings;

static double time_call(Session *session) {
    double start = seconds_now();
    call_session(session);
    return seconds_now() - start;
}

// getrusage would count the process that started this one too.
static int64_t peak_resident_bytes(void) {
    static const char label[] = "VmHWM:";
    FILE *status = fopen("/proc/self/status", "re");
    if (!status)
        return 0;
    int64_t kibibytes = 0;
    for (char line[BUFSIZ]; fgets(line, sizeof line, status);)
        if (strncmp(line, label, strlen(label)) == 0)
            kibibytes = strtoll(line + strlen(label), NULL, 10);
    (void)fclose(status);
    return kibibytes * 1024;
}

static int by_value(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

// Makes `calls` calls, or without those goes on for `seconds`.
static void time_steady_calls(Session *session, int64_t calls, double seconds, Timings *timings) {
    double *samples = allocate(calls ? (size_t)calls : MOST_CALLS, sizeof *samples);
    double spent = 0, done = 0, shown = -1;
    int64_t count = 0;
    while (calls ? count < calls : count < LEAST_CALLS || (spent < seconds && count < MOST_CALLS)) {
        if (done >= shown + 0.01)
            progress_show("timing", shown = done);
        spent += samples[count++] = time_call(session);
        done = calls ? (double)count / (double)calls : spent < seconds ? spent / seconds : 1;
    }
    progress_clear();
    qsort(samples, (size_t)count, sizeof *samples, by_value);
    timings->calls = count;
    timings->fastest = samples[0];
    timings->median = samples[count / 2];
    timings->slow = samples[count * 9 / 10];
}

static void print_timings(const Session *session, const Timings *timings) {
    printf("target       %s\n", printable(braze_method_target(session->method)));
    for (int32_t i = 0; i < session->input_count; i++)
        if (session->inputs[i].kind == BRAZE_ITEM_TENSOR)
            printf("input        %s: %s\n",
                   printable(braze_method_port(session->method, BRAZE_INPUTS, i)->name),
                   format_tensor(&session->inputs[i].tensor));
    printf("load         %s\n", format_seconds(timings->load));
    printf("first call   %s\n", format_seconds(timings->first_call));
    printf("median call  %s (fastest %s, 90th percentile %s, %" PRId64 " calls)\n",
           format_seconds(timings->median), format_seconds(timings->fastest), format_seconds(timings->slow),
           timings->calls);
    printf("peak memory  %s\n", format_bytes(timings->peak_bytes));
}

static json_t *describe_timings(const Session *session, const Timings *timings) {
    return json_pack("{s:s, s:f, s:f, s:f, s:f, s:f, s:I, s:I}", "target",
                     braze_method_target(session->method), "load_seconds", timings->load,
                     "first_call_seconds", timings->first_call, "median_seconds", timings->median,
                     "fastest_seconds", timings->fastest, "p90_seconds", timings->slow, "calls",
                     (json_int_t)timings->calls, "peak_bytes", (json_int_t)timings->peak_bytes);
}

static int bench(const Arguments *arguments) {
    int64_t calls = option_integer(arguments, "calls", 0, 1, MOST_CALLS);
    double seconds = option_number(arguments, "seconds", DEFAULT_SECONDS, 0, MOST_SECONDS);
    double start = seconds_now();
    Session session = open_session(arguments);
    Timings timings = {.load = seconds_now() - start};
    read_inputs(&session, arguments, true);
    progress_show("running", -1);
    timings.first_call = time_call(&session);
    // Before the samples add to it.
    timings.peak_bytes = peak_resident_bytes();
    time_steady_calls(&session, calls, seconds, &timings);
    json_t *profile =
        option_given(arguments, "profile") ? profile_session(&session, timings.calls, seconds) : NULL;

    if (option_given(arguments, "json")) {
        json_t *all = describe_timings(&session, &timings);
        if (profile && json_object_update(all, profile) != 0)
            fail("out of memory");
        print_json(all);
    } else {
        print_timings(&session, &timings);
        print_profile(profile);
    }
    json_decref(profile);
    close_session(&session);
    return EXIT_SUCCESS;
}

const Command bench_command = {
    "bench",
    "Time a package",
    "PACKAGE [INPUT ...]",
    "Times the loading of a method, its first call and its steady calls, and shows the process's peak\n"
    "memory. Inputs are given as for 'braze run'. Those left out are made up at the sizes of the export:\n"
    "ones, or floats between -1 and 1. On a GPU the times include copying inputs and outputs.",
    (const Option[]){
        {"seconds", "S", "How long to go on calling (default: 2)", 0},
        {"calls", "N", "Make this many calls instead", 'n'},
        {"profile", NULL, "Then time each step, beside this machine's measured ceilings", 'p'},
        {"json", NULL, "Print JSON", 0},
        SESSION_OPTIONS,
        {0},
    },
    bench,
};
