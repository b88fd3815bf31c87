// What manifest.json says of a package. docs/format.md describes it.
#ifndef BRAZE_PACKAGE_MANIFEST_H
#define BRAZE_PACKAGE_MANIFEST_H

#include "package/hash.h"
#include "package/method.h"

#define MANIFEST_ENTRY "manifest.json"

enum { MANIFEST_VERSION = 1 };

typedef struct ManifestPair {
    const char *key, *value;
} ManifestPair;

typedef LIST(ManifestPair) ManifestPairs;

// One variable of the model. Storages with equal bytes have the same entry.
typedef struct ManifestStorage {
    int64_t bytes;
    // With neither of these, it was left out.
    const char *entry;
    bool is_zeros;
    // Of the entry.
    Hash hash;
} ManifestStorage;

// A method as compiled for one target.
typedef struct ManifestProgram {
    // The machine is as uname gives it, and NULL for a GPU.
    const char *target, *machine;
    // The first packs and folds the weights once. The second reads them on each call, and is NULL if the
    // first does that too.
    const char *entry, *live_entry;
    // For people, at the symbols' example values.
    int64_t kernels, scratch_bytes, prepared_bytes, peak_bytes;
} ManifestProgram;

typedef struct ManifestMethod {
    // Its weights are views of the manifest's storages, and it has none of its own.
    Method signature;
    ManifestPairs metadata;
    LIST(ManifestProgram) programs;
} ManifestMethod;

typedef struct Manifest {
    ManifestPairs metadata;
    bool deterministic;
    LIST(ManifestStorage) storages;
    LIST(ManifestMethod) methods;
} Manifest;

// The names that the manifest gives to each braze_item_kind, WeightKind and FormulaKind, ending in NULL.
extern const char *const item_kind_names[], *const weight_kind_names[], *const formula_kind_names[];

// Both run under arena_try. Reading checks every number that refers to something, and that each entry exists.
Manifest manifest_read(ZipFile *zip);
const char *manifest_write(Arena *arena, const Manifest *manifest);

#endif
