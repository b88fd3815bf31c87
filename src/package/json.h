// Jansson under arena_try: values that last until the arena is freed.
#ifndef BRAZE_PACKAGE_JSON_H
#define BRAZE_PACKAGE_JSON_H

#include "package/zipfile.h"

#include <jansson.h>

enum { JSON_MOST_BYTES = 1 << 30 };

// Hands the caller's reference to the arena. NULL counts as running out of memory.
json_t *json_keep(Arena *arena, json_t *value);
// Whether Jansson has failed to allocate on this thread since it was last asked. json_pack itself may blame
// something else, or leave out an optional member and succeed.
bool json_lacked_memory(void);
// NULL if the text is not JSON. What these two return lies in the arena, and must only be read.
json_t *json_parse(Arena *arena, const char *text, size_t length, json_error_t *error);
// Checks the entry's CRC first.
json_t *json_from_entry(ZipFile *zip, ZipEntry *entry);

#endif
