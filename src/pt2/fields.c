// Typed access to the JSON, and the two ways to fail.
#include "pt2/reader.h"

void reader_fail(const Reader *reader, braze_code code, const char *format, ...) {
    braze_status cause;
    va_list arguments;
    va_start(arguments, format);
    status_set_list(&cause, code, format, arguments);
    va_end(arguments);
    arena_fail(reader->arena, code, "%s%s: %s", reader->zip->label,
               code == BRAZE_UNSUPPORTED ? "" : " is damaged", cause.message);
}

static json_t *field(const Reader *reader, json_t *object, const char *key, json_type type,
                     const char *wanted) {
    json_t *value = json_object_get(object, key);
    if (!value || json_typeof(value) != type)
        reader_damaged(reader, "a field \"%s\" is missing, or is not %s", key, wanted);
    return value;
}

json_t *field_object(const Reader *reader, json_t *object, const char *key) {
    return field(reader, object, key, JSON_OBJECT, "an object");
}

json_t *field_array(const Reader *reader, json_t *object, const char *key) {
    return field(reader, object, key, JSON_ARRAY, "a list");
}

const char *field_string(const Reader *reader, json_t *object, const char *key) {
    return json_string_value(field(reader, object, key, JSON_STRING, "text"));
}

int64_t field_integer(const Reader *reader, json_t *object, const char *key) {
    return json_integer_value(field(reader, object, key, JSON_INTEGER, "an integer"));
}

const char *field_choice(const Reader *reader, json_t *choice, json_t **value) {
    if (json_object_size(choice) != 1)
        reader_damaged(reader, "a value should be an object with one field");
    void *only = json_object_iter(choice);
    *value = json_object_iter_value(only);
    return json_object_iter_key(only);
}

Dtype field_dtype(json_t *code) {
    static const struct {
        int code;
        Dtype dtype;
    } dtypes[] = {{1, DTYPE_U8},   {2, DTYPE_I8},      {3, DTYPE_I16},     {4, DTYPE_I32},   {5, DTYPE_I64},
                  {6, DTYPE_F16},  {7, DTYPE_F32},     {8, DTYPE_F64},     {12, DTYPE_BOOL}, {13, DTYPE_BF16},
                  {28, DTYPE_U16}, {29, DTYPE_F8E4M3}, {30, DTYPE_F8E5M2}, {34, DTYPE_U32},  {35, DTYPE_U64}};
    for (int i = 0; i < COUNT_OF(dtypes); i++)
        if (dtypes[i].code == json_integer_value(code))
            return dtypes[i].dtype;
    return DTYPE_OPAQUE;
}
