// Tells what an archive is, and finds the files in it.
#include "pt2/reader.h"

#include <string.h>

enum { SCHEMA_MAJOR = 8, MOST_MARKER_BYTES = 64 };

static bool has_entry_under(const ZipFile *zip, const char *prefix) {
    FOR_EACH (entry, zip->entries)
        if (has_prefix(entry->name, prefix))
            return true;
    return false;
}

// The first line of a small file, or `absent`.
static const char *marker(ZipFile *zip, const char *name, const char *absent) {
    ZipEntry *entry = zipfile_find(zip, name);
    if (!entry || entry->bytes > MOST_MARKER_BYTES)
        return absent;
    char *text = arena_format(zip->arena, "%.*s", (int)entry->bytes, zipfile_read(zip, entry));
    text[strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789.")] = 0;
    return text;
}

static _Noreturn void reject(const ZipFile *zip, const char *what) {
    arena_fail(zip->arena, BRAZE_INVALID_ARGUMENT, "%s %s", zip->label, what);
}

static void check_markers(ZipFile *zip) {
    if (zipfile_find(zip, "manifest.json"))
        reject(zip, "is a compiled Braze package, not a program that torch.export.save wrote");
    if (zipfile_find(zip, "serialized_exported_program.json"))
        reject(zip, "was written by torch 2.7 or earlier; export it again with torch 2.11 or later");
    if (zipfile_find(zip, "data.pkl"))
        reject(zip, "was written by torch.save or torch.jit.save; Braze reads what torch.export.save writes");
    if (strcmp(marker(zip, "archive_format", ""), "pt2") != 0 && !has_entry_under(zip, "data/aotinductor/"))
        reject(zip, "is a zip archive, but not one that torch.export.save wrote");
    const char *version = marker(zip, "archive_version", "0");
    if (strcmp(version, "0") != 0)
        reject(zip,
               arena_format(zip->arena, "has archive version %s, and this release of Braze reads version 0",
                            version));
    if (strcmp(marker(zip, "byteorder", "little"), "little") != 0)
        reject(zip, "was written on a big-endian machine");
}

Pt2Names pt2_programs(ZipFile *zip) {
    static const char folder[] = "models/", suffix[] = ".json";
    check_markers(zip);
    Pt2Names names = {0};
    FOR_EACH (entry, zip->entries) {
        int length = (int)strlen(entry->name) - (int)strlen(folder) - (int)strlen(suffix);
        if (length <= 0 || !has_prefix(entry->name, folder))
            continue;
        const char *name = entry->name + strlen(folder);
        if (strcmp(name + length, suffix) == 0)
            PUSH(zip->arena, names, arena_format(zip->arena, "%.*s", length, name));
    }
    if (!names.count && has_entry_under(zip, "data/aotinductor/"))
        reject(zip, "is an AOTInductor package, which holds compiled code and no graph; Braze needs the file "
                    "that torch.export.save writes");
    if (!names.count)
        reject(zip, "holds no exported program");
    return names;
}

json_t *archive_json(const Reader *reader, const char *folder, const char *suffix) {
    ZipEntry *entry =
        zipfile_find(reader->zip, arena_format(reader->arena, "%s%s%s", folder, reader->name, suffix));
    return entry ? json_from_entry(reader->zip, entry) : NULL;
}

void archive_read_program(Reader *reader) {
    reader->program = archive_json(reader, "models/", ".json");
    if (!reader->program)
        reject(reader->zip, arena_format(reader->arena, "has no program named \"%s\"", reader->name));
    json_t *version = field_object(reader, reader->program, "schema_version");
    long long major = field_integer(reader, version, "major"),
              minor = field_integer(reader, version, "minor");
    if (major != SCHEMA_MAJOR)
        reject(reader->zip,
               arena_format(reader->arena,
                            "has schema version %lld.%lld, which is %s than the %d.x that this "
                            "release of Braze reads",
                            major, minor, major > SCHEMA_MAJOR ? "newer" : "older", SCHEMA_MAJOR));
    reader->module = field_object(reader, reader->program, "graph_module");
}
