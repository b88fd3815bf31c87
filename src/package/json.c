#include "package/json.h"

#include <stdlib.h>

// Debian compiles Jansson's archive for executables, and its one use of libc's data, a comparison with stdin
// in a function that Braze never calls, keeps it out of a shared library. There the linker points it here.
FILE *const jansson_stdin __asm__("__wrap_stdin") = NULL;

// Jansson's parser does not survive a failed allocation. So while it runs it allocates from an arena, which
// unwinds instead. This copy of Jansson is Braze's alone.
static _Thread_local Arena *parsing_into;

static _Thread_local bool has_lacked_memory;

bool json_lacked_memory(void) {
    bool has_lacked = has_lacked_memory;
    has_lacked_memory = false;
    return has_lacked;
}

static void *allocate(size_t bytes) {
    Arena *arena = parsing_into;
    if (!arena) {
        void *memory = malloc(bytes);
        has_lacked_memory |= !memory;
        return memory;
    }
    parsing_into = NULL;
    void *memory = arena_allocate(arena, bytes, 1);
    parsing_into = arena;
    return memory;
}

static void deallocate(void *memory) {
    if (!parsing_into)
        free(memory);
}

__attribute__((constructor)) static void take_over_allocation(void) {
    json_set_alloc_funcs(allocate, deallocate);
}

json_t *json_parse(Arena *arena, const char *text, size_t length, json_error_t *error) {
    parsing_into = arena;
    json_t *value = json_loadb(text, length, JSON_REJECT_DUPLICATES, error);
    parsing_into = NULL;
    return value;
}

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
    json_t *value = json_parse(zip->arena, zipfile_read(zip, entry), (size_t)entry->bytes, &error);
    if (!value)
        arena_fail(zip->arena, BRAZE_INVALID_ARGUMENT, "%s: %s is not valid JSON: %s, at byte %d", zip->label,
                   entry->name, error.text, error.position);
    return value;
}
