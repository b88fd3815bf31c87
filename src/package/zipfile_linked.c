// The entries of a package that its CMake project has built into a library.
#include "package/zipfile.h"

#include <dlfcn.h>
#include <elf.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

ZipFile *zipfile_open_linked(Arena *arena, const braze_linked_entry *entries, const char *label) {
    ZipFile *zip = NEW(arena, ZipFile);
    *zip = (ZipFile){.arena = arena, .label = arena_format(arena, "%s", label), .is_linked = true};
    for (const braze_linked_entry *entry = entries; entry->name; entry++)
        PUSH(arena, zip->entries,
             (ZipEntry){.name = entry->name,
                        .bytes = entry->end - entry->begin,
                        .data = entry->begin,
                        .kernels = entry->kernels});
    FOR_EACH (entry, zip->entries)
        *map_intern(arena, &zip->by_name, entry->name, strlen(entry->name)) = entry;
    return zip;
}

static bool is_library(const char *path) {
    struct stat about;
    char magic[SELFMAG];
    FILE *file = stat(path, &about) == 0 && S_ISREG(about.st_mode) ? fopen(path, "re") : NULL;
    bool matches = file && fread(magic, SELFMAG, 1, file) == 1 && memcmp(magic, ELFMAG, SELFMAG) == 0;
    if (file)
        (void)fclose(file);
    return matches;
}

static void close_library(void *library) {
    dlclose(library);
}

ZipFile *zipfile_open_either(Arena *arena, const char *path) {
    if (!is_library(path))
        return zipfile_open(arena, path);
    // A bare name would be searched for.
    void *library =
        dlopen(arena_format(arena, "%s%s", *path == '/' ? "" : "./", path), RTLD_NOW | RTLD_LOCAL);
    if (!library)
        arena_fail(arena, BRAZE_INVALID_ARGUMENT, "cannot load the library %s", dlerror());
    arena_defer(arena, close_library, library);
    const braze_linked_entry *const *entries = dlsym(library, "braze_linked_entries");
    if (!entries)
        arena_fail(arena, BRAZE_INVALID_ARGUMENT, "%s is a library, but no package's CMake project built it",
                   path);
    return zipfile_open_linked(arena, *entries, path);
}
