// From exported programs to a .brz file.
#include "base/files.h"
#include "base/forks.h"
#include "base/replacement.h"
#include "compiler/packaging.h"
#include "pt2/pt2.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define REFUSE(packaging, ...) arena_fail(&(packaging)->arena, BRAZE_INVALID_ARGUMENT, __VA_ARGS__)

void packaging_report(Packaging *packaging, const char *stage, int64_t done, int64_t total) {
    const braze_package_options *options = &packaging->options;
    if (options->progress && !options->progress(options->context, stage, done, total))
        arena_fail(&packaging->arena, BRAZE_HOST_FAILED, "packaging was cancelled");
}

const char *packaging_store(Packaging *packaging, const char *folder, Content content, Hash hash) {
    void **name = map_intern(&packaging->arena, &packaging->content_names, &hash, sizeof hash);
    if (!*name) {
        content.name = *name = arena_format(&packaging->arena, "%s/%d", folder, packaging->contents.count);
        PUSH(&packaging->arena, packaging->contents, content);
    }
    return *name;
}

void packaging_fail_damaged(Packaging *packaging, const Draft *draft, const MethodWeight *weight) {
    REFUSE(packaging, "%s is damaged: the weight \"%s\" does not match its checksum", draft->zip->label,
           weight->name);
}

// ---- reading the sources ----

static void check_reserved_words(Packaging *packaging, const int64_t *reserved, int count) {
    braze_status status;
    if (check_reserved(reserved, count, &status) != BRAZE_OK)
        arena_rethrow(&packaging->arena, &status);
}

static ManifestPairs take_metadata(Packaging *packaging, const braze_metadata *metadata, int32_t count) {
    ManifestPairs pairs = {0};
    for (int32_t i = 0; i < count; i++) {
        if (!metadata || !metadata[i].key || !metadata[i].value)
            REFUSE(packaging, "item %d of the metadata lacks its key or its value", i);
        PUSH(&packaging->arena, pairs, (ManifestPair){metadata[i].key, metadata[i].value});
    }
    return pairs;
}

static void destroy_graph(void *graph) {
    braze_graph_destroy(graph);
}

static void add_draft(Packaging *packaging, const braze_source *source, ZipFile *zip, const char *program) {
    Arena *arena = &packaging->arena;
    const char *name = source->method ? source->method : program;
    if (!*name)
        REFUSE(packaging, "a method's name must not be empty");
    FOR_EACH (other, packaging->drafts)
        if (strcmp((*other)->method.signature.name, name) == 0)
            REFUSE(packaging, "two methods are called \"%s\"", name);
    Draft *draft = NEW(arena, Draft);
    *draft = (Draft){.source = source, .zip = zip, .graph = braze_graph_create()};
    if (!draft->graph)
        arena_fail(arena, BRAZE_OUT_OF_MEMORY, "out of memory while reading %s", zip->label);
    arena_defer(arena, destroy_graph, draft->graph);
    const braze_package_options *options = &packaging->options;
    bool has_own = source->target_count > 0;
    const char *const *targets = has_own ? source->targets : options->targets;
    int32_t target_count = has_own ? source->target_count : options->target_count;
    const Pt2Options reading = {targets, target_count, options->operators};
    pt2_read(zip, program, &reading, &draft->method.signature, draft->graph);
    draft->method.signature.name = name;
    draft->method.metadata = take_metadata(packaging, source->metadata, source->metadata_count);
    packaging_choose_targets(packaging, draft, targets, target_count);
    PUSH(arena, packaging->drafts, draft);
}

static void read_source(Packaging *packaging, const braze_source *source) {
    Arena *arena = &packaging->arena;
    check_reserved_words(packaging, source->reserved, COUNT_OF(source->reserved));
    if (!source->path && !source->bytes)
        REFUSE(packaging, "a source has neither a path nor bytes");
    ZipFile *zip = source->bytes ? zipfile_open_memory(arena, source->bytes, source->length,
                                                       source->path ? source->path : "the exported program")
                                 : zipfile_open(arena, source->path);
    Pt2Names programs = pt2_programs(zip);
    if (source->method && programs.count > 1)
        REFUSE(packaging, "%s holds %d programs, which cannot all be the method \"%s\"", zip->label,
               programs.count, source->method);
    FOR_EACH (program, programs)
        add_draft(packaging, source, zip, *program);
}

