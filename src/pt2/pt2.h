// Reads the archives that torch.export.save writes. Both functions run under arena_try on the archive's
// arena. They fail with BRAZE_UNSUPPORTED on what Braze cannot compile, and BRAZE_INVALID_ARGUMENT on a
// damaged file.
#ifndef BRAZE_PT2_PT2_H
#define BRAZE_PT2_PT2_H

#include "braze/compiler.h"
#include "package/method.h"
#include "package/zipfile.h"

typedef LIST(const char *) Pt2Names;

// The names of its programs, of which there is at least one.
Pt2Names pt2_programs(ZipFile *zip);

typedef struct Pt2Options {
    // The names of the targets. With none, it is the device of the export.
    const char *const *targets;
    int target_count;
    // As in braze_package_options.
    const char *const *operators;
} Pt2Options;

// Adds a program to an empty graph, and fills in all of `method` but its name. Every call can be lowered, and
// each output has dense memory of its own.
void pt2_read(ZipFile *zip, const char *program, const Pt2Options *options, Method *method,
              braze_graph *graph);

#endif
