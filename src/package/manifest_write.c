// Every value belongs to the arena, so containers take new references ("O", and the functions without _new).
#include "package/json.h"
#include "package/manifest.h"

#include <inttypes.h>
#include <math.h>

// ---- values ----

static json_t *pack(Arena *arena, const char *format, ...) {
    json_error_t error;
    va_list arguments;
    va_start(arguments, format);
    json_lacked_memory();
    json_t *value = json_vpack_ex(&error, 0, format, arguments);
    va_end(arguments);
    if (json_lacked_memory()) {
        json_decref(value);
        json_keep(arena, NULL);
    }
    if (!value)
        arena_fail(arena, BRAZE_INVALID_ARGUMENT, "a name or the metadata cannot be stored: %s", error.text);
    return json_keep(arena, value);
}

static void append(Arena *arena, json_t *list, json_t *item) {
    if (json_array_append(list, item) != 0)
        json_keep(arena, NULL);
}

static void merge(Arena *arena, json_t *object, json_t *more) {
    if (json_object_update(object, more) != 0)
        json_keep(arena, NULL);
}

// Null for -1.
static json_t *position(Arena *arena, int32_t number) {
    return number < 0 ? json_null() : pack(arena, "i", number);
}

static json_t *positions(Arena *arena, const int32_t *numbers, int count) {
    json_t *list = pack(arena, "[]");
    for (int i = 0; i < count; i++)
        append(arena, list, position(arena, numbers[i]));
    return list;
}

static json_t *integers(Arena *arena, const int64_t *numbers, int count) {
    json_t *list = pack(arena, "[]");
    for (int i = 0; i < count; i++)
        append(arena, list, pack(arena, "I", (json_int_t)numbers[i]));
    return list;
}

// Null unless it is true, which "O*" then leaves out.
static json_t *if_true(bool flag) {
    return flag ? json_true() : NULL;
}

static json_t *write_metadata(Arena *arena, const ManifestPairs *pairs) {
    json_t *object = pack(arena, "{}");
    FOR_EACH (pair, *pairs)
        merge(arena, object, pack(arena, "{ss}", pair->key, pair->value));
    return object;
}

// ---- methods ----

static json_t *write_shape(Arena *arena, const Method *method, const MethodPort *port) {
    json_t *shape = pack(arena, "[]");
    for (int i = 0; i < port->rank; i++) {
        const Formula *size = port->sizes[i] == NO_FORMULA ? NULL : &method->formulas.items[port->sizes[i]];
        append(arena, shape,
               !size ? json_null()
               : size->kind == FORMULA_CONSTANT
                   ? pack(arena, "I", (json_int_t)size->left)
                   : pack(arena, "s", phrase_of_formula(method, port->sizes[i]).text));
    }
    return shape;
}

static json_t *write_fixed_value(Arena *arena, const MethodPort *port) {
    switch (port->kind) {
    case BRAZE_ITEM_BOOL:
        return json_boolean(port->integer);
    case BRAZE_ITEM_INTEGER:
        return pack(arena, "I", (json_int_t)port->integer);
    case BRAZE_ITEM_REAL:
        return isfinite(port->real) ? pack(arena, "f", port->real)
                                    : pack(arena, "s",
                                           isnan(port->real) ? "nan"
                                           : port->real < 0  ? "-inf"
                                                             : "inf");
    case BRAZE_ITEM_STRING:
        return pack(arena, "s", port->string);
    default:
        return json_null();
    }
}

static json_t *write_ports(Arena *arena, const Method *method, const MethodPorts *ports) {
    json_t *list = pack(arena, "[]");
    FOR_EACH (port, *ports) {
        json_t *object;
        if (port->kind == BRAZE_ITEM_TENSOR)
            object =
                pack(arena, "{ss sO sO sO sO sO*}", "dtype", braze_dtype_name(port->dtype), "shape",
                     write_shape(arena, method, port), "sizes", positions(arena, port->sizes, port->rank),
                     "strides", positions(arena, port->strides, port->rank), "slot",
                     position(arena, port->slot), "written", if_true(port->written));
        else if (port->slot != NO_SLOT)
            object = pack(arena, "{si}", "slot", port->slot);
        else if (port->formula != NO_FORMULA)
            object = pack(arena, "{si}", "formula", port->formula);
        else
            object = pack(arena, "{sO}", "value", write_fixed_value(arena, port));
        merge(arena, object, pack(arena, "{ss ss}", "name", port->name, "kind", item_kind_names[port->kind]));
        append(arena, list, object);
    }
    return list;
}

