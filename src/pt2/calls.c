// Turns a graph's nodes into calls.
#include "aten/supplied.h"
#include "pt2/reader.h"

#include <string.h>

enum { MAX_CALLS = 1 << 18 };

const Value *step_input(const Step *step, const char *name) {
    FOR_EACH (input, step->inputs)
        if (strcmp(input->name, name) == 0)
            return input->value.kind == VALUE_LITERAL && input->value.literal.kind == BRAZE_ARGUMENT_NONE
                       ? NULL
                       : &input->value;
    return NULL;
}

Value reader_input(Reader *reader, const Layout *layout, int storage) {
    braze_type type = layout_type(reader, layout);
    PUSH(reader->arena, reader->input_storages, storage);
    return (Value){VALUE_TENSOR, braze_graph_input(reader->graph, &type, storage >= 0), .layout = layout};
}

static braze_value add_call(Reader *reader, const char *name, const Named *inputs, int count,
                            const Layout *const *results, int result_count) {
    if (++reader->call_count > MAX_CALLS)
        reader_unsupported(reader, "it has more than the limit of %d operators", MAX_CALLS);
    braze_argument *arguments = NEW_ARRAY(reader->arena, braze_argument, count);
    braze_type *types = NEW_ARRAY(reader->arena, braze_type, result_count);
    for (int i = 0; i < count; i++)
        arguments[i] = value_argument(reader, inputs[i].name, &inputs[i].value);
    for (int i = 0; i < result_count; i++)
        types[i] = layout_type(reader, results[i]);
    return braze_graph_call(reader->graph, &(braze_operation){name, arguments, count, types, result_count,
                                                              .on_gpu = result_count && results[0]->on_gpu,
                                                              .source = reader->source});
}

Value reader_call_many(Reader *reader, const char *name, const Named *inputs, int count,
                       const Layouts *results) {
    braze_value first = add_call(reader, name, inputs, count, results->items, results->count);
    Value list = {.kind = VALUE_LIST};
    for (int i = 0; i < results->count; i++)
        PUSH(reader->arena, list.items, (Value){VALUE_TENSOR, first + i, .layout = results->items[i]});
    return list;
}

Value reader_call(Reader *reader, const char *name, const Named *inputs, int count, const Layout *result) {
    return (Value){VALUE_TENSOR, add_call(reader, name, inputs, count, &result, 1), .layout = result};
}

Value reader_cast(Reader *reader, Value value, Dtype dtype) {
    Layout result = *(value.layout ? layout_compact(reader, value.layout) : layout_scalar(reader, dtype));
    result.dtype = dtype;
    return reader_call(reader, "aten._to_copy.default", &(Named){"self", value}, 1,
                       arena_copy(reader->arena, &result, sizeof result));
}

static Value list_of(const Reader *reader, const Dims *dims) {
    Value list = {.kind = VALUE_LIST};
    for (int i = 0; i < dims->rank; i++)
        PUSH(reader->arena, list.items, (Value){VALUE_SIZE, .size = dims->at[i]});
    return list;
}

Value reader_view(Reader *reader, Value base, const Layout *view) {
    const Named inputs[] = {{"self", base},
                            {"size", list_of(reader, &view->sizes)},
                            {"stride", list_of(reader, &view->strides)},
                            {"storage_offset", {VALUE_SIZE, .size = view->offset}}};
    return reader_call(reader, "aten.as_strided.default", inputs, COUNT_OF(inputs), view);
}

void scope_refuse(Scope *scope, const Step *step, const char *reason) {
    Reader *reader = scope->reader;
    Origin *origin = NEW(reader->arena, Origin);
    *origin = (Origin){-1, step->target, reader->source};
    PUSH(reader->arena, reader->refusals,
         (Refusal){origin, reason ? arena_format(reader->arena, "%s: %s", step->target, reason) : NULL});
    scope_bind(scope, step->outputs, NULL);
}

bool step_is_one_of(const Step *step, const char *packets) {
    const char *name = after_prefix(step->target, "aten.");
    if (!name)
        return false;
    for (size_t wanted = strcspn(name, "."), length; *packets; packets += length + (packets[length] == ' ')) {
        length = strcspn(packets, " ");
        if (length == wanted && strncmp(packets, name, length) == 0)
            return true;
    }
    return false;
}

static void cast_for_autocast(Reader *reader, Value *value, Dtype dtype) {
    FOR_EACH (item, value->items)
        cast_for_autocast(reader, item, dtype);
    Dtype own = value->kind == VALUE_TENSOR ? value->layout->dtype : dtype;
    if (own != dtype && dtype_is_float(own) && own != DTYPE_F64)
        *value = reader_cast(reader, *value, dtype);
}

// An autocast region records no casts, only the dtypes of results. These operators need their operands in
// that dtype; all others convert what they read.
static void apply_autocast(Reader *reader, Step *step, Dtype dtype) {
    static const char packets[] =
        "linear matmul mm bmm mv dot addmm addmv baddbmm einsum tensordot inner linalg_matmul prelu "
        "convolution _convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d "
        "conv_tbc addbmm addr linalg_vecdot linalg_multi_dot chain_matmul matrix_power linalg_matrix_power "
        "scaled_dot_product_attention index_copy index_put scatter_add grid_sampler quantile nanquantile";
    if (dtype_is_float(dtype) && step_is_one_of(step, packets))
        FOR_EACH (input, step->inputs)
            cast_for_autocast(reader, &input->value, dtype);
}

