// An open .brz file: what a model and its clones share. Any number of threads may use it at once.
#ifndef BRAZE_RUNTIME_MODEL_PACKAGE_H
#define BRAZE_RUNTIME_MODEL_PACKAGE_H

#include "package/manifest.h"
#include "runtime/loaded.h"
#include "runtime/stream/carrier.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct PackageStorage {
    // NULL if it is zeros or was left out. Its `data` may be read once the storage has been checked.
    ZipEntry *entry;
    int view_count;
    bool is_state;
} PackageStorage;

typedef struct PackageProgram {
    braze_program *loaded;
    const Program *program;
    int input_count, hosted_count;
    // See program_buffer_uses.
    const uint8_t *uses;
} PackageProgram;

typedef struct Package {
    atomic_int references;
    ZipFile *zip;
    // No data unless it is a mapped file, and there is a weight budget.
    MappedFile file;
    Manifest manifest;
    const char *manifest_text;
    // By the manifest's storage.
    PackageStorage *storages;
    // By method and then by weight, a number that tied weights have in common, in any of the methods.
    int32_t **views;
    int view_count;

    // Guards the rest, and reading the archive.
    pthread_mutex_t lock;
    Arena arena;
    // By the archive's entry.
    bool *is_checked;
    Map programs;
} Package;

// The first of these that is not NULL.
typedef struct PackageOrigin {
    const char *path;
    const braze_linked_entry *entries;
    const char *bytes;
    size_t length;
} PackageOrigin;

braze_code package_open(PackageOrigin origin, const braze_model_options *options, Package **package,
                        braze_status *status);
void package_release(Package *package);

// Checks all that belongs to the method, or with NULL to any, against its checksums.
braze_code package_check(Package *package, const ManifestMethod *method, int threads, braze_status *status);
// Loads one of the method's programs the first time. It lasts as long as the package.
braze_code package_load(Package *package, const Method *method, const char *entry,
                        const PackageProgram **program, braze_status *status);

#endif