static void make_package(Packaging *packaging, FILE *stream, const char *label) {
    const braze_package_options *options = &packaging->options;
    check_reserved_words(packaging, options->reserved, COUNT_OF(options->reserved));
    records_start(packaging);
    if (packaging->source_count < 1 || !packaging->sources)
        REFUSE(packaging, "a package needs at least one exported program");
    packaging_check_project(packaging);
    packaging->manifest.metadata = take_metadata(packaging, options->metadata, options->metadata_count);
    packaging->manifest.deterministic = options->deterministic;
    for (int32_t i = 0; i < packaging->source_count; i++) {
        packaging_report(packaging, "reading", i, packaging->source_count);
        read_source(packaging, &packaging->sources[i]);
    }
    packaging_quantize(packaging);
    packaging_gather_weights(packaging);
    packaging_report(packaging, "reading", packaging->source_count, packaging->source_count);
    records_end_phase(packaging, "read");
    packaging_compile(packaging);
    FOR_EACH (draft, packaging->drafts)
        PUSH(&packaging->arena, packaging->manifest.methods, (*draft)->method);
    packaging_add_project(packaging);
    packaging_write(packaging, stream, label);
}

// ---- where it goes ----

typedef struct Request {
    Packaging packaging;
    const char *path;
    Replacement file;
    braze_write_function *write;
    void *context;
} Request;

static _Noreturn void fail_to_write(Packaging *packaging, const char *label) {
    arena_fail(&packaging->arena, io_code(errno), "cannot write %s: %s", label, strerror(errno));
}

static void close_stream(void *stream) {
    (void)fclose(stream);
}

// A zip's headers are filled in after their entries, so it is made in memory, which is freed as it is handed
// on.
static void package_to_function(void *context) {
    enum { PIECE_BYTES = 1 << 20 };
    static const char label[] = "the package to memory";
    Request *request = context;
    Packaging *packaging = &request->packaging;
    if (!request->write)
        REFUSE(packaging, "the package has nowhere to go");
    char *piece = arena_allocate(&packaging->arena, PIECE_BYTES, 1);
    int file = memfd_create("braze", MFD_CLOEXEC);
    FILE *stream = file < 0 ? NULL : fdopen(file, "w");
    if (!stream && file >= 0)
        close(file);
    if (!stream)
        fail_to_write(packaging, label);
    arena_defer(&packaging->arena, close_stream, stream);
    make_package(packaging, stream, label);
    for (ssize_t done = 0, length; (length = pread(file, piece, PIECE_BYTES, done)); done += length) {
        if (length < 0)
            fail_to_write(packaging, label);
        (void)fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, done, length);
        if (request->write(request->context, piece, (size_t)length))
            continue;
        if (request->path)
            fail_to_write(packaging, request->path);
        arena_fail(&packaging->arena, BRAZE_HOST_FAILED, "the package's receiver refused its bytes");
    }
}

static bool write_to_stream(void *stream, const void *bytes, size_t length) {
    return fwrite(bytes, 1, length, stream) == length;
}

// The file is opened first, so that a wrong path costs no compilation.
static void package_to_path(void *context) {
    Request *request = context;
    if (!request->path)
        REFUSE(&request->packaging, "the package has nowhere to go");
    if (!replacement_begin(&request->file, request->path))
        fail_to_write(&request->packaging, request->path);
    request->write = write_to_stream;
    request->context = request->file.stream;
    if (request->file.direct)
        package_to_function(request);
    else
        make_package(&request->packaging, request->file.stream, request->path);
}

static braze_code perform(Request *request, const braze_source *sources, int32_t count,
                          const braze_package_options *options, void (*work)(void *), braze_status *status) {
    prepare_for_forks();
    Packaging *packaging = &request->packaging;
    *packaging = (Packaging){.sources = sources, .source_count = count};
    if (options)
        packaging->options = *options;
    braze_code code = arena_try(&packaging->arena, status, work, request);
    records_deliver(packaging, code == BRAZE_OK ? NULL : status);
    arena_free(&packaging->arena);
    return code;
}

braze_code braze_package(const braze_source *sources, int32_t source_count,
                         const braze_package_options *options, const char *path, braze_status *status) {
    Request request = {.path = path};
    braze_code code = perform(&request, sources, source_count, options, package_to_path, status);
    if (!replacement_end(&request.file, code == BRAZE_OK) && code == BRAZE_OK)
        return status_set(status, io_code(errno), "cannot write %s: %s", path, strerror(errno));
    return code;
}

braze_code braze_package_write(const braze_source *sources, int32_t source_count,
                               const braze_package_options *options, braze_write_function *write,
                               void *context, braze_status *status) {
    Request request = {.write = write, .context = context};
    return perform(&request, sources, source_count, options, package_to_function, status);
}
