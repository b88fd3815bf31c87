#include "base/settings.h"

#include <stdlib.h>
#include <string.h>

const char *setting(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

int64_t setting_number(Arena *arena, const char *name, const char *unit, int64_t otherwise) {
    const char *text = setting(name);
    if (text && text[strspn(text, "0123456789")])
        arena_fail(arena, BRAZE_INVALID_ARGUMENT, "%s must be a number of %s, not \"%s\"", name, unit, text);
    return text ? strtoll(text, NULL, 10) : otherwise;
}
