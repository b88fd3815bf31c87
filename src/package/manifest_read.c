#include "package/json.h"
#include "package/manifest.h"
#include "package/tensor.h"

#include <stdlib.h>
#include <string.h>

const char *const item_kind_names[] = {"tensor", "none", "bool", "integer", "real", "string", NULL};
const char *const weight_kind_names[] = {"parameter", "buffer", "constant", NULL};
const char *const formula_kind_names[] = {"constant",     "symbol", "add",     "multiply",
                                          "floor_divide", "modulo", "minimum", "maximum",
                                          "equal",        "less",   NULL};

// ---- values ----

static void require(const ZipFile *zip, bool holds, const char *what) {
    if (!holds)
        arena_fail(zip->arena, BRAZE_INVALID_ARGUMENT, "%s is damaged: its manifest has a wrong %s",
                   zip->label, what);
}

static _Noreturn void refuse_newer(const ZipFile *zip, const char *what, const char *name) {
    arena_fail(zip->arena, BRAZE_UNSUPPORTED,
               "%s needs a newer Braze than %s, which does not know the %s \"%s\"", zip->label, BRAZE_VERSION,
               what, name);
}

// The strings that it hands out last as long as the arena, which keeps the whole document.
static void unpack(const ZipFile *zip, json_t *value, const char *format, ...) {
    json_error_t error;
    va_list arguments;
    va_start(arguments, format);
    int failed = json_vunpack_ex(value, &error, 0, format, arguments);
    va_end(arguments);
    if (failed && json_error_code(&error) == json_error_out_of_memory)
        json_keep(zip->arena, NULL);
    if (failed)
        arena_fail(zip->arena, BRAZE_INVALID_ARGUMENT, "%s is damaged: in its manifest: %s", zip->label,
                   error.text);
}

static json_t *list_of(const ZipFile *zip, const json_t *object, const char *key) {
    json_t *list = json_object_get(object, key);
    require(zip, json_is_array(list), key);
    return list;
}

#define FOR_EACH_IN(item, zip, object, key)                           \
    for (json_t *list = list_of(zip, object, key); list; list = NULL) \
        for (size_t place = 0; ((item) = json_array_get(list, place)); place++)

static int find_name(const ZipFile *zip, const char *const *names, const char *name, const char *what) {
    for (int i = 0; names[i]; i++)
        if (strcmp(names[i], name) == 0)
            return i;
    refuse_newer(zip, what, name);
}

static braze_dtype find_dtype(const ZipFile *zip, const char *name) {
    for (braze_dtype dtype = 0; dtype < BRAZE_OPAQUE; dtype++)
        if (strcmp(braze_dtype_name(dtype), name) == 0)
            return dtype;
    refuse_newer(zip, "dtype", name);
}

// A position in a table of `count` items, or -1 for null if `optional`.
static int32_t read_position(const ZipFile *zip, const json_t *value, int count, bool optional,
                             const char *what) {
    if (optional && (!value || json_is_null(value)))
        return -1;
    require(zip,
            json_is_integer(value) && json_integer_value(value) >= 0 && json_integer_value(value) < count,
            what);
    return (int32_t)json_integer_value(value);
}

static int32_t read_rank(const ZipFile *zip, const json_t *object) {
    size_t rank = json_array_size(list_of(zip, object, "sizes"));
    require(zip, rank <= BRAZE_MAX_RANK && rank == json_array_size(list_of(zip, object, "strides")), "rank");
    return (int32_t)rank;
}

static ManifestPairs read_metadata(const ZipFile *zip, const json_t *object) {
    ManifestPairs pairs = {0};
    const char *key;
    json_t *value;
    json_object_foreach (json_object_get(object, "metadata"), key, value) {
        require(zip, json_is_string(value), "value in its metadata");
        PUSH(zip->arena, pairs, (ManifestPair){key, json_string_value(value)});
    }
    return pairs;
}

static const ZipEntry *require_entry(const ZipFile *zip, const char *name) {
    const ZipEntry *entry = zipfile_find(zip, name);
    if (!entry)
        arena_fail(zip->arena, BRAZE_INVALID_ARGUMENT, "%s is damaged: its entry %s is missing", zip->label,
                   name);
    return entry;
}

// ---- methods ----

static Formula read_formula(const ZipFile *zip, const Method *method, json_t *value) {
    const char *kind;
    json_int_t left;
    unpack(zip, value, "[sI]", &kind, &left);
    Formula formula = {(FormulaKind)find_name(zip, formula_kind_names, kind, "operator"), left, 0};
    if (formula.kind == FORMULA_CONSTANT)
        return formula;
    bool is_symbol = formula.kind == FORMULA_SYMBOL;
    int count = is_symbol ? method->symbols.count : method->formulas.count;
    formula.left = read_position(zip, json_array_get(value, 1), count, false, "formula");
    formula.right = is_symbol ? 0 : read_position(zip, json_array_get(value, 2), count, false, "formula");
    return formula;
}

