// What the names in a graph stand for, and the arguments that refer to them.
#include "pt2/reader.h"

#include <math.h>
#include <string.h>

static bool is(const char *text, const char *other) {
    return strcmp(text, other) == 0;
}

void scope_define(Scope *scope, const char *name, Value value) {
    Arena *arena = scope->reader->arena;
    if (!*name)
        reader_damaged(scope->reader, "a value has no name");
    *map_intern(arena, &scope->values, name, strlen(name)) = arena_copy(arena, &value, sizeof value);
}

static Value look_up(const Scope *scope, const char *name) {
    const Value *value = map_find(&scope->values, name, strlen(name));
    if (!value)
        reader_damaged(scope->reader, "the value \"%s\" is used before anything gives it", name);
    return *value;
}

const Layout *scope_layout(Scope *scope, const char *name, const char **obstacle) {
    Reader *reader = scope->reader;
    return layout_read(
        reader, field_object(reader, field_object(reader, scope->graph, "tensor_values"), name), obstacle);
}

static double read_real(const Reader *reader, json_t *real) {
    const char *text = json_is_string(real) ? json_string_value(real) : "";
    if (json_is_number(real))
        return json_number_value(real);
    if (is(text, "Infinity") || is(text, "-Infinity"))
        return *text == '-' ? -INFINITY : INFINITY;
    if (!is(text, "NaN"))
        reader_damaged(reader, "a float argument is not a number");
    return NAN;
}

static braze_argument read_literal(const Reader *reader, const char *kind, json_t *value) {
    if (is(kind, "none"))
        return (braze_argument){.kind = BRAZE_ARGUMENT_NONE};
    if (is(kind, "float"))
        return (braze_argument){.kind = BRAZE_ARGUMENT_REAL, .real = read_real(reader, value)};
    if ((is(kind, "int") || is(kind, "bool")) && json_is_boolean(value))
        return (braze_argument){.kind = BRAZE_ARGUMENT_BOOL, .integer = json_is_true(value)};
    // No lowering reads a layout, a memory format or a device: the results' strides tell all.
    if (is(kind, "layout") || is(kind, "memory_format") || is(kind, "device"))
        return (braze_argument){.kind = BRAZE_ARGUMENT_STRING, .string = kind};
    if (is(kind, "int") && json_is_integer(value))
        return (braze_argument){.kind = BRAZE_ARGUMENT_INTEGER, .integer = json_integer_value(value)};
    if (is(kind, "string") && json_is_string(value))
        return (braze_argument){.kind = BRAZE_ARGUMENT_STRING, .string = json_string_value(value)};
    if (is(kind, "scalar_type"))
        return (braze_argument){.kind = BRAZE_ARGUMENT_DTYPE, .integer = field_dtype(value)};
    if (is(kind, "int") || is(kind, "bool") || is(kind, "string"))
        reader_damaged(reader, "an argument is not the %s that it claims to be", kind);
    return (braze_argument){.kind = BRAZE_ARGUMENT_OPAQUE};
}

// A union's key, without "as_".
static const char *kind_of(const Reader *reader, json_t *choice, json_t **value) {
    const char *key = field_choice(reader, choice, value), *kind = after_prefix(key, "as_");
    return kind ? kind : key;
}

// Whether a value of this kind is itself a union: of a name and a literal, or of a tensor and None.
static bool is_choice(const char *kind) {
    return has_prefix(kind, "sym_") || is(kind, "optional_tensor");
}

// NULL unless it refers to a value.
static const char *name_in(const Reader *reader, const char **kind, json_t **value) {
    if (is_choice(*kind))
        *kind = kind_of(reader, *value, value);
    if (is(*kind, "name"))
        return read_literal(reader, "string", *value).string;
    return is(*kind, "tensor") || is(*kind, "custom_obj") ? field_string(reader, *value, "name") : NULL;
}

