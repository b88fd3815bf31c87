// Options and help, both from a command's one table.
#include "cli/cli.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

// What getopt_long returns for an operand, and for the first option that has no letter.
enum { OPERAND = 1, FIRST_LONG = 256, HELP_COLUMN = 28 };

static const Option help = {"help", NULL, "Show this help", 'h'};

static void print_option(const Option *option) {
    int width = option->letter ? printf("  -%c, ", option->letter) : printf("      ");
    width += printf("--%s %s", option->name, option->value ? option->value : "");
    for (const char *line = option->help; line; width = 0) {
        const char *end = strchrnul(line, '\n');
        printf("%*s%.*s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 1, "", (int)(end - line), line);
        line = *end ? end + 1 : NULL;
    }
}

static _Noreturn void print_help(const Command *command) {
    printf("usage: braze %s %s\n\n%s\n\noptions:\n", command->name, command->usage, command->description);
    for (const Option *option = command->options; option->name; option++)
        print_option(option);
    print_option(&help);
    exit(EXIT_SUCCESS);
}

void fail_usage(const Arguments *arguments, const char *format, ...) {
    const Command *command = arguments->command;
    char message[BUFSIZ];
    va_list list;
    va_start(list, format);
    (void)vsnprintf(message, sizeof message, format, list);
    va_end(list);
    progress_clear();
    (void)fprintf(stderr, "braze %s: %s\nusage: braze %s %s\n'braze %s --help' says more.\n", command->name,
                  printable(message), command->name, command->usage, command->name);
    exit(EXIT_USAGE);
}

static void append(Strings *strings, const char *item, int most) {
    if (!strings->items)
        strings->items = allocate((size_t)most, sizeof *strings->items);
    strings->items[strings->count++] = item;
}

Arguments parse_arguments(const Command *command, int count, char **words) {
    int known = 0;
    while (command->options[known].name)
        known++;
    struct option *table = allocate((size_t)known + 2, sizeof *table);
    // Operands come in order, and a missing value is told from an unknown option.
    const char *letters = "-:";
    for (int i = 0; i <= known; i++) {
        const Option *option = i < known ? &command->options[i] : &help;
        table[i] = (struct option){option->name, option->value ? required_argument : no_argument, NULL,
                                   option->letter ? option->letter : FIRST_LONG + i};
        if (option->letter)
            letters = format_text("%s%c%s", letters, option->letter, option->value ? ":" : "");
    }

    Arguments arguments = {command, .values = allocate((size_t)known, sizeof(Strings))};
    for (int key, at = 1; (key = getopt_long(count, words, letters, table, NULL)) != -1; at = optind) {
        if (key == help.letter)
            print_help(command);
        if (key == ':' || key == '?')
            fail_usage(&arguments, key == ':' ? "%s needs a value" : "unknown option %s", words[at]);
        if (key == OPERAND)
            append(&arguments.operands, optarg, count);
        for (int i = 0; i < known; i++)
            if (table[i].val == key && arguments.values[i].count < count)
                append(&arguments.values[i], optarg, count);
    }
    while (optind < count)
        append(&arguments.operands, words[optind++], count);
    return arguments;
}

Strings option_values(const Arguments *arguments, const char *name) {
    for (int i = 0; arguments->command->options[i].name; i++)
        if (strcmp(arguments->command->options[i].name, name) == 0)
            return arguments->values[i];
    return (Strings){0};
}

bool option_given(const Arguments *arguments, const char *name) {
    return option_values(arguments, name).count > 0;
}

const char *option_text(const Arguments *arguments, const char *name, const char *otherwise) {
    Strings values = option_values(arguments, name);
    return values.count ? values.items[values.count - 1] : otherwise;
}

double option_number(const Arguments *arguments, const char *name, double otherwise, double least,
                     double most) {
    const char *text = option_text(arguments, name, NULL);
    if (!text)
        return otherwise;
    char *end;
    double number = strtod(text, &end);
    if (end == text || *end || !(number >= least && number <= most))
        fail_usage(arguments, "--%s takes a number from %g to %g, not '%s'", name, least, most, text);
    return number;
}

int64_t option_integer(const Arguments *arguments, const char *name, int64_t otherwise, int64_t least,
                       int64_t most) {
    const char *text = option_text(arguments, name, NULL);
    if (!text)
        return otherwise;
    char *end;
    errno = 0;
    int64_t number = strtoll(text, &end, 10);
    if (errno || end == text || *end || number < least || number > most)
        fail_usage(arguments, "--%s takes a whole number from %" PRId64 " to %" PRId64 ", not '%s'", name,
                   least, most, text);
    return number;
}

const char *split_assignment(const char *word, const char **value) {
    const char *sign = strchr(word, '=');
    *value = sign ? sign + 1 : word;
    return sign ? format_text("%.*s", (int)(sign - word), word) : NULL;
}
