// A file that a user asked for. Readers see the old one or all of the new one, however the writer ends.
#ifndef BRAZE_BASE_REPLACEMENT_H
#define BRAZE_BASE_REPLACEMENT_H

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

typedef struct Replacement {
    // Can seek, unless the path names a pipe or a device. Those are written directly.
    FILE *stream;
    char path[PATH_MAX], temporary[PATH_MAX];
    bool direct, nameless;
} Replacement;

// Both leave the cause of a failure in errno. Every beginning needs an end, even a failed one. The end keeps
// the new file only if it is `complete`, and says whether it did.
bool replacement_begin(Replacement *file, const char *path);
bool replacement_end(Replacement *file, bool complete);

#endif
