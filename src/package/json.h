// Jansson under arena_try: values that last until the arena is freed.
#ifndef BRAZE_PACKAGE_JSON_H
#define BRAZE_PACKAGE_JSON_H

#include "package/zipfile.h"

#include <jansson.h>

enum { JSON_MOST_BYTES = 1 << 30 };

// Hands the caller's reference to the arena. NULL counts as running out of memory.
json_t *json_keep(Arena *arena, json_t *value);
// Parses an entry, after checking its CRC.
json_t *json_from_entry(ZipFile *zip, ZipEntry *entry);

#endif
