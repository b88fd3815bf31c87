// The files that a command reads, and keeping its output off them.
#include "cli/cli.h"

#include <string.h>

const braze_tensor_file *open_tensors(const char *path) {
    braze_tensor_file **file = allocate(1, sizeof *file);
    braze_status status;
    check(braze_tensor_file_open(path, file, &status), &status);
    return *file;
}

bool is_same_file(const struct stat *file, const char *path) {
    struct stat other;
    return stat(path, &other) == 0 && other.st_dev == file->st_dev && other.st_ino == file->st_ino;
}

// Only the library knows which files a checkpoint's folder or index stands for, and it maps them.
static bool is_mapped(const struct stat *file) {
    FILE *mappings = fopen("/proc/self/maps", "re");
    if (!mappings)
        return false;
    bool found = false;
    for (char line[BUFSIZ]; !found && fgets(line, sizeof line, mappings);) {
        line[strcspn(line, "\n")] = '\0';
        found = strchr(line, '/') && is_same_file(file, strchr(line, '/'));
    }
    (void)fclose(mappings);
    return found;
}

void refuse_to_overwrite(const Arguments *arguments, const char *output) {
    struct stat file;
    if (!output || stat(output, &file) != 0 || !S_ISREG(file.st_mode))
        return;
    const Strings inputs[] = {arguments->operands, option_values(arguments, "weights"),
                              option_values(arguments, "operators"), option_values(arguments, "expect"),
                              option_values(arguments, "float64")};
    bool is_input = is_mapped(&file);
    for (size_t list = 0; list < sizeof inputs / sizeof *inputs; list++)
        for (int i = 0; i < inputs[list].count; i++) {
            const char *word = inputs[list].items[i], *value;
            split_assignment(word, &value);
            is_input |= is_same_file(&file, word) || is_same_file(&file, value);
        }
    if (is_input)
        fail("the output %s is also an input, which would be lost", output);
}
