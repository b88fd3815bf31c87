#include "codegen/emitter.h"

typedef struct Binding {
    const char *name;
    const Scope *scope;
} Binding;

void begin_function(Emitter *emitter) {
    emitter->body = text_create(emitter->arena);
    emitter->body.indent = 1;
    emitter->scope = NEW(emitter->arena, Scope);
    for (int form = 0; form < FORM_COUNT; form++)
        emitter->bindings[form] = (Map){0};
    emitter->preamble.count = 0;
    emitter->fetched = (Map){0};
    emitter->variable_count = 0;
    emitter->vector_axis = NO_AXIS;
    emitter->lane_step = 1;
    emitter->row_offset = NULL;
    emitter->index_type = "int64_t";
    emitter->has_tail = false;
}

void end_function(Emitter *emitter, const char *signature) {
    text_line(&emitter->text, "%s {", signature);
    FOR_EACH (line, emitter->preamble)
        text_line(&emitter->text, "%s", *line);
    text_append(&emitter->text, emitter->body.data, emitter->body.length);
    text_line(&emitter->text, "}");
    text_print(&emitter->text, "\n");
}

void open_scope(Emitter *emitter, uint32_t axes) {
    Scope *scope = NEW(emitter->arena, Scope);
    *scope = (Scope){.outer = emitter->scope, .axes = emitter->scope->axes | axes};
    emitter->scope = scope;
}

void close_scope_then(Emitter *emitter, const char *rest) {
    emitter->scope->closed = true;
    emitter->scope = emitter->scope->outer;
    LINE(emitter, "}%s", rest);
}

void close_scope(Emitter *emitter) {
    close_scope_then(emitter, "");
}

const char *find_binding(const Emitter *emitter, Form form, const void *key) {
    const Binding *binding = map_get(&emitter->bindings[form], key);
    return binding && !binding->scope->closed ? binding->name : NULL;
}

void add_binding(Emitter *emitter, Form form, const void *key, const char *name) {
    Binding *binding = NEW(emitter->arena, Binding);
    *binding = (Binding){name, emitter->scope};
    map_put(emitter->arena, &emitter->bindings[form], key, binding);
}

const char *declare(Emitter *emitter, const char *type, const char *value) {
    const char *name = FORMAT(emitter, "t%d", emitter->variable_count++);
    LINE(emitter, "%s %s = %s;", type, name, value);
    return name;
}

const char *buffer_name(Emitter *emitter, const Node *node) {
    const Buffer *buffer = emitter->schedule->values[node->id].buffer;
    char *name = map_get(&emitter->fetched, buffer);
    if (name)
        return name;
    const Arguments *arguments = &emitter->code->arguments;
    int number = argument_number(arguments, buffer);
    bool written = number < arguments->written;
    name = FORMAT(emitter, "%s%d", written ? "out" : "in", number);
    PUSH(emitter->arena, emitter->preamble,
         FORMAT(emitter, on_gpu(emitter) ? "%s%s *%s = buffer%d;" : "%s%s *%s = call->buffers[%d];",
                written ? "" : "const ", element_type(node->dtype), name, number));
    map_put(emitter->arena, &emitter->fetched, buffer, name);
    return name;
}

const char *symbol_name(Emitter *emitter, const Expr *symbol) {
    char *name = map_get(&emitter->fetched, symbol);
    if (name)
        return name;
    int number = (int)symbol->integer;
    name = FORMAT(emitter, "s%d", number);
    const char *value = FORMAT(emitter, on_gpu(emitter) ? "symbol%d" : "call->symbols[%d]", number);
    PUSH(emitter->arena, emitter->preamble,
         symbol->dtype == DTYPE_INDEX ? FORMAT(emitter, "%s %s = %s;", emitter->index_type, name, value)
                                      : FORMAT(emitter, "double %s = f64_from_bits(%s);", name, value));
    map_put(emitter->arena, &emitter->fetched, symbol, name);
    return name;
}

static bool in_vector_loop(const Emitter *emitter) {
    return emitter->vector_axis != NO_AXIS && emitter->scope->axes & 1U << emitter->vector_axis;
}

const char *active_count(const Emitter *emitter) {
    return emitter->has_tail && in_vector_loop(emitter) ? "n" : "LANES";
}

bool varies(const Emitter *emitter, const Expr *expr) {
    return emitter->vector_axis != NO_AXIS && expr->axes & 1U << emitter->vector_axis;
}

const char *register_of(Dtype dtype) {
    if (dtype_is_float(dtype))
        return dtype_name(dtype_for_arithmetic(dtype));
    if (dtype == DTYPE_BOOL || dtype == DTYPE_U64)
        return dtype_name(dtype);
    return dtype == DTYPE_U32 || dtype_bytes(dtype) == 8 ? "i64" : "i32";
}

// The prelude's loads and stores give the bits their meaning, so only the width matters here.
const char *element_type(Dtype dtype) {
    static const char *const integers[] = {[1] = "int8_t", [2] = "int16_t", [4] = "int32_t", [8] = "int64_t"};
    if (dtype == DTYPE_F32 || dtype == DTYPE_F64)
        return dtype == DTYPE_F32 ? "float" : "double";
    return integers[dtype_bytes(dtype)];
}
