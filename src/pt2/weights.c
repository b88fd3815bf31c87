// Parameters, buffers and constants, each a view of one of the archive's payloads.
#include "package/tensor.h"
#include "pt2/reader.h"

#include <string.h>

typedef struct Shelf {
    const char *folder;
    // The description of each tensor, by name.
    json_t *config;
} Shelf;

static Shelf open_shelf(const Reader *reader, const char *folder, const char *suffix) {
    json_t *file = archive_json(reader, folder, suffix);
    if (!file && zipfile_find(reader->zip, arena_format(reader->arena, "%s%s.pt", folder, reader->name)))
        arena_fail(reader->arena, BRAZE_INVALID_ARGUMENT,
                   "%s keeps its weights in a pickle, which Braze never loads; export it again with torch "
                   "2.11 or later",
                   reader->zip->label);
    return (Shelf){folder, file ? field_object(reader, file, "config") : NULL};
}

// An empty record stands for zeros, and is no sign that two tensors share memory.
static int32_t find_storage(Reader *reader, const char *path, const char *name, int64_t needed) {
    ZipEntry *entry = zipfile_find(reader->zip, path);
    if (!entry)
        reader_damaged(reader, "it lacks %s, which holds \"%s\"", path, name);
    if (entry->bytes && needed > entry->bytes)
        reader_damaged(reader, "\"%s\" reaches to byte %lld of %s, which has %lld", name, (long long)needed,
                       path, (long long)entry->bytes);
    int32_t *number = entry->bytes ? map_get(&reader->storages, entry) : NULL;
    if (number)
        return *number;
    number = NEW(reader->arena, int32_t);
    *number = reader->method->storages.count;
    map_put(reader->arena, &reader->storages, entry, number);
    PUSH(reader->arena, reader->method->storages,
         entry->bytes ? (MethodStorage){zipfile_map(reader->zip, entry), entry->bytes, entry}
                      : (MethodStorage){NULL, needed, NULL});
    return *number;
}

static int64_t fixed(const Reader *reader, const Expr *size, const char *name) {
    if (size->op != OP_CONSTANT || size->integer < 0)
        reader_damaged(reader, "\"%s\" has a size or offset that is negative or not fixed", name);
    return size->integer;
}

// Lists it in the method.
static const Layout *add_weight(Reader *reader, const Shelf *shelf, const char *name, WeightKind kind) {
    json_t *payload = json_object_get(shelf->config, name);
    if (!payload)
        reader_damaged(reader, "it has no data for \"%s\"", name);
    if (json_is_true(json_object_get(payload, "use_pickle")))
        reader_unsupported(
            reader,
            "\"%s\" is a pickled object, such as a quantized tensor subclass, and Braze never loads a "
            "pickle. In Python, braze.package has PyTorch take it apart into plain tensors",
            name);
    const char *obstacle;
    const Layout *layout = layout_read(reader, field_object(reader, payload, "tensor_meta"), &obstacle);
    if (!layout)
        reader_unsupported(reader, "Braze cannot hold \"%s\": %s", name, obstacle);
    MethodWeight weight = {name, kind, NO_SLOT, .offset = fixed(reader, layout->offset, name),
                           .view = {.dtype = (braze_dtype)layout->dtype, .rank = layout->sizes.rank}};
    for (int i = 0; i < layout->sizes.rank; i++) {
        weight.view.sizes[i] = fixed(reader, layout->sizes.at[i], name);
        weight.view.strides[i] = fixed(reader, layout->strides.at[i], name);
    }
    int64_t begin, end = 0, skipped;
    if (tensor_is_empty(&weight.view))
        weight.offset = 0;
    else if (!tensor_extent(&weight.view, &begin, &end) ||
             __builtin_mul_overflow(weight.offset, dtype_bytes(layout->dtype), &skipped) ||
             __builtin_add_overflow(end, skipped, &end))
        reader_damaged(reader, "\"%s\" is larger than any memory", name);
    const char *path =
        arena_format(reader->arena, "%s%s", shelf->folder, field_string(reader, payload, "path_name"));
    weight.storage = find_storage(reader, path, name, end);
    PUSH(reader->arena, reader->method->weights, weight);
    reader->method->exported_on_gpu |= layout->on_gpu;
    return layout;
}

