#ifndef BRAZE_BASE_PHRASE_H
#define BRAZE_BASE_PHRASE_H

#include "base/status.h"

// A part of a message, made with no arena. What does not fit gives way to dots.
typedef struct Phrase {
    char text[512];
    bool is_full;
} Phrase;

void phrase_print(Phrase *phrase, const char *format, ...) PRINTF_LIKE(2);

#endif
