#include "package/json.h"

// Debian compiles Jansson's archive for executables, and its one use of libc's data, a comparison with stdin
// in a function that Braze never calls, keeps it out of a shared library. There the linker points it here.
FILE *const jansson_stdin __asm__("__wrap_stdin") = NULL;

static void release(void *value) {
    json_decref(value);
}

json_t *json_keep(Arena *arena, json_t *value) {
    if (!value)
        arena_fail(arena, BRAZE_OUT_OF_MEMORY, "out of memory while working on JSON");
    arena_defer(arena, release, value);
    return value;
}

json_t *json_from_entry(ZipFile *zip, ZipEntry *entry) {
    if (entry->bytes > JSON_MOST_BYTES)
        arena_fail(zip->arena, BRAZE_UNSUPPORTED, "%s: %s is larger than the limit of %d bytes", zip->label,
                   entry->name, JSON_MOST_BYTES);
    json_error_t error;
    json_t *value = json_loadb(zipfile_read(zip, entry), (size_t)entry->bytes, 0, &error);
    if (!value && json_error_code(&error) != json_error_out_of_memory)
        arena_fail(zip->arena, BRAZE_INVALID_ARGUMENT, "%s: %s is not valid JSON: %s, at byte %d", zip->label,
                   entry->name, error.text, error.position);
    return json_keep(zip->arena, value);
}
