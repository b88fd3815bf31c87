// The making of one package. Its stages run under arena_try, in this order.
#ifndef BRAZE_COMPILER_PACKAGING_H
#define BRAZE_COMPILER_PACKAGING_H

#include "base/target.h"
#include "braze/compiler.h"
#include "package/manifest.h"

#include <stdio.h>

// A method on its way into the package.
typedef struct Draft {
    ManifestMethod method;
    const braze_source *source;
    const ZipFile *zip;
    braze_graph *graph;
    LIST(const Target *) targets;
} Draft;

// An entry of the archive. `zip` is the source that its bytes may be mapped from, or NULL.
typedef struct Content {
    const char *name, *data;
    int64_t bytes;
    const ZipFile *zip;
} Content;

typedef struct Packaging {
    Arena arena;
    const braze_source *sources;
    int32_t source_count;
    braze_package_options options;
    LIST(Draft *) drafts;
    // It gets its methods last.
    Manifest manifest;
    LIST(Content) contents;
    // The names of the contents, by their hashes.
    Map content_names;
    // For a project: each CPU program's KernelSource by the address of its content's name, and the files.
    Map kernel_sources;
    LIST(Content) project_files;
    // NULL unless the caller wants them.
    struct json_t *records;
    double phase_start;
    // Of the programs to compile.
    int64_t compiled, to_compile;
} Packaging;

// Fails if the caller asks to stop.
void packaging_report(Packaging *packaging, const char *stage, int64_t done, int64_t total);
// Returns the name of the entry with these bytes, which it adds to the folder unless there is one.
const char *packaging_store(Packaging *packaging, const char *folder, Content content, Hash hash);
// For a weight that does not match its checksum.
_Noreturn void packaging_fail_damaged(Packaging *packaging, const Draft *draft, const MethodWeight *weight);

// This and packaging_add_project do nothing unless the options ask for a project.
void packaging_check_project(Packaging *packaging);
// With no names, the target is this machine, or its GPU if the method was exported on one.
void packaging_choose_targets(Packaging *packaging, Draft *draft, const char *const *names, int32_t count);
// Does nothing unless the options ask for it.
void packaging_quantize(Packaging *packaging);
// Fills in the manifest's storages, and makes the drafts' weights views of those.
void packaging_gather_weights(Packaging *packaging);
// Adds the drafts' programs, and notes what they write.
void packaging_compile(Packaging *packaging);
void packaging_add_project(Packaging *packaging);
// The stream can seek. `label` is what messages call it.
void packaging_write(Packaging *packaging, FILE *stream, const char *label);

// These do nothing unless the caller wants records. A phase goes to the latest program, and its `context` is
// the packaging.
void records_start(Packaging *packaging);
void records_end_phase(void *context, const char *name);
void records_begin_program(Packaging *packaging, const Draft *draft, const Target *target);
void records_end_program(Packaging *packaging, const braze_metrics *metrics);
// Needs no arena_try. `failure` is NULL after a success.
void records_deliver(Packaging *packaging, const braze_status *failure);

#endif
