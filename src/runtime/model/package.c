#include "runtime/model/package.h"

#include "base/forks.h"
#include "base/target.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// ---- opening ----

typedef struct Opening {
    Package *package;
    PackageOrigin origin;
    const braze_model_options *options;
} Opening;

static int32_t number_view(Package *package, Map *numbers, const MethodWeight *weight) {
    struct {
        int64_t storage, offset;
        braze_tensor view;
    } key = {weight->storage, weight->offset, weight->view};
    void **number = map_intern(&package->arena, numbers, &key, sizeof key);
    PackageStorage *storage = &package->storages[weight->storage];
    storage->is_state |= weight->is_state;
    if (!*number) {
        *number = arena_copy(&package->arena, &(int32_t){package->view_count++}, sizeof(int32_t));
        storage->view_count++;
    }
    return *(int32_t *)*number;
}

static void index_weights(Package *package) {
    Arena *arena = &package->arena;
    const Manifest *manifest = &package->manifest;
    package->storages = NEW_ARRAY(arena, PackageStorage, manifest->storages.count);
    for (int i = 0; i < manifest->storages.count; i++)
        if (manifest->storages.items[i].entry)
            package->storages[i].entry = zipfile_find(package->zip, manifest->storages.items[i].entry);
    package->views = NEW_ARRAY(arena, int32_t *, manifest->methods.count);
    Map numbers = {0};
    for (int i = 0; i < manifest->methods.count; i++) {
        const Method *method = &manifest->methods.items[i].signature;
        package->views[i] = NEW_ARRAY(arena, int32_t, method->weights.count);
        for (int j = 0; j < method->weights.count; j++)
            package->views[i][j] = number_view(package, &numbers, &method->weights.items[j]);
    }
}

static ZipFile *open_entries(Arena *arena, PackageOrigin origin, const braze_model_options *options) {
    if (origin.path)
        return (options->accept_library ? zipfile_open_either : zipfile_open)(arena, origin.path);
    if (origin.entries)
        return zipfile_open_linked(arena, origin.entries, "the linked package");
    if (!options->borrow_bytes && origin.length) {
        char *copy = arena_allocate(arena, origin.length + ZIP_ALIGNMENT, 1);
        origin.bytes = memcpy(copy + -(uintptr_t)copy % ZIP_ALIGNMENT, origin.bytes, origin.length);
    }
    return zipfile_open_memory(arena, origin.bytes, origin.length, "the buffer");
}

static void close_file(void *file) {
    close(((MappedFile *)file)->descriptor);
}

static void keep_file_open(Package *package, const char *path) {
    const ZipFile *zip = package->zip;
    MappedFile *file = &package->file;
    *file =
        (MappedFile){open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), zip->data, zip->label, zip->as_opened};
    if (file->descriptor < 0)
        arena_fail(&package->arena, BRAZE_IO_FAILED, "cannot read %s: %s", path, strerror(errno));
    arena_defer(&package->arena, close_file, file);
}

static void read_package(void *context) {
    const Opening *opening = context;
    Package *package = opening->package;
    Arena *arena = &package->arena;
    ZipFile *zip = package->zip = open_entries(arena, opening->origin, opening->options);
    if (opening->options->weight_budget && zip->is_mapped)
        keep_file_open(package, opening->origin.path);
    package->manifest = manifest_read(zip);
    const ZipEntry *entry = zipfile_find(zip, MANIFEST_ENTRY);
    package->manifest_text = arena_format(arena, "%.*s", (int)entry->bytes, entry->data);
    package->is_checked = NEW_ARRAY(arena, bool, zip->entries.count);
    index_weights(package);
}

braze_code package_open(PackageOrigin origin, const braze_model_options *options, Package **package,
                        braze_status *status) {
    prepare_for_forks();
    Opening opening = {calloc(1, sizeof(Package)), origin, options};
    if (!opening.package)
        return status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while opening a package");
    opening.package->references = 1;
    pthread_mutex_init(&opening.package->lock, NULL);
    braze_code code = arena_try(&opening.package->arena, status, read_package, &opening);
    if (code == BRAZE_OK)
        *package = opening.package;
    else
        package_release(opening.package);
    return code;
}

void package_release(Package *package) {
    if (--package->references)
        return;
    pthread_mutex_destroy(&package->lock);
    arena_free(&package->arena);
    free(package);
}

static braze_code package_try(Package *package, braze_status *status, void (*work)(void *), void *context) {
    pthread_mutex_lock(&package->lock);
    braze_code code = arena_try(&package->arena, status, work, context);
    pthread_mutex_unlock(&package->lock);
    return code;
}

// ---- checksums ----

typedef struct Check {
    const MethodWeight *weight;
    bool matches;
} Check;

typedef struct Checking {
    Package *package;
    const ManifestMethod *first, *end;
    int threads;
} Checking;

static bool *is_checked(const Package *package, const ZipEntry *entry) {
    return &package->is_checked[entry - package->zip->entries.items];
}

static void check_program(Package *package, const char *name) {
    ZipEntry *entry = name ? zipfile_find(package->zip, name) : NULL;
    if (!entry || *is_checked(package, entry))
        return;
    zipfile_drop_pages(package->zip, zipfile_read(package->zip, entry), entry->bytes);
    *is_checked(package, entry) = true;
}

