#ifndef BRAZE_BASE_TEXT_H
#define BRAZE_BASE_TEXT_H

#include "base/arena.h"

#include <string.h>

// A growing run of bytes, always followed by a zero.
typedef struct Text {
    Arena *arena;
    char *data;
    size_t length, capacity;
    int indent;
} Text;

Text text_create(Arena *arena);
void text_append(Text *text, const void *bytes, size_t length);
void text_print(Text *text, const char *format, ...) PRINTF_LIKE(2);
// Writes a whole line. Lines between one that ends in '{' and one that starts with '}' are indented.
void text_line(Text *text, const char *format, ...) PRINTF_LIKE(2);

static inline bool has_prefix(const char *string, const char *prefix) {
    return strncmp(string, prefix, strlen(prefix)) == 0;
}

// NULL if it does not start that way.
static inline const char *after_prefix(const char *string, const char *prefix) {
    return has_prefix(string, prefix) ? string + strlen(prefix) : NULL;
}

// As %g with up to 17 digits and strtod, but with a decimal point whatever the process's locale. They run
// under arena_try.
void text_print_real(Text *text, int digits, double real);
double parse_real(Arena *arena, const char *string, char **end);

#endif
