#include "braze/generate.h"
#include "cli/cli.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/random.h>
#include <unistd.h>

enum { DEFAULT_NEW_TOKENS = 64 };

typedef struct Ids {
    int64_t *items;
    int64_t count, capacity;
} Ids;

static void append(Ids *ids, int64_t id) {
    if (ids->count == ids->capacity) {
        ids->capacity = 2 * ids->capacity + 64;
        int64_t *items = allocate((size_t)ids->capacity, sizeof *items);
        ids->items = ids->count ? memcpy(items, ids->items, (size_t)ids->count * sizeof *items) : items;
    }
    ids->items[ids->count++] = id;
}

// Brackets are skipped, so that a list may be pasted as Python prints it.
static void parse_ids(const Arguments *arguments, const char *text, Ids *ids) {
    static const char separators[] = ", \t\r\n[]";
    for (char *end; *(text += strspn(text, separators)); text = end) {
        errno = 0;
        append(ids, strtoll(text, &end, 10));
        if (errno || end == text || !strchr(separators, *end))
            fail_usage(arguments, "'%s' is not a token id",
                       printable(format_text("%.*s", (int)strcspn(text, separators), text)));
    }
}

static void read_ids(const char *path, Ids *ids) {
    braze_tensor_file *file;
    braze_status status;
    check(braze_tensor_file_open(path, &file, &status), &status);
    const braze_tensor *tensor = file->tensors;
    if (file->count != 1 || is_floating(tensor->dtype) || tensor->rank < 1 ||
        count_elements(tensor) != tensor->sizes[tensor->rank - 1])
        fail("%s must hold one row of integers", path);
    for (int64_t i = 0; i < count_elements(tensor); i++) {
        long double id = read_element(tensor, i);
        append(ids, id > INT64_MAX ? INT64_MAX : (int64_t)id);
    }
    braze_tensor_file_close(file);
}

static Ids read_prompt(const Arguments *arguments) {
    Ids prompt = {0};
    for (int i = 1; i < arguments->operands.count; i++) {
        const char *word = arguments->operands.items[i], *suffix = strrchr(word, '.');
        if (suffix && (strcasecmp(suffix, ".npy") == 0 || strcasecmp(suffix, ".safetensors") == 0))
            read_ids(word, &prompt);
        else
            parse_ids(arguments, word, &prompt);
    }
    return prompt;
}

static braze_generate_options read_options(const Arguments *arguments) {
    bool limits = option_given(arguments, "top-k") || option_given(arguments, "top-p");
    uint64_t any_seed = 0;
    if (getentropy(&any_seed, sizeof any_seed) != 0)
        fail("the system has no random numbers to give");
    braze_generate_options options = {
        .temperature = option_number(arguments, "temperature", limits, 0, 1e30),
        .top_p = option_number(arguments, "top-p", 0, 1e-30, 1),
        .top_k = option_integer(arguments, "top-k", 0, 0, INT64_MAX),
        .seed = (uint64_t)option_integer(arguments, "seed", (int64_t)(any_seed >> 1), 0, INT64_MAX)};
    Strings lists = option_values(arguments, "stop");
    Ids stops = {allocate(1, sizeof(int64_t)), 0, 1};
    for (int i = 0; i < lists.count; i++)
        if (strcmp(lists.items[i], "none") != 0)
            parse_ids(arguments, lists.items[i], &stops);
    options.stop_ids = lists.count ? stops.items : NULL;
    options.stop_count = (int32_t)stops.count;
    return options;
}

typedef struct Printer {
    int64_t count;
    double first, last;
} Printer;

static bool print_id(void *context, int64_t id) {
    Printer *printer = context;
    printer->last = seconds_now();
    if (!printer->count) {
        printer->first = printer->last;
        progress_clear();
    }
    printf("%s%" PRId64, printer->count++ ? " " : "", id);
    return fflush(stdout) == 0;
}

static int generate(const Arguments *arguments) {
    braze_generate_options options = read_options(arguments);
    Ids prompt = read_prompt(arguments);
    Session session = open_session(arguments);
    const char *limit = braze_method_metadata(session.method, "decoder.max_length");
    int64_t room = (limit ? strtoll(limit, NULL, 10) : 0) - prompt.count;
    int64_t wanted =
        option_integer(arguments, "max-new-tokens",
                       room > 0 && room < DEFAULT_NEW_TOKENS ? room : DEFAULT_NEW_TOKENS, 0, INT64_MAX);
    Printer printer = {0};
    options.on_token = print_id;
    options.context = &printer;
    braze_status status;
    progress_show("reading the prompt", -1);
    double start = seconds_now();
    check(braze_model_generate(session.model, prompt.items, prompt.count, wanted, &options, NULL, NULL,
                               &status),
          &status);
    progress_clear();
    putchar('\n');
    if (printer.count > 1 && isatty(STDERR_FILENO))
        (void)fprintf(stderr, "the first token took %s, and each later one %s\n",
                      format_seconds(printer.first - start),
                      format_seconds((printer.last - printer.first) / (double)(printer.count - 1)));
    close_session(&session);
    return EXIT_SUCCESS;
}

const Command generate_command = {
    "generate",
    "Continue a prompt with a packaged language model",
    "PACKAGE ID ... [-n COUNT]",
    "Continues a prompt with a package that braze.package_decoder made, and prints the new token ids as\n"
    "they come. The prompt is token ids, separated by spaces or commas, or a .npy file of them. Unless a\n"
    "temperature, --top-k or --top-p is given, the likeliest token is picked each time.",
    (const Option[]){
        {"max-new-tokens", "COUNT", "Stop after this many (default: 64, or as many as fit)", 'n'},
        {"temperature", "T", "Draw tokens from softmax(logits / T) (default with the next two: 1)", 0},
        {"top-k", "K", "Draw among the K likeliest tokens", 0},
        {"top-p", "P", "Draw among the fewest tokens that have this much of the probability", 0},
        {"seed", "N", "Make the draws repeatable", 0},
        {"stop", "ID,...", "Stop after one of these, or 'none' (default: the model's end of text)", 0},
        WEIGHT_OPTIONS,
        {0},
    },
    generate,
};