static json_t *write_weights(Arena *arena, const Method *method) {
    json_t *list = pack(arena, "[]");
    FOR_EACH (weight, method->weights) {
        const braze_tensor *view = &weight->view;
        append(arena, list,
               pack(arena, "{ss ss ss sO sO sI si sO sO*}", "name", weight->name, "kind",
                    weight_kind_names[weight->kind], "dtype", braze_dtype_name(view->dtype), "sizes",
                    integers(arena, view->sizes, view->rank), "strides",
                    integers(arena, view->strides, view->rank), "offset", (json_int_t)weight->offset,
                    "storage", weight->storage, "slot", position(arena, weight->slot), "state",
                    if_true(weight->is_state)));
    }
    return list;
}

static json_t *write_conditions(Arena *arena, const Method *method) {
    json_t *symbols = pack(arena, "[]"), *formulas = pack(arena, "[]"), *guards = pack(arena, "[]");
    FOR_EACH (symbol, method->symbols)
        append(
            arena, symbols,
            pack(arena, "{ss sI sO sI}", "name", symbol->name, "minimum", (json_int_t)symbol->minimum,
                 "maximum",
                 symbol->maximum == INT64_MAX ? json_null() : pack(arena, "I", (json_int_t)symbol->maximum),
                 "example", (json_int_t)symbol->example));
    FOR_EACH (formula, method->formulas)
        append(arena, formulas,
               pack(arena, formula->kind <= FORMULA_SYMBOL ? "[sI]" : "[sII]",
                    formula_kind_names[formula->kind], (json_int_t)formula->left,
                    (json_int_t)formula->right));
    FOR_EACH (guard, method->guards)
        append(arena, guards, pack(arena, "{si ss}", "holds", guard->holds, "text", guard->text));
    return pack(arena, "{sO sO sO}", "symbols", symbols, "formulas", formulas, "guards", guards);
}

static json_t *write_method(Arena *arena, const ManifestMethod *entry) {
    const Method *method = &entry->signature;
    json_t *names = pack(arena, "[]"), *programs = pack(arena, "[]");
    FOR_EACH (name, method->argument_names)
        append(arena, names, pack(arena, "s", *name));
    FOR_EACH (program, entry->programs)
        append(arena, programs,
               pack(arena, "{ss ss* ss ss* sI sI sI sI}", "target", program->target, "machine",
                    program->machine, "entry", program->entry, "live_entry", program->live_entry, "kernels",
                    (json_int_t)program->kernels, "scratch_bytes", (json_int_t)program->scratch_bytes,
                    "prepared_bytes", (json_int_t)program->prepared_bytes, "peak_bytes",
                    (json_int_t)program->peak_bytes));
    json_t *object = write_conditions(arena, method);
    merge(arena, object,
          pack(arena, "{ss ss sO sO ss? ss? sO sO sO sO sO}", "name", method->name, "exported_on",
               method->exported_on_gpu ? "cuda" : "cpu", "metadata", write_metadata(arena, &entry->metadata),
               "argument_names", names, "input_tree", method->input_tree, "output_tree", method->output_tree,
               "inputs", write_ports(arena, method, &method->inputs), "outputs",
               write_ports(arena, method, &method->outputs), "weights", write_weights(arena, method),
               "seed_slot", position(arena, method->seed_slot), "programs", programs));
    return object;
}

// ---- the package ----

static json_t *write_storage(Arena *arena, const ManifestStorage *storage) {
    const char *hash =
        arena_format(arena, "%016" PRIx64 "%016" PRIx64, storage->hash.high, storage->hash.low);
    return pack(arena, "{sI ss* ss* sO*}", "bytes", (json_int_t)storage->bytes, "entry", storage->entry,
                "hash", storage->entry ? hash : NULL, "zeros", if_true(storage->is_zeros));
}

const char *manifest_write(Arena *arena, const Manifest *manifest) {
    json_t *storages = pack(arena, "[]"), *methods = pack(arena, "[]");
    FOR_EACH (storage, manifest->storages)
        append(arena, storages, write_storage(arena, storage));
    FOR_EACH (method, manifest->methods)
        append(arena, methods, write_method(arena, method));
    json_t *root =
        pack(arena, "{ss si ss s[] sO sb sO sO}", "format", "brz", "version", MANIFEST_VERSION, "producer",
             "braze " BRAZE_VERSION, "requires", "metadata", write_metadata(arena, &manifest->metadata),
             "deterministic", manifest->deterministic, "storages", storages, "methods", methods);
    size_t flags = JSON_COMPACT | JSON_SORT_KEYS, length = json_dumpb(root, NULL, 0, flags);
    if (length > JSON_MOST_BYTES)
        arena_fail(arena, BRAZE_UNSUPPORTED, "the manifest would be larger than the limit of %d bytes",
                   JSON_MOST_BYTES);
    char *text = arena_allocate(arena, length + 1, 1);
    if (!length || json_dumpb(root, text, length, flags) != length)
        json_keep(arena, NULL);
    return text;
}
