#ifndef BRAZE_BASE_TEXT_H
#define BRAZE_BASE_TEXT_H

#include "base/arena.h"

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

#endif