static void read_fixed_value(const ZipFile *zip, MethodPort *port, const json_t *value) {
    if (port->kind == BRAZE_ITEM_BOOL) {
        require(zip, json_is_boolean(value), "bool");
        port->integer = json_is_true(value);
    } else if (port->kind == BRAZE_ITEM_INTEGER) {
        require(zip, json_is_integer(value), "integer");
        port->integer = json_integer_value(value);
    } else if (port->kind == BRAZE_ITEM_REAL) {
        require(zip, json_is_number(value) || json_is_string(value), "real");
        port->real =
            json_is_number(value) ? json_number_value(value) : strtod(json_string_value(value), NULL);
    } else if (port->kind == BRAZE_ITEM_STRING) {
        require(zip, json_is_string(value), "string");
        port->string = json_string_value(value);
    }
}

static MethodPort read_port(const ZipFile *zip, const Method *method, json_t *object, bool is_output) {
    MethodPort port = {.slot = NO_SLOT, .formula = NO_FORMULA};
    const char *kind, *dtype;
    int formulas = method->formulas.count, written = 0;
    unpack(zip, object, "{ss ss}", "name", &port.name, "kind", &kind);
    port.kind = (braze_item_kind)find_name(zip, item_kind_names, kind, "kind of argument");
    if (port.kind != BRAZE_ITEM_TENSOR) {
        port.formula = read_position(zip, json_object_get(object, "formula"), formulas, true, "formula");
        if (is_output && port.kind >= BRAZE_ITEM_BOOL && port.kind <= BRAZE_ITEM_REAL)
            port.slot = read_position(zip, json_object_get(object, "slot"), INT32_MAX, true, "slot");
        if (port.formula == NO_FORMULA && port.slot == NO_SLOT)
            read_fixed_value(zip, &port, json_object_get(object, "value"));
        return port;
    }
    unpack(zip, object, "{ss s?b}", "dtype", &dtype, "written", &written);
    port.dtype = find_dtype(zip, dtype);
    port.written = written;
    port.slot = read_position(zip, json_object_get(object, "slot"), INT32_MAX, !is_output, "slot");
    port.rank = read_rank(zip, object);
    const json_t *sizes = json_object_get(object, "sizes"), *strides = json_object_get(object, "strides");
    for (int i = 0; i < port.rank; i++) {
        port.sizes[i] = read_position(zip, json_array_get(sizes, (size_t)i), formulas, is_output, "size");
        port.strides[i] =
            read_position(zip, json_array_get(strides, (size_t)i), formulas, is_output, "stride");
    }
    return port;
}

static int64_t read_count(const ZipFile *zip, const json_t *value, const char *what) {
    require(zip, json_is_integer(value) && json_integer_value(value) >= 0, what);
    return json_integer_value(value);
}

static MethodWeight read_weight(const ZipFile *zip, const Manifest *manifest, json_t *object) {
    MethodWeight weight = {.view.rank = read_rank(zip, object)};
    const char *kind, *dtype;
    int is_state = 0;
    unpack(zip, object, "{ss ss ss s?b}", "name", &weight.name, "kind", &kind, "dtype", &dtype, "state",
           &is_state);
    weight.kind = (WeightKind)find_name(zip, weight_kind_names, kind, "kind of weight");
    weight.view.dtype = find_dtype(zip, dtype);
    weight.is_state = is_state;
    weight.slot = read_position(zip, json_object_get(object, "slot"), INT32_MAX, true, "slot");
    weight.storage =
        read_position(zip, json_object_get(object, "storage"), manifest->storages.count, false, "storage");
    weight.offset = read_count(zip, json_object_get(object, "offset"), "offset");
    const json_t *sizes = json_object_get(object, "sizes"), *strides = json_object_get(object, "strides");
    for (int i = 0; i < weight.view.rank; i++) {
        weight.view.sizes[i] = read_count(zip, json_array_get(sizes, (size_t)i), "size");
        weight.view.strides[i] = read_count(zip, json_array_get(strides, (size_t)i), "stride");
    }
    require(zip, tensor_fits(&weight.view, weight.offset, manifest->storages.items[weight.storage].bytes),
            "view of a storage");
    return weight;
}

static ManifestProgram read_program(const ZipFile *zip, json_t *object) {
    ManifestProgram program = {0};
    unpack(zip, object, "{ss s?s ss s?s}", "target", &program.target, "machine", &program.machine, "entry",
           &program.entry, "live_entry", &program.live_entry);
    require_entry(zip, program.entry);
    if (program.live_entry)
        require_entry(zip, program.live_entry);
    return program;
}