static void check_weights(Package *package, const Method *method, int threads) {
    enum { WORTH_THREADS = 8 << 20 };
    LIST(Check) checks = {0};
    Map listed = {0};
    int64_t bytes = 0;
    FOR_EACH (weight, method->weights) {
        ZipEntry *entry = package->storages[weight->storage].entry;
        if (!entry || *is_checked(package, entry) || map_get(&listed, entry))
            continue;
        zipfile_map(package->zip, entry);
        map_put(&package->arena, &listed, entry, entry);
        PUSH(&package->arena, checks, (Check){weight, false});
        bytes += entry->bytes;
    }
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (bytes > WORTH_THREADS)
    for (int i = 0; i < checks.count; i++) {
        int32_t storage = checks.items[i].weight->storage;
        const ZipEntry *entry = package->storages[storage].entry;
        checks.items[i].matches = hash_equal(hash_mapped(package->zip, entry->data, entry->bytes, NULL),
                                             package->manifest.storages.items[storage].hash);
    }
    FOR_EACH (check, checks) {
        const ZipEntry *entry = package->storages[check->weight->storage].entry;
        if (!check->matches)
            arena_fail(&package->arena, BRAZE_INVALID_ARGUMENT,
                       "%s is damaged: the weight \"%s\" (%s) does not match its checksum",
                       package->zip->label, check->weight->name, entry->name);
        *is_checked(package, entry) = true;
    }
}

static void check_methods(void *context) {
    const Checking *checking = context;
    for (const ManifestMethod *method = checking->first; method != checking->end; method++) {
        FOR_EACH (program, method->programs) {
            check_program(checking->package, program->entry);
            check_program(checking->package, program->live_entry);
        }
        check_weights(checking->package, &method->signature, checking->threads);
    }
}

braze_code package_check(Package *package, const ManifestMethod *method, int threads, braze_status *status) {
    const ManifestMethod *first = method ? method : package->manifest.methods.items;
    Checking checking = {package, first,
                         first ? first + (method ? 1 : package->manifest.methods.count) : NULL, threads};
    return package_try(package, status, check_methods, &checking);
}

// ---- programs ----

typedef struct Loading {
    Package *package;
    const Method *method;
    const char *entry;
    const PackageProgram *program;
} Loading;

static void destroy_program(void *program) {
    braze_program_destroy(program);
}

static PackageProgram *load_entry(Package *package, ZipEntry *entry) {
    Arena *arena = &package->arena;
    PackageProgram *program = NEW(arena, PackageProgram);
    braze_status status;
    if (program_load_stored(zipfile_map(package->zip, entry), (size_t)entry->bytes, entry->kernels,
                            &program->loaded, &status) != BRAZE_OK)
        arena_fail(arena, status.code, "%s: %s", package->zip->label, status.message);
    arena_defer(arena, destroy_program, program->loaded);
    zipfile_drop_pages(package->zip, entry->data, entry->bytes);
    program->program = &program->loaded->program;
    program->input_count = program_input_count(program->program);
    FOR_EACH (buffer, program->program->buffers)
        program->hosted_count += buffer->storage == STORAGE_HOSTED;
    program->uses = program_buffer_uses(arena, program->program);
    return program;
}

static bool claim_slot(const PackageProgram *program, bool *is_claimed, int32_t slot) {
    if (slot == NO_SLOT)
        return true;
    if (slot >= program->input_count || is_claimed[slot])
        return false;
    return is_claimed[slot] = true;
}

// Whether the method gives each input of the program once, lets it write only where it may, and names only
// outputs that it has.
static bool fits_signature(Package *package, const PackageProgram *program, const Method *method) {
    bool *is_claimed = NEW_ARRAY(&package->arena, bool, program->input_count);
    bool fits = claim_slot(program, is_claimed, method->seed_slot);
    FOR_EACH (port, method->inputs)
        fits = fits && claim_slot(program, is_claimed, port->slot) &&
               (port->slot == NO_SLOT || !(program->uses[port->slot] & USED_TO_PREPARE));
    FOR_EACH (weight, method->weights)
        fits = fits && claim_slot(program, is_claimed, weight->slot) &&
               (weight->slot == NO_SLOT ||
                !(program->uses[weight->slot] &
                  (package->storages[weight->storage].is_state ? USED_TO_PREPARE : USED_TO_WRITE)));
    for (int i = 0; i < program->input_count; i++)
        fits &= is_claimed[i] || !program->uses[i];
    FOR_EACH (port, method->outputs)
        fits &= port->slot < program->program->outputs.count;
    return fits;
}

static void load_program(void *context) {
    Loading *loading = context;
    Package *package = loading->package;
    ZipEntry *entry = zipfile_find(package->zip, loading->entry);
    PackageProgram *program = map_get(&package->programs, entry);
    if (!program) {
        program = load_entry(package, entry);
        map_put(&package->arena, &package->programs, entry, program);
    }
    if (!fits_signature(package, program, loading->method))
        arena_fail(&package->arena, BRAZE_INVALID_ARGUMENT,
                   "%s is damaged: %s does not fit the method \"%s\"", package->zip->label, entry->name,
                   loading->method->name);
    loading->program = program;
}

braze_code package_load(Package *package, const Method *method, const char *entry,
                        const PackageProgram **program, braze_status *status) {
    Loading loading = {package, method, entry, NULL};
    braze_code code = package_try(package, status, load_program, &loading);
    *program = loading.program;
    return code;
}
