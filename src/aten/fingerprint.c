// Every list is preceded by its length, so different graphs never give the same bytes.
#include "aten/capture.h"
#include "aten/supplied.h"

#include <string.h>

static void put_integer(Text *text, int64_t value) {
    text_append(text, &value, sizeof value);
}

static void put_string(Text *text, const char *string) {
    text_append(text, string, strlen(string) + 1);
}

static void put_handles(Text *text, const int32_t *handles, int count) {
    put_integer(text, count);
    for (int i = 0; i < count; i++)
        put_integer(text, handles[i]);
}

static void put_arguments(Text *text, const braze_argument *arguments, int count) {
    put_integer(text, count);
    for (int i = 0; i < count; i++) {
        const braze_argument *argument = &arguments[i];
        put_string(text, argument->name ? argument->name : "");
        put_integer(text, argument->kind);
        if (argument->kind == BRAZE_ARGUMENT_LIST)
            put_arguments(text, argument->items, argument->count);
        else if (argument->kind == BRAZE_ARGUMENT_STRING)
            put_string(text, argument->string);
        else
            put_integer(text, argument->integer); // a real's bits too
    }
}

void aten_fingerprint(const braze_graph *graph, Text *text) {
    put_integer(text, graph->releases_inputs);
    put_integer(text, graph->keeps_sum_order);
    put_integer(text, graph->symbols.count);
    FOR_EACH (symbol, graph->symbols) {
        put_integer(text, symbol->minimum);
        put_integer(text, symbol->maximum);
        put_integer(text, symbol->real);
        put_integer(text, symbol->late);
        put_integer(text, graph->infers_sharing ? symbol->example : 0);
    }
    put_handles(text, graph->setters.items, graph->setters.count);
    put_integer(text, graph->sizes.count);
    FOR_EACH (size, graph->sizes) {
        put_integer(text, size->kind);
        put_integer(text, size->value);
        put_integer(text, size->left);
        put_integer(text, size->right);
        put_integer(text, size->third);
    }
    put_integer(text, graph->types.count);
    FOR_EACH (type, graph->types) {
        put_integer(text, type->dtype);
        put_handles(text, type->sizes, type->rank);
        put_handles(text, type->strides, type->rank);
        put_integer(text, type->offset);
        put_integer(text, type->base);
    }
    put_integer(text, graph->inputs.count);
    FOR_EACH (input, graph->inputs) {
        put_integer(text, input->value);
        put_integer(text, input->frozen);
        put_integer(text, input->is_seed);
        put_integer(text, input->scales);
        put_integer(text, input->scaled_dimension);
    }
    put_integer(text, graph->calls.count);
    FOR_EACH (call, graph->calls) {
        put_string(text, call->operation.name);
        put_arguments(text, call->operation.arguments, call->operation.argument_count);
        put_integer(text, call->first_result);
        put_integer(text, call->operation.result_count);
        put_integer(text, call->operation.defines_symbols);
        put_integer(text, call->operation.on_gpu);
        put_integer(text, call->condition);
    }
    put_integer(text, graph->infers_sharing);
    put_integer(text, graph->schemas.count);
    FOR_EACH (schema, graph->schemas)
        put_string(text, (*schema)->text);
    put_handles(text, graph->outputs.items, graph->outputs.count);
}