static Value add_input(Reader *reader, MethodWeight *weight, const Layout *layout) {
    weight->slot = reader->input_storages.count;
    return reader_input(reader, layout, weight->storage);
}

// A write to one view must show in the others, so the graph gets the whole storage.
static Value view_of_whole(Reader *reader, MethodWeight weight, const Layout *layout) {
    Value *whole = map_find(&reader->views, &weight.storage, sizeof weight.storage);
    if (!whole) {
        int64_t count = reader->method->storages.items[weight.storage].bytes / dtype_bytes(layout->dtype);
        MethodWeight all = {arena_format(reader->arena, "(storage of %s)", weight.name), WEIGHT_CONSTANT,
                            .storage = weight.storage, .view = {NULL, weight.view.dtype, 1, {count}, {1}}};
        Layout *flat = arena_copy(reader->arena, layout_scalar(reader, layout->dtype), sizeof *flat);
        dims_push(&flat->sizes, expr_index(reader->pool, count));
        dims_push(&flat->strides, expr_index(reader->pool, 1));
        whole = *map_intern(reader->arena, &reader->views, &weight.storage, sizeof weight.storage) =
            NEW(reader->arena, Value);
        *whole = add_input(reader, &all, flat);
        PUSH(reader->arena, reader->method->weights, all);
    }
    return reader_view(reader, *whole, layout);
}

// Of the weight that was listed last. Equal views of a storage are one input.
static Value value_of_weight(Reader *reader, const Layout *layout) {
    MethodWeight *weight = &reader->method->weights.items[reader->method->weights.count - 1];
    if (reader->merged && reader->merged[weight->storage])
        return view_of_whole(reader, *weight, layout);
    int64_t key[3 + 2 * BRAZE_MAX_RANK] = {weight->storage, weight->offset, weight->view.dtype};
    for (int i = 0; i < weight->view.rank; i++) {
        key[3 + 2 * i] = weight->view.sizes[i];
        key[4 + 2 * i] = weight->view.strides[i];
    }
    size_t bytes = (size_t)(3 + 2 * weight->view.rank) * sizeof *key;
    Value *value = map_find(&reader->views, key, bytes);
    if (value)
        return *value;
    value = *map_intern(reader->arena, &reader->views, key, bytes) = NEW(reader->arena, Value);
    *value = add_input(reader, weight, layout);
    return *value;
}

void weights_read(Scope *scope, json_t *specs) {
    static const char *const kinds[] = {
        [WEIGHT_PARAMETER] = "parameter", [WEIGHT_BUFFER] = "buffer", [WEIGHT_CONSTANT] = "tensor_constant"};
    Reader *reader = scope->reader;
    Shelf state = open_shelf(reader, "data/weights/", "_weights_config.json");
    Shelf constants = open_shelf(reader, "data/constants/", "_constants_config.json");
    for (size_t i = 0; i < json_array_size(specs); i++) {
        for (WeightKind kind = 0; kind <= WEIGHT_CONSTANT; kind++) {
            json_t *spec = json_object_get(json_array_get(specs, i), kinds[kind]);
            if (!spec)
                continue;
            const char *name =
                field_string(reader, spec, arena_format(reader->arena, "%s_name", kinds[kind]));
            Value *value = map_find(&reader->weights, name, strlen(name) + 1);
            if (!value) {
                bool is_constant =
                    kind == WEIGHT_CONSTANT || json_is_false(json_object_get(spec, "persistent"));
                const Layout *layout = add_weight(reader, is_constant ? &constants : &state, name,
                                                  is_constant ? WEIGHT_CONSTANT : kind);
                value = *map_intern(reader->arena, &reader->weights, name, strlen(name) + 1) =
                    NEW(reader->arena, Value);
                *value = value_of_weight(reader, layout);
            }
            scope_define(scope, field_string(reader, field_object(reader, spec, "arg"), "name"), *value);
        }
    }
    // The rest of the state_dict can be given, although nothing reads it.
    const char *name;
    json_t *payload;
    json_object_foreach (state.config, name, payload)
        if (!map_find(&reader->weights, name, strlen(name) + 1))
            add_weight(reader, &state, name,
                       json_is_true(json_object_get(payload, "is_param")) ? WEIGHT_PARAMETER : WEIGHT_BUFFER);
}
