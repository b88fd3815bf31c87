// The CMake project that builds a package as a library. Most of it is the fixed text in project/. Nothing
// that a user wrote gets into it but the library's name, which must be an identifier.
#include "compiler/compile.h"
#include "compiler/packaging.h"
#include "compiler/toolchain.h"

#include <ctype.h>
#include <string.h>

#define WORD_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

extern const char project_cmake[], project_header[], project_package[];

static bool is_made_of(const char *text, const char *characters) {
    enum { MOST_BYTES = 200 };
    return *text && strlen(text) <= MOST_BYTES && !text[strspn(text, characters)];
}

void packaging_check_project(Packaging *packaging) {
    const braze_project *project = packaging->options.project;
    const char *name = project ? project->name : NULL, *folder = project ? project->folder : NULL;
    if (name && (!is_made_of(name, WORD_CHARACTERS) || isdigit((unsigned char)*name)))
        arena_fail(&packaging->arena, BRAZE_INVALID_ARGUMENT,
                   "the library's name must be an identifier of C, but is \"%s\"", name);
    if (folder && (!is_made_of(folder, WORD_CHARACTERS "/") || *folder == '/' || strstr(folder, "//") ||
                   folder[strlen(folder) - 1] == '/'))
        arena_fail(&packaging->arena, BRAZE_INVALID_ARGUMENT,
                   "the project's folder must be words joined by '/', but is \"%s\"", folder);
}

static void add_file(Packaging *packaging, const char *name, const char *text) {
    Arena *arena = &packaging->arena;
    const char *folder = packaging->options.project->folder;
    // The build's embedding starts each file with a line break.
    text += *text == '\n';
    PUSH(arena, packaging->project_files,
         (Content){folder ? arena_format(arena, "%s/%s", folder, name) : name, text, (int64_t)strlen(text),
                   NULL});
}

// The kernels are static, so that programs and models do not clash. The build names their table.
static void add_kernels(Packaging *packaging, int number, const KernelSource *source) {
    Arena *arena = &packaging->arena;
    Text text = text_create(arena);
    text_print(&text, "// Kernels for %s.\n%s\n", source->target->name, source->prelude);
    for (int i = 0; i < source->count; i++)
        text_print(&text, "static braze_kernel kernel_%d;\n", i);
    text_print(&text, "\n%s\nvoid (*const KERNELS[])(void) = {\n", source->functions);
    for (int i = 0; i < source->count; i++)
        text_print(&text, "    (void (*)(void))kernel_%d,\n", i);
    text_print(&text, "    0,\n};\n");
    add_file(packaging, arena_format(arena, "sources/kernels_%d.c", number), text.data);
}

static void list_kernels(Text *cmake, int number, const Target *target) {
    text_print(cmake, "list(APPEND programs_for_%s %d)\nset(flags_%d -fno-fast-math", target_machine(target),
               number, number);
    for (const char *const *flag = kernel_flags; *flag; flag++)
        text_print(cmake, " %s", *flag);
    for (const char *const *flag = target->flags; *flag; flag++)
        text_print(cmake, " %s", *flag);
    text_print(cmake, ")\n");
}

static Text begin_settings(Arena *arena, const braze_project *project) {
    Text cmake = text_create(arena);
    text_print(&cmake,
               "set(braze_version %s)\nset(default_name %s)\nset(default_shared %s)\nset(package_folder .",
               braze_version(), project->name ? project->name : "model", project->is_static ? "OFF" : "ON");
    for (const char *word = project->folder; word; word = strchr(word + 1, '/'))
        text_print(&cmake, "/..");
    text_print(&cmake, ")\n");
    return cmake;
}

void packaging_add_project(Packaging *packaging) {
    Arena *arena = &packaging->arena;
    if (!packaging->options.project)
        return;
    add_file(packaging, "CMakeLists.txt", project_cmake);
    add_file(packaging, "sources/model.h.in", project_header);
    add_file(packaging, "sources/package.c", project_package);
    Text cmake = begin_settings(arena, packaging->options.project), list = text_create(arena);
    text_print(&list, "DATA(manifest, \"%s\")\n", MANIFEST_ENTRY);
    for (int number = 0; number < packaging->contents.count; number++) {
        const char *name = packaging->contents.items[number].name;
        const KernelSource *source = map_get(&packaging->kernel_sources, name);
        if (source) {
            add_kernels(packaging, number, source);
            list_kernels(&cmake, number, source->target);
            text_print(&list, "#ifdef __%s__\nCODE(%d, \"%s\")\n#else\n", target_machine(source->target),
                       number, name);
        }
        text_print(&list, "DATA(%d, \"%s\")\n%s", number, name, source ? "#endif\n" : "");
    }
    add_file(packaging, "sources/contents.cmake", cmake.data);
    add_file(packaging, "sources/contents.inc", list.data);
}
