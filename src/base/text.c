#include "base/text.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

Text text_create(Arena *arena) {
    enum { FIRST_CAPACITY = 64 };
    return (Text){.arena = arena, .data = NEW_ARRAY(arena, char, FIRST_CAPACITY), .capacity = FIRST_CAPACITY};
}

static char *extend(Text *text, size_t length) {
    if (text->length + length >= text->capacity) {
        text->capacity = 2 * (text->length + length);
        text->data = memcpy(NEW_ARRAY(text->arena, char, text->capacity), text->data, text->length);
    }
    text->length += length;
    return text->data + text->length - length;
}

void text_append(Text *text, const void *bytes, size_t length) {
    if (length)
        memcpy(extend(text, length), bytes, length);
}

static void print_list(Text *text, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t length = (size_t)vsnprintf(NULL, 0, format, again);
    va_end(again);
    (void)vsnprintf(extend(text, length), length + 1, format, arguments);
}

void text_print(Text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    print_list(text, format, arguments);
    va_end(arguments);
}

void text_line(Text *text, const char *format, ...) {
    text->indent -= format[0] == '}';
    text_print(text, "%*s", 4 * text->indent, "");
    va_list arguments;
    va_start(arguments, format);
    print_list(text, format, arguments);
    va_end(arguments);
    text->indent += text->length && text->data[text->length - 1] == '{';
    text_append(text, "\n", 1);
}

static locale_t plain_locale(Arena *arena) {
    locale_t plain = newlocale(LC_NUMERIC_MASK, "C", NULL);
    if (!plain)
        arena_fail(arena, BRAZE_OUT_OF_MEMORY, "out of memory while converting a number");
    return plain;
}

void text_print_real(Text *text, int digits, double real) {
    char printed[32];
    locale_t plain = plain_locale(text->arena), before = uselocale(plain);
    (void)snprintf(printed, sizeof printed, "%.*g", digits, real);
    uselocale(before);
    freelocale(plain);
    text_print(text, "%s", printed);
}

double parse_real(Arena *arena, const char *string, char **end) {
    locale_t plain = plain_locale(arena);
    double real = strtod_l(string, end, plain);
    freelocale(plain);
    return real;
}
