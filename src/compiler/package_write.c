#include "base/files.h"
#include "compiler/packaging.h"
#include "package/zipfile_write.h"

#include <errno.h>
#include <string.h>

typedef struct Writer {
    Packaging *packaging;
    const char *label;
    ZipWriter zip;
    int64_t done, total;
} Writer;

static void require(const Writer *writer, bool succeeded) {
    if (!succeeded)
        arena_fail(&writer->packaging->arena, io_code(errno), "cannot write %s: %s", writer->label,
                   strerror(errno));
}

static void write_content(Writer *writer, const Content *content) {
    enum { PIECE_BYTES = 8 << 20 };
    require(writer, zipfile_begin_entry(&writer->zip, content->name, content->bytes));
    for (int64_t at = 0; at < content->bytes; at += PIECE_BYTES) {
        int64_t bytes = content->bytes - at < PIECE_BYTES ? content->bytes - at : PIECE_BYTES;
        require(writer, zipfile_append(&writer->zip, content->data + at, (uint32_t)bytes));
        if (content->zip)
            zipfile_drop_pages(content->zip, content->data + at, bytes);
        packaging_report(writer->packaging, "writing", writer->done += bytes, writer->total);
    }
}

static void write_contents(void *context) {
    Writer *writer = context;
    Packaging *packaging = writer->packaging;
    if (packaging->contents.count + packaging->project_files.count >= ZIP_MOST_ENTRIES)
        arena_fail(&packaging->arena, BRAZE_UNSUPPORTED, "the package would pass the limit of %d entries",
                   ZIP_MOST_ENTRIES);
    const char *manifest = manifest_write(&packaging->arena, &packaging->manifest);
    const Content first = {MANIFEST_ENTRY, manifest, (int64_t)strlen(manifest), NULL};
    writer->total = first.bytes;
    FOR_EACH (content, packaging->contents)
        writer->total += content->bytes;
    FOR_EACH (file, packaging->project_files)
        writer->total += file->bytes;
    // Scripts for AOTInductor's packages look for the project in the folder of the first entry.
    FOR_EACH (file, packaging->project_files)
        write_content(writer, file);
    write_content(writer, &first);
    FOR_EACH (content, packaging->contents)
        write_content(writer, content);
}

void packaging_write(Packaging *packaging, FILE *stream, const char *label) {
    Writer writer = {.packaging = packaging, .label = label};
    require(&writer, zipfile_begin(&writer.zip, stream));
    braze_status status;
    braze_code code = arena_try(&packaging->arena, &status, write_contents, &writer);
    bool ended = zipfile_end(&writer.zip);
    if (code != BRAZE_OK)
        arena_rethrow(&packaging->arena, &status);
    require(&writer, ended);
}