static void read_conditions(const ZipFile *zip, Method *method, json_t *object) {
    json_t *item;
    FOR_EACH_IN (item, zip, object, "symbols") {
        const char *name;
        json_int_t minimum, example;
        json_t *maximum;
        unpack(zip, item, "{ss sI so sI}", "name", &name, "minimum", &minimum, "maximum", &maximum, "example",
               &example);
        require(zip, json_is_null(maximum) || json_is_integer(maximum), "maximum");
        PUSH(zip->arena, method->symbols,
             (MethodSymbol){name, minimum, json_is_null(maximum) ? INT64_MAX : json_integer_value(maximum),
                            example});
    }
    FOR_EACH_IN (item, zip, object, "formulas")
        PUSH(zip->arena, method->formulas, read_formula(zip, method, item));
    FOR_EACH_IN (item, zip, object, "guards") {
        MethodGuard guard = {
            read_position(zip, json_object_get(item, "holds"), method->formulas.count, false, "guard"), NULL};
        unpack(zip, item, "{ss}", "text", &guard.text);
        PUSH(zip->arena, method->guards, guard);
    }
}

static ManifestMethod read_method(const ZipFile *zip, const Manifest *manifest, json_t *object) {
    ManifestMethod entry = {.metadata = read_metadata(zip, object)};
    Method *method = &entry.signature;
    unpack(zip, object, "{ss}", "name", &method->name);
    method->seed_slot = read_position(zip, json_object_get(object, "seed_slot"), INT32_MAX, true, "slot");
    read_conditions(zip, method, object);
    json_t *item;
    FOR_EACH_IN (item, zip, object, "inputs")
        PUSH(zip->arena, method->inputs, read_port(zip, method, item, false));
    FOR_EACH_IN (item, zip, object, "outputs")
        PUSH(zip->arena, method->outputs, read_port(zip, method, item, true));
    FOR_EACH_IN (item, zip, object, "weights")
        PUSH(zip->arena, method->weights, read_weight(zip, manifest, item));
    FOR_EACH_IN (item, zip, object, "programs")
        PUSH(zip->arena, entry.programs, read_program(zip, item));
    return entry;
}

// ---- the package ----

static uint64_t read_hexadecimal(const char *digits) {
    char half[17] = "";
    return strtoull(memcpy(half, digits, sizeof half - 1), NULL, 16);
}

static ManifestStorage read_storage(const ZipFile *zip, json_t *object) {
    ManifestStorage storage = {.bytes = read_count(zip, json_object_get(object, "bytes"), "storage")};
    const char *hash = "";
    int is_zeros = 0;
    unpack(zip, object, "{s?s s?s s?b}", "entry", &storage.entry, "hash", &hash, "zeros", &is_zeros);
    storage.is_zeros = is_zeros;
    if (storage.entry) {
        require(zip, strlen(hash) == 2 * sizeof(Hash), "hash");
        storage.hash = (Hash){read_hexadecimal(hash), read_hexadecimal(hash + sizeof(Hash))};
        require(zip, require_entry(zip, storage.entry)->bytes == storage.bytes, "size for an entry");
    }
    return storage;
}

static _Noreturn void refuse_stranger(const ZipFile *zip) {
    const char *cause = "is damaged, or not a Braze package: it has no " MANIFEST_ENTRY;
    if (zipfile_find(zip, "archive_format"))
        cause = "is an exported program, not a Braze package. Compile it first, with `braze compile` or "
                "braze.package";
    FOR_EACH (entry, zip->entries)
        if (strstr(entry->name, "aotinductor/"))
            cause =
                "is an AOTInductor package, not a Braze package. Export the model again, and compile that "
                "with `braze compile` or braze.package";
    arena_fail(zip->arena, BRAZE_INVALID_ARGUMENT, "%s %s", zip->label, cause);
}

static void check_version(const ZipFile *zip, json_t *root) {
    const char *format = json_string_value(json_object_get(root, "format"));
    if (!format || strcmp(format, "brz") != 0)
        arena_fail(zip->arena, BRAZE_INVALID_ARGUMENT,
                   "%s is not a Braze package: its %s is another program's", zip->label, MANIFEST_ENTRY);
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    require(zip, version >= 1, "version");
    if (version > MANIFEST_VERSION)
        arena_fail(zip->arena, BRAZE_UNSUPPORTED,
                   "%s has a newer format, version %lld; Braze %s reads up to version %d. Upgrade Braze",
                   zip->label, (long long)version, BRAZE_VERSION, MANIFEST_VERSION);
    json_t *feature;
    FOR_EACH_IN (feature, zip, root, "requires")
        refuse_newer(zip, "feature", json_is_string(feature) ? json_string_value(feature) : "");
}

Manifest manifest_read(ZipFile *zip) {
    ZipEntry *entry = zipfile_find(zip, MANIFEST_ENTRY);
    if (!entry)
        refuse_stranger(zip);
    json_t *root = json_from_entry(zip, entry), *item;
    check_version(zip, root);
    Manifest manifest = {.metadata = read_metadata(zip, root),
                         .deterministic = json_is_true(json_object_get(root, "deterministic"))};
    FOR_EACH_IN (item, zip, root, "storages")
        PUSH(zip->arena, manifest.storages, read_storage(zip, item));
    FOR_EACH_IN (item, zip, root, "methods")
        PUSH(zip->arena, manifest.methods, read_method(zip, &manifest, item));
    return manifest;
}
