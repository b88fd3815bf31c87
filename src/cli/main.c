#include "cli/cli.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static const Command *const commands[] = {
    &compile_command, &run_command, &inspect_command, &bench_command, &generate_command, NULL,
};

static void print_help(FILE *stream) {
    (void)fputs("usage: braze COMMAND ...\n\n"
                "Compiles PyTorch models ahead of time, and runs them without Python.\n\ncommands:\n",
                stream);
    for (const Command *const *command = commands; *command; command++)
        (void)fprintf(stream, "  %-10s%s\n", (*command)->name, (*command)->summary);
    (void)fputs("\n'braze COMMAND --help' describes a command, and 'braze --version' names this release.\n",
                stream);
}

static int dispatch(int count, char **words) {
    if (count == 0) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (count == 2 && strcmp(words[0], "help") == 0)
        return dispatch(2, (char *[]){words[1], "--help", NULL});
    if (strcmp(words[0], "--help") == 0 || strcmp(words[0], "-h") == 0 || strcmp(words[0], "help") == 0) {
        print_help(stdout);
        return EXIT_SUCCESS;
    }
    if (strcmp(words[0], "--version") == 0) {
        printf("braze %s\n", braze_version());
        return EXIT_SUCCESS;
    }
    for (const Command *const *command = commands; *command; command++)
        if (strcmp(words[0], (*command)->name) == 0) {
            Arguments arguments = parse_arguments(*command, count, words);
            return (*command)->run(&arguments);
        }
    (void)fprintf(stderr, "braze: unknown command '%s'\n\n", printable(words[0]));
    print_help(stderr);
    return EXIT_USAGE;
}

int main(int count, char **words) {
    int status = dispatch(count - 1, words + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        fail("could not write to standard output: %s", strerror(errno));
    return status;
}
