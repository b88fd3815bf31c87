// Sizes that depend on data. PyTorch names them u0, u1 and so on, and the first call to mention one sets it.
#include "pt2/reader.h"

#include <string.h>

enum { MAX_LATE_SYMBOLS = 1 << 16, TYPICAL_SIZE = 256 };

// `name` may be any text, for a size that is written just so.
static Expr *add_symbol(Reader *reader, const char *name) {
    if (reader->pool->symbols.count >= MAX_LATE_SYMBOLS)
        reader_unsupported(reader, "it has more than the limit of %d sizes that depend on data",
                           MAX_LATE_SYMBOLS);
    json_t *range = json_object_get(json_object_get(reader->program, "range_constraints"), name);
    json_t *low = json_object_get(range, "min_val"), *high = json_object_get(range, "max_val");
    braze_symbol symbol = {json_is_integer(low) ? json_integer_value(low) : INT64_MIN,
                           json_is_integer(high) ? json_integer_value(high) : INT64_MAX, .late = true,
                           .read_back = true};
    if (symbol.minimum > symbol.maximum)
        reader_damaged(reader, "the range of %s is empty", name);
    symbol.example = symbol.minimum > TYPICAL_SIZE   ? symbol.minimum
                     : symbol.maximum < TYPICAL_SIZE ? symbol.maximum
                                                     : TYPICAL_SIZE;
    PUSH(reader->arena, reader->pool->symbols, symbol);
    Expr *added = expr_symbol(reader->pool, reader->pool->symbols.count - 1);
    size_share_symbol(reader, added);
    *map_intern(reader->arena, &reader->symbols, name, strlen(name)) = added;
    PUSH(reader->arena, reader->late_names, name);
    reader->parsed = (Map){0};
    return added;
}

// NULL for a plain integer.
static const char *text_of(json_t *size) {
    return json_string_value(json_object_get(json_object_get(size, "as_expr"), "expr_str"));
}

static bool declare_new(Reader *reader, json_t *size) {
    static const char opening[] = "Symbol('u";
    int known = reader->late_names.count;
    for (const char *at = text_of(size); reader->has_flow && at && (at = strstr(at, opening));) {
        at += strlen(opening) - 1;
        size_t length = strcspn(at, "'");
        if (!map_find(&reader->symbols, at, length))
            add_symbol(reader, arena_format(reader->arena, "%.*s", (int)length, at));
    }
    return reader->late_names.count > known;
}

bool late_declare_tensor(Scope *scope, const char *name) {
    json_t *meta = json_object_get(json_object_get(scope->graph, "tensor_values"), name);
    json_t *sizes = json_object_get(meta, "sizes");
    bool any = declare_new(scope->reader, json_object_get(meta, "storage_offset"));
    for (size_t i = 0; i < json_array_size(sizes); i++)
        any |= declare_new(scope->reader, json_array_get(sizes, i));
    return any;
}

void late_forget(Reader *reader, int kept) {
    while (reader->late_names.count > kept) {
        const char *name = reader->late_names.items[--reader->late_names.count];
        *map_intern(reader->arena, &reader->symbols, name, strlen(name)) = NULL;
        reader->parsed = (Map){0};
    }
}

// What Braze cannot compute from symbols gets one of its own.
Value late_read(Scope *scope, const Place *place, Value source) {
    Reader *reader = scope->reader;
    json_t *entry = field_object(reader, field_object(reader, scope->graph, "sym_int_values"), place->name);
    const char *text = text_of(entry);
    if (source.kind == VALUE_TENSOR || (text && has_prefix(text, "Symbol(")))
        declare_new(reader, entry);
    Value result = {VALUE_SIZE, .size = size_read(reader, entry), .follows_data = true};
    if (!result.size)
        result.size = add_symbol(reader, field_string(reader, json_object_get(entry, "as_expr"), "expr_str"));
    reader_call_many(reader, "braze.define.default", (Named[]){{"self", source}, {"result", result}}, 2,
                     &(Layouts){0});
    return result;
}

void late_require(const Scope *scope, Expr *truth, const char *text) {
    if (!(truth->uses & USES_LATE_SYMBOL) && !scope->may_be_skipped) {
        size_require(scope->reader, truth, text);
        return;
    }
    const Named inputs[] = {
        {"self", {VALUE_SIZE, .size = truth}},
        {"assert_msg", {VALUE_LITERAL, .literal = {.kind = BRAZE_ARGUMENT_STRING, .string = text}}}};
    if (truth->low <= 0)
        reader_call_many(scope->reader, "aten._assert_scalar.default", inputs, COUNT_OF(inputs),
                         &(Layouts){0});
}
