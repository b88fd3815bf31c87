// A program's inputs and outputs, as the graph's and as the method's ports.
#include "pt2/reader.h"

#include <string.h>

static MethodPort port_of_tensor(Reader *reader, const Layout *layout, int32_t slot) {
    MethodPort port = {
        .slot = slot, .dtype = (braze_dtype)layout->dtype, .rank = layout->sizes.rank, .formula = NO_FORMULA};
    for (int i = 0; i < port.rank; i++) {
        port.sizes[i] = size_formula(reader, layout->sizes.at[i]);
        port.strides[i] = size_formula(reader, layout->strides.at[i]);
    }
    return port;
}

static MethodPort port_of_other(Reader *reader, const Value *value, const char *name) {
    MethodPort port = {.slot = NO_SLOT, .formula = NO_FORMULA};
    const braze_argument *literal = &value->literal;
    if (value->kind == VALUE_SIZE) {
        port.kind = value->is_truth ? BRAZE_ITEM_BOOL : BRAZE_ITEM_INTEGER;
        port.integer = expr_example(value->size);
        port.formula = value->size->op == OP_CONSTANT ? NO_FORMULA : size_formula(reader, value->size);
    } else if (value->kind == VALUE_LITERAL && literal->kind == BRAZE_ARGUMENT_NONE) {
        port.kind = BRAZE_ITEM_NONE;
    } else if (literal->kind == BRAZE_ARGUMENT_BOOL || literal->kind == BRAZE_ARGUMENT_INTEGER) {
        port.kind = literal->kind == BRAZE_ARGUMENT_BOOL ? BRAZE_ITEM_BOOL : BRAZE_ITEM_INTEGER;
        port.integer = literal->integer;
    } else if (literal->kind == BRAZE_ARGUMENT_REAL) {
        port.kind = BRAZE_ITEM_REAL;
        port.real = literal->real;
    } else if (literal->kind == BRAZE_ARGUMENT_STRING) {
        port.kind = BRAZE_ITEM_STRING;
        port.string = literal->string;
    } else if (!reader->refusals.count) {
        reader_unsupported(
            reader, "\"%s\" is not a tensor, a fixed value or an integer that follows from sizes", name);
    }
    return port;
}

static const char *next_name(const Reader *reader, const LeafNames *names, const MethodPorts *ports) {
    if (ports->count == names->count)
        reader_damaged(reader, "it has more inputs or outputs than its tree spec has leaves");
    return names->items[ports->count];
}

// ---- inputs ----

static Value read_tensor_input(Scope *scope, const char *value_name, const char *name) {
    Reader *reader = scope->reader;
    const char *obstacle;
    const Layout *traced = scope_layout(scope, value_name, &obstacle);
    if (!traced)
        reader_unsupported(reader, "Braze cannot take the input \"%s\": %s", name, obstacle);
    const Layout *layout = layout_compact(reader, traced);
    reader->has_compacted_input |= layout->offset != traced->offset;
    for (int i = 0; i < layout->sizes.rank; i++)
        reader->has_compacted_input |=
            !expr_is(layout->sizes.at[i], 1) &&
            expr_example(layout->strides.at[i]) != expr_example(traced->strides.at[i]);
    reader->method->exported_on_gpu |= layout->on_gpu;
    return reader_input(reader, layout, -1);
}

// The graph's inputs pair with the specs by position.
void signature_read_inputs(Scope *scope, json_t *specs, const LeafNames *names) {
    Reader *reader = scope->reader;
    Places places = scope_places(scope, field_array(reader, scope->graph, "inputs"));
    if ((size_t)places.count != json_array_size(specs))
        reader_damaged(reader, "its graph has %d inputs, and its signature %zu", places.count,
                       json_array_size(specs));
    for (int i = 0; i < places.count; i++) {
        json_t *spec;
        const char *kind = field_choice(reader, json_array_get(specs, (size_t)i), &spec);
        const Place *place = &places.items[i];
        bool is_fixed = strcmp(kind, "constant_input") == 0;
        // Only operators that Braze lacks read these.
        if ((strcmp(kind, "token") == 0 || strcmp(kind, "custom_obj") == 0) && place->name)
            scope_define(scope, place->name, (Value){.kind = VALUE_MISSING});
        if (!is_fixed && strcmp(kind, "user_input") != 0)
            continue;
        const char *name = next_name(reader, names, &reader->method->inputs);
        int32_t slot = reader->input_storages.count;
        Value value = !place->name ? scope_read(scope, field_object(reader, spec, is_fixed ? "value" : "arg"))
                      : strcmp(place->kind, "tensor") == 0 ? read_tensor_input(scope, place->name, name)
                                                           : number_from_table(scope, place);
        if (place->name)
            scope_define(scope, place->name, value);
        else if (value.kind == VALUE_TENSOR)
            reader_damaged(reader, "its input \"%s\" is a tensor in the signature, but not in the graph",
                           name);
        MethodPort port = value.kind == VALUE_TENSOR ? port_of_tensor(reader, value.layout, slot)
                                                     : port_of_other(reader, &value, name);
        port.name = name;
        PUSH(reader->arena, reader->method->inputs, port);
        PUSH(reader->arena, reader->leaves, value);
    }
}