// The kind of a list's items, or NULL if it is no list.
static const char *item_kind(const Reader *reader, const char *kind, json_t *value) {
    int length = (int)strlen(kind) - 1;
    return json_is_array(value) && length > 0 ? arena_format(reader->arena, "%.*s", length, kind) : NULL;
}

static Value read_item(const Scope *scope, const char *kind, json_t *value) {
    const char *name = name_in(scope->reader, &kind, &value);
    return name ? look_up(scope, name)
                : (Value){VALUE_LITERAL, .literal = read_literal(scope->reader, kind, value)};
}

Value scope_read(Scope *scope, json_t *argument) {
    json_t *value;
    const char *kind = kind_of(scope->reader, argument, &value),
               *items = item_kind(scope->reader, kind, value);
    if (!items)
        return read_item(scope, kind, value);
    Value list = {.kind = VALUE_LIST};
    for (size_t i = 0; i < json_array_size(value); i++)
        PUSH(scope->reader->arena, list.items, read_item(scope, items, json_array_get(value, i)));
    return list;
}

Places scope_places(const Scope *scope, json_t *arguments) {
    const Reader *reader = scope->reader;
    Places places = {0};
    for (size_t i = 0; i < json_array_size(arguments); i++) {
        json_t *value;
        const char *kind = kind_of(reader, json_array_get(arguments, i), &value),
                   *items = item_kind(reader, kind, value);
        for (size_t j = 0; j < (items ? json_array_size(value) : 1); j++) {
            const char *declared = items ? items : kind, *inner = declared;
            json_t *item = items ? json_array_get(value, j) : value;
            const char *name = name_in(reader, &inner, &item);
            PUSH(reader->arena, places, (Place){name, is(inner, "tensor") ? inner : declared});
        }
    }
    return places;
}

void scope_bind(Scope *scope, json_t *arguments, const Value *list) {
    Places places = scope_places(scope, arguments);
    if (list && list->items.count != places.count)
        reader_damaged(scope->reader, "a region has %d values where %d belong", list->items.count,
                       places.count);
    for (int i = 0; i < places.count; i++)
        if (places.items[i].name)
            scope_define(scope, places.items[i].name,
                         list ? list->items.items[i] : (Value){.kind = VALUE_MISSING});
}

void value_flatten(Arena *arena, Value value, Value *list) {
    if (value.kind != VALUE_LIST)
        PUSH(arena, list->items, value);
    FOR_EACH (item, value.items)
        PUSH(arena, list->items, *item);
}

bool value_is_missing(const Value *value) {
    FOR_EACH (item, value->items)
        if (item->kind == VALUE_MISSING)
            return true;
    return value->kind == VALUE_MISSING;
}

Expr *value_size(const Reader *reader, const Value *value) {
    braze_argument_kind kind = value->literal.kind;
    bool is_fixed =
        value->kind == VALUE_LITERAL && (kind == BRAZE_ARGUMENT_INTEGER || kind == BRAZE_ARGUMENT_BOOL);
    return is_fixed ? expr_index(reader->pool, value->literal.integer) : value->size;
}

braze_argument value_argument(Reader *reader, const char *name, const Value *value) {
    braze_argument argument = value->literal;
    if (value->kind == VALUE_TENSOR || value->kind == VALUE_NUMBER) {
        argument = (braze_argument){.kind = BRAZE_ARGUMENT_TENSOR, .integer = value->handle};
    } else if (value->kind == VALUE_SIZE) {
        argument = (braze_argument){.kind = BRAZE_ARGUMENT_SIZE, .integer = size_handle(reader, value->size)};
    } else if (value->kind == VALUE_LIST) {
        braze_argument *items = NEW_ARRAY(reader->arena, braze_argument, value->items.count);
        for (int i = 0; i < value->items.count; i++)
            items[i] = value_argument(reader, NULL, &value->items.items[i]);
        argument = (braze_argument){.kind = BRAZE_ARGUMENT_LIST, .count = value->items.count, .items = items};
    }
    argument.name = name;
    return argument;
}
