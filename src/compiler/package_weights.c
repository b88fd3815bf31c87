// Decides which storages a package has. Equal bytes are stored once, but only a weight with the same name and
// value in two methods is one storage, which replacing or writing changes for both.
#include "compiler/packaging.h"

#include <string.h>

// A storage of one draft.
typedef struct Candidate {
    const Draft *draft;
    const MethodStorage *storage;
    // One of the weights that are views of it, or NULL.
    const MethodWeight *weight;
    bool has_constant;
    bool is_zeros, is_damaged;
    Hash hash;
    // Its place in the manifest plus one, or zero while it has none.
    int32_t place;
} Candidate;

static void examine(Candidate *candidate) {
    const MethodStorage *storage = candidate->storage;
    const ZipFile *zip = candidate->draft->zip;
    candidate->is_zeros =
        !storage->data || !storage->bytes ||
        (!storage->data[0] && memcmp(storage->data, storage->data + 1, (size_t)storage->bytes - 1) == 0);
    if (!storage->data)
        return;
    uint32_t crc = 0;
    Hash hash = hash_mapped(zip, storage->data, storage->bytes, storage->unchecked ? &crc : NULL);
    candidate->hash = candidate->is_zeros ? (Hash){0} : hash;
    candidate->is_damaged = storage->unchecked && crc != storage->unchecked->crc;
}

static Candidate *examine_storages(Packaging *packaging, const Draft *draft) {
    enum { WORTH_THREADS = 8 << 20 };
    const Method *method = &draft->method.signature;
    Candidate *candidates = NEW_ARRAY(&packaging->arena, Candidate, method->storages.count);
    FOR_EACH (weight, method->weights) {
        Candidate *candidate = &candidates[weight->storage];
        *candidate = (Candidate){draft, &method->storages.items[weight->storage], weight,
                                 .has_constant = candidate->has_constant || weight->kind == WEIGHT_CONSTANT};
    }
#pragma omp parallel for schedule(dynamic) if (draft->zip->bytes > WORTH_THREADS)
    for (int i = 0; i < method->storages.count; i++)
        if (candidates[i].weight)
            examine(&candidates[i]);
    for (int i = 0; i < method->storages.count; i++)
        if (candidates[i].is_damaged)
            packaging_fail_damaged(packaging, draft, candidates[i].weight);
    return candidates;
}

static Hash identify(const MethodWeight *weight, const Candidate *candidate) {
    const braze_tensor *view = &weight->view;
    const int64_t facts[] = {candidate->storage->bytes, candidate->has_constant, weight->offset, view->dtype};
    Hash hash =
        hash_chain(hash_chain(candidate->hash, weight->name, strlen(weight->name)), facts, sizeof facts);
    hash = hash_chain(hash, view->sizes, (size_t)view->rank * sizeof(int64_t));
    return hash_chain(hash, view->strides, (size_t)view->rank * sizeof(int64_t));
}

static void add_storage(Packaging *packaging, Candidate *candidate) {
    const MethodStorage *storage = candidate->storage;
    ManifestStorage stored = {.bytes = storage->bytes, .hash = candidate->hash};
    if (!packaging->options.omit_weights || candidate->has_constant) {
        Content content = {NULL, storage->data, storage->bytes, candidate->draft->zip};
        stored.is_zeros = candidate->is_zeros;
        stored.entry = stored.is_zeros ? NULL : packaging_store(packaging, "weights", content, stored.hash);
    }
    PUSH(&packaging->arena, packaging->manifest.storages, stored);
    candidate->place = packaging->manifest.storages.count;
}

// `known` has the candidate of each weight of the earlier drafts, by what identifies the weight.
static void gather(Packaging *packaging, Draft *draft, Map *known) {
    Arena *arena = &packaging->arena;
    Method *method = &draft->method.signature;
    Candidate *candidates = examine_storages(packaging, draft);
    // Two storages of one method stay two.
    bool *is_taken = NEW_ARRAY(arena, bool, packaging->manifest.storages.count + 1);
    FOR_EACH (weight, method->weights) {
        Candidate *candidate = &candidates[weight->storage];
        Hash identity = identify(weight, candidate);
        const Candidate *earlier = map_find(known, &identity, sizeof identity);
        if (earlier && !candidate->place && !is_taken[earlier->place])
            is_taken[candidate->place = earlier->place] = true;
    }
    FOR_EACH (weight, method->weights) {
        Candidate *candidate = &candidates[weight->storage];
        if (!candidate->place)
            add_storage(packaging, candidate);
        Hash identity = identify(weight, candidate);
        *map_intern(arena, known, &identity, sizeof identity) = candidate;
        weight->storage = candidate->place - 1;
    }
    method->storages.count = 0;
}

void packaging_gather_weights(Packaging *packaging) {
    Map known = {0};
    FOR_EACH (draft, packaging->drafts)
        gather(packaging, *draft, &known);
}
