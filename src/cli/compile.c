#include "braze/compiler.h"
#include "cli/cli.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static braze_source *read_sources(const Arguments *arguments) {
    Strings words = arguments->operands;
    if (words.count == 0)
        fail_usage(arguments, "name a file that torch.export.save wrote");
    braze_source *sources = allocate((size_t)words.count, sizeof *sources);
    for (int i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        sources[i].path = word;
        // A path may have a '=' in it too.
        if (access(word, F_OK) != 0 && strcspn(word, "=") < strcspn(word, "/"))
            sources[i].method = split_assignment(word, &sources[i].path);
    }
    return sources;
}

static Strings read_targets(const Arguments *arguments) {
    Strings lists = option_values(arguments, "target");
    size_t most = 0;
    for (int i = 0; i < lists.count; i++)
        most += strlen(lists.items[i]) + 1;
    Strings targets = {allocate(most, sizeof(char *)), 0};
    for (int i = 0; i < lists.count; i++)
        for (char *rest = format_text("%s", lists.items[i]); rest;) {
            rest += strspn(rest, " ");
            targets.items[targets.count++] = strsep(&rest, ",");
        }
    return targets;
}

static void read_metadata(const Arguments *arguments, braze_package_options *options) {
    Strings words = option_values(arguments, "metadata");
    braze_metadata *metadata = allocate((size_t)words.count, sizeof *metadata);
    for (int i = 0; i < words.count; i++) {
        metadata[i].key = split_assignment(words.items[i], &metadata[i].value);
        if (!metadata[i].key)
            fail_usage(arguments, "--metadata takes KEY=VALUE, not '%s'", words.items[i]);
    }
    options->metadata = metadata;
    options->metadata_count = words.count;
}

// Followed by NULL.
static const char **read_schemas(const Arguments *arguments) {
    Strings words = option_values(arguments, "operator");
    const char **schemas = allocate((size_t)words.count + 1, sizeof *schemas);
    for (int i = 0; i < words.count; i++)
        schemas[i] = words.items[i];
    return schemas;
}

// Beside the program, with .brz in place of its suffix.
static const char *default_output(const char *path) {
    const char *dot = strrchr(path, '.');
    return format_text("%.*s.brz", (int)(dot && !strchr(dot, '/') ? (size_t)(dot - path) : strlen(path)),
                       path);
}

// While the C compiler runs, a signal to end waits until that and its files are gone.
static volatile sig_atomic_t is_compiling, pending_signal;

static void end_on_signal(int number) {
    (void)signal(number, SIG_DFL);
    pending_signal = number;
    if (!is_compiling)
        (void)raise(number);
}

static void catch_signals(void) {
    static const int numbers[] = {SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        if (signal(numbers[i], end_on_signal) == SIG_IGN)
            (void)signal(numbers[i], SIG_IGN);
}

static bool show_stage(void *context, const char *stage, int64_t done, int64_t total) {
    (void)context;
    progress_show(stage, total > 1 ? (double)done / (double)total : -1);
    is_compiling = strcmp(stage, "compiling") == 0;
    return !pending_signal;
}

static void write_record(void *stream, const char *json) {
    (void)fprintf(stream, "%s\n", json);
}

// Opened before the work, so that a wrong path costs no compilation.
static FILE *open_metrics(const Arguments *arguments, const char *output) {
    const char *path = option_text(arguments, "metrics", NULL);
    if (!path || strcmp(path, "-") == 0)
        return path ? stdout : NULL;
    refuse_to_overwrite(arguments, path);
    // Emptied only once it is known not to be an older package.
    struct stat file;
    bool is_new = lstat(path, &file) != 0;
    FILE *stream = fopen(path, "ae");
    if (!stream || fstat(fileno(stream), &file) != 0)
        fail("cannot write %s: %s", path, strerror(errno));
    if (is_same_file(&file, output)) {
        if (is_new)
            (void)unlink(path);
        fail_usage(arguments, "the metrics and the package cannot both be %s", path);
    }
    if (S_ISREG(file.st_mode) && ftruncate(fileno(stream), 0) != 0)
        fail("cannot write %s: %s", path, strerror(errno));
    return stream;
}

static int compile(const Arguments *arguments) {
    const braze_source *sources = read_sources(arguments);
    Strings targets = read_targets(arguments);
    braze_package_options options = {.targets = targets.items,
                                     .target_count = targets.count,
                                     .omit_weights = option_given(arguments, "no-weights"),
                                     .deterministic = option_given(arguments, "deterministic"),
                                     .quantize = option_text(arguments, "quantize", NULL),
                                     .progress = show_stage,
                                     .project =
                                         option_given(arguments, "sources") ? &(braze_project){0} : NULL};
    read_metadata(arguments, &options);
    options.operators = read_schemas(arguments);
    const char *output = option_text(arguments, "output", default_output(sources[0].path));
    refuse_to_overwrite(arguments, output);
    FILE *metrics = options.context = open_metrics(arguments, output);
    options.record = metrics ? write_record : NULL;

    double start = seconds_now();
    braze_status status;
    progress_show("reading", -1);
    catch_signals();
    braze_code code = braze_package(sources, arguments->operands.count, &options, output, &status);
    progress_clear();
    if (pending_signal)
        (void)raise(pending_signal);
    check(code, &status);
    if (metrics && metrics != stdout && fclose(metrics) != 0)
        fail("cannot write the metrics: %s", strerror(errno));
    struct stat about;
    if (isatty(STDERR_FILENO) && stat(output, &about) == 0)
        (void)fprintf(stderr, "wrote %s (%s) in %s\n", printable(output), format_bytes(about.st_size),
                      format_seconds(seconds_now() - start));
    return EXIT_SUCCESS;
}

const Command compile_command = {
    "compile",
    "Make a package of exported programs",
    "[METHOD=]PROGRAM.pt2 ... [-o PACKAGE.brz]",
    "Compiles files that torch.export.save wrote into one package, which runs without Python or PyTorch.\n"
    "Each becomes a method, named 'model' unless METHOD is given. CPU targets need a C compiler ($CC), and\n"
    "GPU targets need NVRTC but no GPU.",
    (const Option[]){
        {"output", "FILE", "The package (default: the first program, ending in .brz)", 'o'},
        {"target", "NAME,...",
         "x86-64-v3, x86-64-v4, aarch64, portable, sm_75, sm_90, compute_90 and so\n"
         "on; may be repeated (default: this machine, on the device of the export)",
         0},
        {"metadata", "KEY=VALUE", "Store a string in the package; may be repeated", 0},
        {"operator", "SCHEMA",
         "An operator that --operators will supply when it runs, such as\n"
         "'mylib::scale(Tensor x, float by=2.) -> Tensor'; may be repeated",
         0},
        {"quantize", "int8", "Store the weights of linear layers in 8 bits, with a scale for each output", 0},
        {"no-weights", NULL, "Leave the weights out, to be supplied when it runs", 0},
        {"sources", NULL, "Add a CMake project that builds the model as a library", 0},
        {"deterministic", NULL, "On a GPU, give the same bits on every run", 0},
        {"metrics", "FILE", "Write a line of JSON on each program compiled; - is standard output", 0},
        {0},
    },
    compile,
};