static void read_operator(Scope *scope, Step *step) {
    Reader *reader = scope->reader;
    Places places = scope_places(scope, step->outputs);
    places.count -= step->copy_count;
    Layouts results = {0};
    const char *obstacle = NULL;
    bool sets_symbols = false;
    FOR_EACH (place, places) {
        if (obstacle || strcmp(place->kind, "tensor") != 0)
            continue;
        sets_symbols |= late_declare_tensor(scope, place->name);
        PUSH(reader->arena, results, scope_layout(scope, place->name, &obstacle));
    }
    if (!obstacle && reader->has_compacted_input &&
        step_is_one_of(step, "as_strided as_strided_ as_strided_copy as_strided_scatter"))
        obstacle = "it reads the storage, and an example input had gaps or an offset";
    if (obstacle) {
        scope_refuse(scope, step, obstacle);
        return;
    }
    const Value *self = step_input(step, "self");
    // No other call may come between new symbols and the one that sets them.
    if (results.count && !sets_symbols) {
        assumptions_require(scope, step, results.items[0]);
        if (scope->autocasts)
            apply_autocast(reader, step, results.items[0]->dtype);
        // A package has one device, but a move to another still makes a copy.
        if (step_is_one_of(step, "to") && self && self->layout &&
            self->layout->on_gpu != results.items[0]->on_gpu)
            step->target = "aten._to_copy.default";
    }
    braze_value first =
        add_call(reader, step->target, step->inputs.items, step->inputs.count, results.items, results.count);
    int next = 0;
    FOR_EACH (place, places) {
        if (next < results.count && strcmp(place->kind, "tensor") == 0) {
            scope_define(scope, place->name,
                         (Value){VALUE_TENSOR, first + next, .layout = results.items[next]});
            next++;
        } else if (place->name) {
            scope_define(scope, place->name, number_from_table(scope, place));
        }
    }
}

// The innermost frame outside PyTorch, as "file:line".
static const char *source_line(Arena *arena, const char *trace) {
    static const char opening[] = "File \"", middle[] = "\", line ";
    const char *file = NULL, *end = NULL;
    for (const char *at = trace, *quote; at && (at = strstr(at, opening)); at = quote) {
        at += strlen(opening);
        quote = strchr(at, '"');
        if (quote && has_prefix(quote, middle) &&
            (!file || !memmem(at, (size_t)(quote - at), "/torch/", strlen("/torch/")))) {
            file = at;
            end = quote;
        }
    }
    const char *line = file ? end + strlen(middle) : NULL;
    return line ? arena_format(arena, "%.*s:%.*s", (int)(end - file), file, (int)strspn(line, "0123456789"),
                               line)
                : NULL;
}

const char *step_target(const char *target) {
    const char *name = after_prefix(target, "torch.ops.");
    return name ? name : target;
}

static void read_node(Scope *scope, json_t *node) {
    Reader *reader = scope->reader;
    Step step = {.target = step_target(field_string(reader, node, "target")),
                 .outputs = field_array(reader, node, "outputs")};
    // Slow for many rows, but a package has no PyTorch to leave it to.
    if (strcmp(step.target, "aten._grouped_mm.default") == 0 ||
        strcmp(step.target, "transformers.grouped_mm_fallback.default") == 0)
        step.target = "aten._grouped_mm.by_rows";
    reader->source = source_line(
        reader->arena, json_string_value(json_object_get(json_object_get(node, "metadata"), "stack_trace")));
    json_t *inputs = field_array(reader, node, "inputs");
    bool lacks_input = false;
    for (size_t i = 0; i < json_array_size(inputs); i++) {
        json_t *input = json_array_get(inputs, i);
        Named named = {field_string(reader, input, "name"),
                       scope_read(scope, field_object(reader, input, "arg"))};
        lacks_input |= value_is_missing(&named.value);
        PUSH(reader->arena, step.inputs, named);
    }
    if (flow_step(scope, &step, inputs) || region_step(scope, &step, inputs) || number_step(scope, &step))
        return;
    functionalized_unwrap(scope, &step, inputs);
    bool is_supplied = supplied_find(reader->graph, step.target);
    if (is_supplied ? !(reader->has_flow && reader->is_for_cpu_alone)
                    : !braze_operator_is_native(step.target))
        scope_refuse(scope, &step, is_supplied ? "registered operators run only on CPU targets" : NULL);
    else if (lacks_input)
        scope_bind(scope, step.outputs, NULL);
    else
        read_operator(scope, &step);
}

Value scope_run(Scope *scope) {
    Reader *reader = scope->reader;
    json_t *nodes = field_array(reader, scope->graph, "nodes"),
           *outputs = field_array(reader, scope->graph, "outputs");
    for (size_t i = 0; i < json_array_size(nodes); i++)
        read_node(scope, json_array_get(nodes, i));
    Value list = {.kind = VALUE_LIST};
    for (size_t i = 0; i < json_array_size(outputs); i++)
        value_flatten(reader->arena, scope_read(scope, json_array_get(outputs, i)), &list);
    return list;
}
