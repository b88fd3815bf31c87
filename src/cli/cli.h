// What the files of the `braze` command share. A subcommand is a file that defines a Command, and a line in
// main.c. Any failure ends the process with a message, so little is checked twice and nothing is unwound.
#ifndef BRAZE_CLI_H
#define BRAZE_CLI_H

#include "braze/model.h"
#include "braze/tensors.h"

#include <jansson.h>
#include <stdio.h>
#include <sys/stat.h>

#define PRINTF_LIKE(position) __attribute__((format(printf, position, (position) + 1)))

enum { EXIT_USAGE = 2 };

typedef struct Option {
    const char *name;
    // What the help calls its value, or NULL for a flag.
    const char *value;
    const char *help;
    char letter;
} Option;

typedef struct Strings {
    const char **items;
    int count;
} Strings;

typedef struct Arguments {
    const struct Command *command;
    Strings operands;
    // For each of the command's options, the values it was given.
    Strings *values;
} Arguments;

typedef struct Command {
    const char *name, *summary;
    // What follows the name in the usage line, and the paragraphs below it.
    const char *usage, *description;
    // Ends with an option that has no name.
    const Option *options;
    // Returns the exit status.
    int (*run)(const Arguments *arguments);
} Command;

extern const Command compile_command, run_command, inspect_command, bench_command, generate_command;

// ---- arguments.c ----

// `words` begin with the command's name. Answers --help itself.
Arguments parse_arguments(const Command *command, int count, char **words);
_Noreturn void fail_usage(const Arguments *arguments, const char *format, ...) PRINTF_LIKE(2);

Strings option_values(const Arguments *arguments, const char *name);
bool option_given(const Arguments *arguments, const char *name);
// The last value, or `otherwise`.
const char *option_text(const Arguments *arguments, const char *name, const char *otherwise);
double option_number(const Arguments *arguments, const char *name, double otherwise, double least,
                     double most);
int64_t option_integer(const Arguments *arguments, const char *name, int64_t otherwise, int64_t least,
                       int64_t most);
// Cuts NAME=VALUE at its first '='. Returns NULL and leaves `value` whole if it has none.
const char *split_assignment(const char *word, const char **value);

// ---- files.c ----

// It stays open until the process ends.
const braze_tensor_file *open_tensors(const char *path);
bool is_same_file(const struct stat *file, const char *path);
// Fails if `output`, which may be NULL, is a file that the command reads.
// The shards of a checkpoint count only while it is open.
void refuse_to_overwrite(const Arguments *arguments, const char *output);

// ---- console.c ----

_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1);
// Fails with the status's message unless `code` is BRAZE_OK.
void check(braze_code code, const braze_status *status);

// Zeroed, never NULL, and kept until the process ends. So are the texts below.
void *allocate(size_t count, size_t size) __attribute__((returns_nonnull));
char *format_text(const char *format, ...) PRINTF_LIKE(1);
// Such as "1.5 MiB", "27.1 us" and "float32[2, 3]".
const char *format_bytes(int64_t bytes);
const char *format_seconds(double seconds);
const char *format_tensor(const braze_tensor *tensor);
// With control characters spelled out, so that a name from a file cannot command the terminal.
const char *printable(const char *text);
// Takes over the reference.
void print_json(json_t *value);

double seconds_now(void);
// One line on standard error that is rewritten as work goes on, if that is a terminal. A `fraction` below
// zero is unknown.
void progress_show(const char *activity, double fraction);
void progress_clear(void);

// ---- session.c ----

// For the table of a command that calls open_session.
// clang-format off
#define SESSION_OPTIONS \
    {"method", "NAME", "The method to call (default: the only one, or else 'model')", 'm'}, \
    WEIGHT_OPTIONS
#define WEIGHT_OPTIONS                                                                               \
    {"weights", "PATH", "Take weights from a safetensors file, index or folder; may be repeated", 'w'}, \
    {"partial", NULL, "Allow --weights to replace only some of the package's", 0},                   \
    {"device", "DEVICE", "cpu, cuda or cuda:N (default: the best target that runs here)", 'd'},      \
    {"weight-budget", "SIZE", "Keep this much of the weights in memory, such as 2GiB, and stream the rest", 0}, \
    {"operators", "LIBRARY", "A shared library that supplies custom operators; may be repeated", 0}, \
    {"threads", "N", "CPU threads (default: $OMP_NUM_THREADS, or every core)", 't'}
// clang-format on

typedef struct Session {
    braze_model *model;
    braze_method *method;
    // An item for each of the method's ports.
    braze_item *inputs, *outputs;
    int32_t input_count, output_count;
} Session;

// Opens the package that the first operand names. Only `to_run` may that be a library, whose code runs as it
// opens.
braze_model *open_model(const Arguments *arguments, bool to_run);
// Also loads the method, and the weights that the options name.
Session open_session(const Arguments *arguments);
void call_session(Session *session);
void close_session(Session *session);

// ---- inputs.c ----

// Fills in the inputs from the operands after the first. With `invent`, those that are left out are made up,
// at the sizes of the export.
void read_inputs(Session *session, const Arguments *arguments, bool invent);

// ---- expect.c ----

// Whether --expect is given.
bool is_expecting(const Arguments *arguments);
// Prints a verdict on each output.
bool meets_expectations(const Arguments *arguments, const char *const *names, const braze_tensor *tensors,
                        int32_t count);

// ---- profile.c ----

// Makes that many calls, or as many as `seconds` allow. The result is braze_profile_stop's.
json_t *profile_session(Session *session, int64_t calls, double seconds);
void print_profile(const json_t *profile);

// ---- elements.c ----

// The element at `position`, counting in C's order. Every integer is exact in a long double.
long double read_element(const braze_tensor *tensor, int64_t position);
int64_t count_elements(const braze_tensor *tensor);
bool is_floating(braze_dtype dtype);
// A new contiguous tensor like `example`, of ones, or of arbitrary floats between -1 and 1.
braze_tensor invent_tensor(const braze_tensor *example);

#endif
