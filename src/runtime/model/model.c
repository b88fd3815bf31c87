// Opening, cloning and destroying a model.
#include "runtime/model/model.h"

#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_THREADS = 1 << 12 };

int model_threads(const braze_model *model, int32_t wanted) {
    wanted = wanted > 0 ? wanted : model->options.threads;
    return wanted <= 0 ? omp_get_max_threads() : wanted < MOST_THREADS ? wanted : MOST_THREADS;
}

// A steady flow of calls must not keep new weights waiting for ever.
static void create_lock(pthread_rwlock_t *lock) {
    pthread_rwlockattr_t attributes;
    pthread_rwlockattr_init(&attributes);
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
    pthread_rwlock_init(lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
}

// Takes over a reference to the package.
static braze_code create(Package *package, const braze_model_options *options, braze_model **result,
                         braze_status *status) {
    const Manifest *manifest = &package->manifest;
    braze_model *model = calloc(1, sizeof *model);
    braze_method *methods = calloc((size_t)manifest->methods.count + 1, sizeof *methods);
    Variable *variables = calloc((size_t)manifest->storages.count + 1, sizeof *variables);
    Supply *supplies = calloc((size_t)package->view_count + 1, sizeof *supplies);
    if (!model || !methods || !variables || !supplies) {
        free(model), free(methods), free(variables), free(supplies);
        package_release(package);
        return status_set(status, BRAZE_OUT_OF_MEMORY, "out of memory while opening a package");
    }
    *model = (braze_model){package, *options, methods, .variables = variables, .supplies = supplies};
    create_lock(&model->lock);
    pthread_mutex_init(&model->lane_lock, NULL);
    model->generating = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    for (int i = 0; i < manifest->methods.count; i++) {
        const ManifestMethod *stored = &manifest->methods.items[i];
        methods[i] = (braze_method){model, stored, &stored->signature, package->views[i], .gpu = ON_HOST};
    }
    *result = model;
    return BRAZE_OK;
}

static braze_code open_model(PackageOrigin origin, const braze_model_options *given, braze_model **model,
                             braze_status *status) {
    braze_model_options options = given ? *given : (braze_model_options){0};
    if (!origin.path && !origin.entries && !origin.bytes && origin.length)
        return status_set(status, BRAZE_INVALID_ARGUMENT, "the package's path or bytes are NULL");
    if ((unsigned)options.device > BRAZE_DEVICE_GPU || options.gpu_index < 0)
        return status_set(status, BRAZE_INVALID_ARGUMENT,
                          "the options name device %d and GPU %d, which cannot be", options.device,
                          options.gpu_index);
    if (options.weight_budget < 0)
        return status_set(status, BRAZE_INVALID_ARGUMENT, "the weight budget is negative");
    Package *package;
    braze_code code = check_reserved(options.reserved, COUNT_OF(options.reserved), status);
    if (code == BRAZE_OK)
        code = package_open(origin, &options, &package, status);
    return code == BRAZE_OK ? create(package, &options, model, status) : code;
}

braze_code braze_model_open(const char *path, const braze_model_options *options, braze_model **model,
                            braze_status *status) {
    return open_model((PackageOrigin){.path = path, .length = !path}, options, model, status);
}

braze_code braze_model_open_memory(const void *bytes, size_t length, const braze_model_options *options,
                                   braze_model **model, braze_status *status) {
    return open_model((PackageOrigin){.bytes = bytes, .length = length}, options, model, status);
}

braze_code braze_model_open_linked(const braze_linked_entry *entries, const braze_model_options *options,
                                   braze_model **model, braze_status *status) {
    return open_model((PackageOrigin){.entries = entries}, options, model, status);
}

static braze_code copy_weights(braze_model *clone, braze_model *model, braze_status *status) {
    const Package *package = model->package;
    memcpy(clone->supplies, model->supplies, (size_t)package->view_count * sizeof(Supply));
    braze_code code = BRAZE_OK;
    for (int i = 0; code == BRAZE_OK && i < package->manifest.storages.count; i++) {
        Memory *value = model->variables[i].value;
        clone->variables[i].is_filled = model->variables[i].is_filled;
        if (value && package->storages[i].is_state)
            code = variable_copy(model, i, value->gpu, &clone->variables[i].value, status);
        else
            clone->variables[i].value = memory_retain(value);
    }
    for (int i = 0; code == BRAZE_OK && i < package->manifest.methods.count; i++) {
        if (!model->methods[i].is_loaded)
            continue;
        clone->methods[i].gpu = model->methods[i].gpu;
        code = method_keep_borrowed(&clone->methods[i], status);
    }
    return code;
}

braze_code braze_model_clone(braze_model *model, braze_model **clone, braze_status *status) {
    braze_model *made = NULL;
    model->package->references++;
    braze_code code = create(model->package, &model->options, &made, status);
    if (!made)
        return code;
    pthread_rwlock_wrlock(&model->lock);
    code = copy_weights(made, model, status);
    pthread_rwlock_unlock(&model->lock);
    if (code == BRAZE_OK)
        *clone = made;
    else
        braze_model_destroy(made);
    return code;
}

static bool uses_gpu(const braze_model *model) {
    for (int i = 0; i < model->package->manifest.methods.count; i++)
        if (model->methods[i].is_loaded && model->methods[i].gpu != ON_HOST)
            return true;
    return false;
}

void braze_model_destroy(braze_model *model) {
    if (!model)
        return;
    const Manifest *manifest = &model->package->manifest;
    tokens_close(&model->tokens);
    Session session = {0};
    braze_status ignored;
    bool on_gpu = uses_gpu(model) && session_begin(&session, &(braze_gpu){.device = model->options.gpu_index},
                                                   &ignored) == BRAZE_OK;
    lanes_destroy(model, &session);
    if (on_gpu && session_settle(&session, &ignored) == BRAZE_OK)
        session_trim(&session);
    session_end(&session);
    for (int i = 0; i < manifest->methods.count; i++) {
        binding_destroy(model->methods[i].binding);
        arena_free(&model->methods[i].arena);
    }
    for (int i = 0; i < COUNT_OF(model->streamers); i++)
        streamer_destroy(model->streamers[i]);
    for (int i = 0; i < manifest->storages.count; i++)
        memory_release(model->variables[i].value);
    pthread_rwlock_destroy(&model->lock);
    pthread_mutex_destroy(&model->lane_lock);
    pthread_mutex_destroy(&model->generating);
    package_release(model->package);
    free(model->methods), free(model->variables), free(model->supplies), free(model);
}

const char *braze_model_manifest(const braze_model *model) {
    return model->package->manifest_text;
}

braze_code braze_model_verify(braze_model *model, braze_status *status) {
    return package_check(model->package, NULL, model_threads(model, 0), status);
}
