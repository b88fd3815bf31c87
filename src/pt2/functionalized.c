// Decomposing a program wraps each custom operator that writes: it gets copies, which follow its own results.
// The first version of the wrapper copies the arguments. The second copies their bases, and says how each
// argument is a view of one.
#include "aten/supplied.h"
#include "pt2/reader.h"

#include <string.h>

// Of a tensor, or of each in a list.
static Value copy_of(Reader *reader, const Value *value) {
    if (!value || value->kind != VALUE_LIST)
        return !value          ? (Value){.kind = VALUE_LITERAL}
               : value->layout ? reader_cast(reader, *value, value->layout->dtype)
                               : *value;
    Value list = {.kind = VALUE_LIST};
    FOR_EACH (item, value->items)
        PUSH(reader->arena, list.items, copy_of(reader, item));
    return list;
}

typedef struct Argument {
    Reader *reader;
    const Step *step;
    // Such as "_out" or, for an item of a list, "_out_0".
    const char *prefix;
} Argument;

static const Value *detail(const Argument *argument, const char *name) {
    return step_input(argument->step, arena_format(argument->reader->arena, "%s_%s", argument->prefix, name));
}

static Expr *size_in(const Argument *argument, const Value *value) {
    Expr *size = value ? value_size(argument->reader, value) : NULL;
    if (!size)
        reader_damaged(argument->reader, "%s does not say how it views %s", argument->step->target,
                       argument->prefix);
    return size;
}

static int position_in(const Argument *argument, const char *name, int count) {
    const Expr *position = size_in(argument, detail(argument, name));
    if (position->op != OP_CONSTANT || position->integer < 0 || position->integer >= count)
        reader_damaged(argument->reader, "%s has a wrong %s", argument->step->target, name);
    return (int)position->integer;
}

static Dims dims_in(const Argument *argument, const char *name) {
    const Value *list = detail(argument, name);
    Dims dims = {0};
    for (int i = 0; list && i < list->items.count; i++)
        dims_push(&dims, size_in(argument, &list->items.items[i]));
    return dims;
}

// The view of a base's copy. That has the base's strides, since PyTorch wraps only bases without gaps.
static Value view_of(const Argument *argument, const Value *bases, const Value *copies) {
    Reader *reader = argument->reader;
    if (!detail(argument, "base_index"))
        return (Value){.kind = VALUE_LITERAL};
    int position = position_in(argument, "base_index", copies->items.count);
    Value copy = copies->items.items[position];
    if (!copy.layout || !(detail(argument, "slice_dim") || detail(argument, "size")))
        return copy;
    Layout *view = arena_copy(reader->arena, copy.layout, sizeof(Layout));
    if (detail(argument, "slice_dim")) {
        int dimension = position_in(argument, "slice_dim", view->sizes.rank);
        Expr *start = size_in(argument, detail(argument, "slice_start"));
        view->sizes.at[dimension] = subtract(size_in(argument, detail(argument, "slice_end")), start);
        view->offset = multiply(start, view->strides.at[dimension]);
    } else {
        view->sizes = dims_in(argument, "size");
        view->strides = dims_in(argument, "stride");
        view->offset = subtract(size_in(argument, detail(argument, "storage_offset")),
                                bases->items.items[position].layout->offset);
    }
    if (view->sizes.rank != view->strides.rank)
        reader_damaged(reader, "a view's sizes and strides differ in number");
    return reader_view(reader, copy, view);
}

static Value views_of(const Argument *argument, const Value *bases, const Value *copies) {
    if (!detail(argument, "length"))
        return view_of(argument, bases, copies);
    Value list = {.kind = VALUE_LIST};
    for (int i = 0, count = position_in(argument, "length", argument->step->inputs.count); i < count; i++) {
        Argument item = *argument;
        item.prefix = arena_format(argument->reader->arena, "%s_%d", argument->prefix, i);
        PUSH(argument->reader->arena, list.items, view_of(&item, bases, copies));
    }
    return list;
}

void functionalized_unwrap(Scope *scope, Step *step, json_t *inputs) {
    Reader *reader = scope->reader;
    const char *target =
        json_string_value(json_object_get(json_object_get(json_array_get(inputs, 0), "arg"), "as_operator"));
    if (!target || !has_prefix(step->target, "higher_order.auto_functionalized"))
        return;
    step->target = step_target(target);
    const Schema *schema = supplied_find(reader->graph, step->target);
    if (!schema)
        return;
    const Step given = *step;
    const Value *bases = step_input(&given, "_all_bases");
    Value copies = bases ? copy_of(reader, bases) : (Value){.kind = VALUE_LIST};
    memset(&step->inputs, 0, sizeof step->inputs);
    FOR_EACH (parameter, schema->parameters) {
        const Argument argument = {reader, &given, arena_format(reader->arena, "_%s", parameter->name)};
        const Value *own = step_input(&given, parameter->name);
        Value value = !parameter->is_written ? (own ? *own : (Value){.kind = VALUE_LITERAL})
                      : bases                ? views_of(&argument, bases, &copies)
                                             : copy_of(reader, own);
        if (parameter->is_written && !bases)
            value_flatten(reader->arena, value, &copies);
        // The wrapper spells out every default.
        PUSH(reader->arena, step->inputs, (Named){parameter->name, value});
    }
    Places places = scope_places(scope, step->outputs);
    step->copy_count = copies.items.count;
    if (places.count < step->copy_count)
        reader_damaged(reader, "%s returns fewer values than it writes", step->target);
    for (int i = 0; i < step->copy_count; i++) {
        const char *name = places.items[places.count - step->copy_count + i].name;
        if (name)
            scope_define(scope, name, copies.items.items[i]);
    }
}
