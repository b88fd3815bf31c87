#include "base/phrase.h"

#include <stdio.h>
#include <string.h>

void phrase_print(Phrase *phrase, const char *format, ...) {
    size_t length = strlen(phrase->text);
    va_list arguments;
    va_start(arguments, format);
    int added = vsnprintf(phrase->text + length, sizeof phrase->text - length, format, arguments);
    va_end(arguments);
    if (length + (size_t)added < sizeof phrase->text)
        return;
    // Cut between characters, so that it stays UTF-8.
    size_t cut = sizeof phrase->text - sizeof "...";
    while (cut && (phrase->text[cut] & 0xC0) == 0x80)
        cut--;
    memset(phrase->text + cut, '.', sizeof phrase->text - 1 - cut);
    phrase->is_full = true;
}