// ---- outputs ----

// The input that a mutation's spec names, or NULL if it is another kind.
static const Value *mutated_input(const Scope *scope, const char *kind, json_t *spec) {
    const Reader *reader = scope->reader;
    bool is_users = strcmp(kind, "user_input_mutation") == 0,
         is_buffer = strcmp(kind, "buffer_mutation") == 0;
    if (!is_users && !is_buffer && strcmp(kind, "parameter_mutation") != 0)
        return NULL;
    const char *name = field_string(reader, spec,
                                    is_users    ? "user_input_name"
                                    : is_buffer ? "buffer_name"
                                                : "parameter_name");
    const Value *input = is_users ? map_find(&scope->values, name, strlen(name))
                                  : map_find(&reader->weights, name, strlen(name) + 1);
    if (!input || input->kind != VALUE_TENSOR)
        reader_damaged(reader, "it changes \"%s\", which is not one of its tensors", name);
    return input;
}

// A number that the program computes leaves it in a 0-d tensor. NULL for anything else.
static const Layout *number_layout(Reader *reader, const Value *value) {
    if (value->kind == VALUE_SIZE && value->size->uses & USES_LATE_SYMBOL)
        return layout_scalar(reader, value->is_truth ? DTYPE_BOOL : DTYPE_I64);
    return value->kind == VALUE_NUMBER && reader->has_flow ? value->layout : NULL;
}

static MethodPort port_of_result(Reader *reader, const Value *result, int32_t slot) {
    Dtype dtype = result->layout->dtype;
    braze_graph_output(reader->graph, result->handle);
    if (result->kind == VALUE_TENSOR)
        return port_of_tensor(reader, result->layout, slot);
    return (MethodPort){.kind = dtype == DTYPE_BOOL  ? BRAZE_ITEM_BOOL
                                : dtype == DTYPE_F64 ? BRAZE_ITEM_REAL
                                                     : BRAZE_ITEM_INTEGER,
                        .slot = slot,
                        .formula = NO_FORMULA};
}

void signature_read_outputs(Scope *scope, json_t *specs, Value *results, const LeafNames *names) {
    Reader *reader = scope->reader;
    if ((size_t)results->items.count != json_array_size(specs))
        reader_damaged(reader, "its graph has %d outputs, and its signature %zu", results->items.count,
                       json_array_size(specs));
    // Copies cost nothing, and keep each value as it is while the mutations are applied.
    FOR_EACH (result, results->items) {
        const Layout *number = number_layout(reader, result), *layout = number ? number : result->layout;
        if (layout)
            *result = reader_cast(reader, *result, layout->dtype);
        if (number)
            result->kind = VALUE_NUMBER;
    }
    int32_t slot = 0;
    for (int i = 0; i < results->items.count; i++) {
        json_t *spec;
        const char *kind = field_choice(reader, json_array_get(specs, (size_t)i), &spec);
        const Value *result = &results->items.items[i], *input = mutated_input(scope, kind, spec);
        if (input && result->layout)
            reader_call(reader, "aten.copy_.default", (Named[]){{"self", *input}, {"src", *result}}, 2,
                        input->layout);
        if (input || strcmp(kind, "token") == 0)
            continue;
        if (strcmp(kind, "user_output") != 0)
            reader_unsupported(reader, "it has an output of the kind %s; Braze packages forward passes",
                               kind);
        const char *name = next_name(reader, names, &reader->method->outputs);
        MethodPort port =
            result->layout ? port_of_result(reader, result, slot++) : port_of_other(reader, result, name);
        port.name = name;
        PUSH(reader->arena, reader->method->outputs, port);
    }
}
